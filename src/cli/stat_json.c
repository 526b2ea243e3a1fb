/* `urnic stat --json`. In a lab each list has the entries of all hosts, which name theirs. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/lab/hosts.h"
#include "cli/queue_words.h"
#include "cli/stat_output.h"
#include "cli/stat_words.h"
#include "engine/transitions.h"

/* Of the list that is being printed. */
static uint32_t entries;

static void begin_entry(const struct surveyed_host *host)
{
	fputs(entries++ ? ",{" : "{", stdout);
	if (lab)
		printf("\"host\":\"" HOST_NAME "\",", host->number);
}

static void print_oldest(const struct qp_facts *qp)
{
	if (qp->round_trip)
		printf(",\"round_trip_ns\":%" PRIu64, qp->round_trip);
	else
		printf(",\"round_trip_ns\":null");
	if (qp->has_oldest)
		printf(",\"oldest\":{\"opcode\":\"%s\",\"wr_id\":%" PRIu64
		       ",\"length\":%u,\"psn\":%u,\"awaits_receive\":%s,\"seen_for_ns\":%" PRIu64
		       "}}",
		       request_name(&qp->oldest), qp->oldest.wr_id, qp->oldest.length,
		       qp->oldest.psn, qp->awaits_receive ? "true" : "false", qp->waited);
	else
		printf(",\"oldest\":null}");
}

static void print_json_cq(const struct cq_facts *cq)
{
	printf("{\"cq\":%u,\"device\":%u,\"size\":%u,\"unpolled\":%u,\"armed\":\"%s\",\"channel\":%s",
	       cq->number, cq->device, cq->size, cq->unpolled, arm_name(cq),
	       cq->channel >= 0 ? "true" : "false");
	printf(",\"unread_events\":%u,\"unacknowledged_events\":%u,\"overrun\":%s,\"error\":",
	       cq->unread_events, cq->unacknowledged_events, cq->overrun ? "true" : "false");
	if (cq->status)
		printf("{\"status\":\"%s\",\"qpn\":%u,\"wr_id\":%" PRIu64 "}}",
		       status_name(cq->status), cq->qpn, cq->wr_id);
	else
		printf("null}");
}

static void print_json_qp(const struct qp_facts *qp)
{
	printf("{\"qpn\":%u,\"device\":%u,\"type\":\"%s\",\"state\":\"%s\",\"peer\":", qp->qpn,
	       qp->device, type_name(qp), qp_state_name(qp->state));
	if (qp->connected)
		printf("{\"qpn\":%u,\"gid\":\"%s\",\"link\":\"%s\"}", qp->dest_qp,
		       gid_text(&qp->route.dgid), link_name(qp));
	else
		printf("null");
	printf(",\"send_queue\":{\"used\":%u,\"depth\":%u},\"recv_queue\":{\"used\":%u,\"depth\":%u,\"shared\":%s}",
	       qp->send_used, qp->send_depth, qp->recv_used, qp->recv_depth,
	       qp->shared_receives ? "true" : "false");
	printf(",\"bytes_sent\":%" PRIu64 ",\"bytes_received\":%" PRIu64
	       ",\"retransmissions\":%" PRIu64 ",\"rnr_waits\":%" PRIu64 ",\"held\":%s",
	       qp->bytes_sent, qp->bytes_received, qp->retransmissions, qp->rnr_waits,
	       qp->held ? "true" : "false");
	print_oldest(qp);
}

static void print_devices(const struct surveyed_host *host)
{
	const struct snapshot *snapshot = &host->snapshot;

	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		begin_entry(host);
		printf("\"index\":%u,\"name\":\"", device);
		print_escaped(device_prefix(snapshot), true);
		printf("%u\",\"held_down\":%s,", device,
		       snapshot->devices[device].down ? "true" : "false");
		printf("\"unplugged\":%s,",
		       snapshot->devices[device].plugs[device] % 2 ? "true" : "false");
		if (lab)
			printf("\"cut\":%s,", host->cut >> device & 1 ? "true" : "false");
		printf("\"counters\":{");
		for (int i = 0; i < COUNTERS; i++)
			printf("%s\"%s\":%" PRIu64, i ? "," : "", strchr(counter_path(i), '/') + 1,
			       counter_shown(&snapshot->devices[device].counters, i));
		printf("}}");
	}
}

static void print_processes(const struct surveyed_host *host)
{
	for (uint32_t i = 0; i < host->snapshot.process_count; i++) {
		const struct process_entry *entry = &host->snapshot.processes[i];

		begin_entry(host);
		printf("\"pid\":%d,\"command\":\"", entry->facts.pid);
		print_escaped(entry->facts.command, true);
		if (entry->facts.whoami.rank == NO_RANK)
			printf("\",\"rank\":null");
		else
			printf("\",\"rank\":%d", entry->facts.whoami.rank);
		printf(",\"answered\":%s,\"qps\":[", entry->answered ? "true" : "false");
		for (uint32_t q = 0; q < entry->count; q++) {
			fputs(q ? "," : "", stdout);
			print_json_qp(&entry->qps[q]);
		}
		printf("],\"cqs\":[");
		for (uint32_t c = 0; c < entry->cq_count; c++) {
			fputs(c ? "," : "", stdout);
			print_json_cq(&entry->cqs[c]);
		}
		printf("]}");
	}
}

static void print_id(const struct object_facts *id)
{
	printf("\"pid\":%d,\"space\":\"%s\",\"address\":\"%s\",\"port\":%u,\"device\":", id->pid,
	       space_name(id), gid_text(&id->id.source.address), id->id.source.port);
	if (id_device(id) < 0)
		printf("null");
	else
		printf("%d", id_device(id));
	if (id_has_peer(id))
		printf(",\"peer\":{\"address\":\"%s\",\"port\":%u},\"qpn\":%u,\"disconnected\":%s",
		       gid_text(&id->id.destination.address), id->id.destination.port, id->id.qpn,
		       id->id.state == LISTED_ID_DISCONNECT ? "true" : "false");
	putchar('}');
}

static void print_ids(const struct surveyed_host *host,
		      bool (*wanted)(const struct object_facts *id))
{
	for (uint32_t i = 0; i < host->snapshot.id_count; i++) {
		if (wanted(&host->snapshot.ids[i])) {
			begin_entry(host);
			print_id(&host->snapshot.ids[i]);
		}
	}
}

static void print_listeners(const struct surveyed_host *host)
{
	print_ids(host, id_listens);
}

static void print_connections(const struct surveyed_host *host)
{
	print_ids(host, id_has_peer);
}

void print_json(const struct survey *survey)
{
	static const struct {
		const char *name;
		void (*print)(const struct surveyed_host *host);
	} lists[] = { { "devices", print_devices },
		      { "processes", print_processes },
		      { "listeners", print_listeners },
		      { "connections", print_connections } };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		printf("%s\"%s\":[", i ? "," : "{", lists[i].name);
		entries = 0;
		for_each_host(host, survey)
			lists[i].print(host);
		putchar(']');
	}
	if (lab) {
		putchar(',');
		print_json_fabrics();
	}
	puts("}");
}
