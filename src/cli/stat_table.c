/* `urnic stat` as a table. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/lab/hosts.h"
#include "cli/queue_words.h"
#include "cli/stat_output.h"
#include "cli/stat_words.h"
#include "engine/transitions.h"

#define ADDRESS_WIDTH 23

void print_amount(uint64_t bytes, uint64_t earlier, nanos period)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P" };
	double value = (double)bytes;
	size_t step = 0;

	if (period)
		value = (double)(bytes - MIN(earlier, bytes)) * 8 * SECOND / (double)period;
	/* From 999.5 on, three digits would round up to a fourth. */
	for (; value >= 999.5 && step + 1 < ARRAY_SIZE(prefixes); step++)
		value /= 1000;
	printf(" %5.3g %s%-*s", value, prefixes[step], 4 - !!step, period ? "b/s" : "B");
}

/* A line for what a fabric's operators watch, once any of it has happened. */
static void print_congestion(const uint64_t *counters)
{
	static const struct {
		enum counter counter;
		const char *name;
	} figures[] = { { COUNT_ECN_MARKED, "marks received" },
			{ COUNT_CNP_SENT, "CNPs sent" },
			{ COUNT_CNP_HANDLED, "CNPs received" },
			{ COUNT_PAUSES_XMIT, "pauses sent" },
			{ COUNT_PAUSES_RCV, "pauses received" },
			{ COUNT_XMIT_WAIT, "us of waiting" },
			{ COUNT_SWITCH_DISCARDS, "discarded by switches" },
			{ COUNT_LINK_DOWNED, "times down" } };
	uint32_t shown = 0;

	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		if (counters[figures[i].counter])
			printf("%s%" PRIu64 " %s", shown++ ? ", " : "         ",
			       counters[figures[i].counter], figures[i].name);
	if (shown)
		putchar('\n');
}

static void print_devices(const struct surveyed_host *host, const struct snapshot *earlier,
			  nanos period)
{
	const struct snapshot *snapshot = &host->snapshot;

	printf("DEVICE   PORT       %-10s %-10s DROPPED\n", " SENT", " RECEIVED");
	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		const uint64_t *now = snapshot->devices[device].counters.value,
			       *then = earlier->devices[device].counters.value;

		print_escaped(device_prefix(snapshot), false);
		printf("%-*u %-9s", MAX(8 - (int)strlen(device_prefix(snapshot)), 1), device,
		       snapshot->devices[device].plugs[device] % 2 ? "unplugged"
		       : snapshot->devices[device].down		   ? "held down"
		       : host->cut >> device & 1		   ? "cut"
								   : "up");
		print_amount(now[COUNT_XMIT_BYTES], then[COUNT_XMIT_BYTES], period);
		print_amount(now[COUNT_RCV_BYTES], then[COUNT_RCV_BYTES], period);
		printf("  %" PRIu64 "\n", now[COUNT_XMIT_DISCARDS] + now[COUNT_RCV_ERRORS] +
						  now[COUNT_BAD_PKEY] + now[COUNT_BAD_QKEY] +
						  now[COUNT_BAD_ICRC] + now[COUNT_FOREIGN]);
		print_congestion(now);
	}
}

static const struct qp_facts *find_qp(const struct snapshot *snapshot, uint32_t process,
				      const struct qp_facts *qp)
{
	for (uint32_t i = 0; i < snapshot->process_count; i++)
		if (snapshot->processes[i].facts.process == process && snapshot->processes[i].count)
			return bsearch(qp, snapshot->processes[i].qps, snapshot->processes[i].count,
				       sizeof(*qp), by_qp_number);
	return NULL;
}

static void print_round_trip(nanos time)
{
	if (!time)
		printf(" %8s", "-");
	else if (time < 999 * MICROSECOND)
		printf(" %5.3g us", (double)time / MICROSECOND);
	else
		printf(" %5.*f ms", time < 100 * MILLISECOND, (double)time / MILLISECOND);
}

static void print_oldest(const struct qp_facts *qp)
{
	printf("           oldest: %s", REQUEST_TEXT(&qp->oldest));
	if (qp->waited)
		printf(", for %.1f s or more", (double)qp->waited / SECOND);
	puts(qp->awaits_receive ? "; it waits for a receive" : "");
}

static void print_cq(const struct cq_facts *cq)
{
	printf("  %-8u %3u %7u/%-7u %-9s ", cq->number, cq->device, cq->unpolled, cq->size,
	       arm_name(cq));
	if (cq->channel < 0)
		printf("%6s %7s", "-", "-");
	else
		printf("%6u %7u", cq->unread_events, cq->unacknowledged_events);
	if (cq->status)
		printf("  %s of QP %#x", status_name(cq->status), cq->qpn);
	puts(cq->overrun ? "  (overrun)" : "");
}

static void print_qp(const struct qp_facts *qp, const struct qp_facts *earlier, nanos period)
{
	printf("  %#-8x %3u %-4s %-5s %5u/%-5u %5u/%-5u%c", qp->qpn, qp->device, type_name(qp),
	       qp_state_name(qp->state), qp->send_used, qp->send_depth, qp->recv_used,
	       qp->recv_depth, qp->shared_receives ? 's' : ' ');
	print_amount(qp->bytes_sent, earlier ? earlier->bytes_sent : 0, period);
	print_amount(qp->bytes_received, earlier ? earlier->bytes_received : 0, period);
	printf(" %7" PRIu64 " %6" PRIu64, qp->retransmissions, qp->rnr_waits);
	print_round_trip(qp->round_trip);
	if (qp->connected)
		printf("  %-8s %#x at %s", link_name(qp), qp->dest_qp, gid_text(&qp->route.dgid));
	puts(qp->held ? "  (held)" : "");
	if (qp->has_oldest)
		print_oldest(qp);
}

static void print_endpoint(const struct ip_endpoint *endpoint, int width)
{
	int used = printf(gid_is_ipv4(&endpoint->address) ? " %s:%u" : " [%s]:%u",
			  gid_text(&endpoint->address), endpoint->port);

	printf("%*s", MAX(width - used, 0), "");
}

static void print_id(const struct object_facts *id)
{
	const char *state = id->id.state == LISTED_ID_CONNECT ? "connected" : "disconnected";

	printf("%-12s %-5s %7d ", id_listens(id) ? "listening" : state, space_name(id), id->pid);
	if (id_device(id) < 0)
		printf("all");
	else
		printf("%3d", id_device(id));
	print_endpoint(&id->id.source, id_listens(id) ? 0 : ADDRESS_WIDTH);
	if (id_has_peer(id)) {
		print_endpoint(&id->id.destination, ADDRESS_WIDTH);
		printf(" %#x", id->id.qpn);
	}
	putchar('\n');
}

static void print_ids(const struct snapshot *snapshot)
{
	uint32_t shown = 0;

	for (uint32_t i = 0; i < snapshot->id_count; i++) {
		if (!id_listens(&snapshot->ids[i]) && !id_has_peer(&snapshot->ids[i]))
			continue;
		if (!shown++)
			printf("\nRDMA_CM      SPACE     PID DEV%-*s%-*s QP\n", ADDRESS_WIDTH,
			       " LOCAL", ADDRESS_WIDTH, " PEER");
		print_id(&snapshot->ids[i]);
	}
}

/* `earlier` is empty at first. */
static void print_table(const struct surveyed_host *host, const struct snapshot *earlier)
{
	const struct snapshot *snapshot = &host->snapshot;
	nanos period = earlier->device_count ? snapshot->taken_at - earlier->taken_at : 0;

	if (!snapshot->device_count) {
		puts("No program is using urnic, for this user and network namespace.");
		return;
	}
	print_devices(host, earlier, period);
	for (const struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		printf("\nprocess %d (", entry->facts.pid);
		print_escaped(entry->facts.command, false);
		if (entry->facts.whoami.rank != NO_RANK)
			printf(", rank %d", entry->facts.whoami.rank);
		if (!entry->answered)
			puts("): does not answer; is it stopped?");
		else
			puts(entry->count ? ")" : "): no QPs");
		if (entry->count)
			puts("  QP       DEV TYPE STATE    SENDS     RECEIVES     SENT      RECEIVED   RESENT    RNR      RTT  LINK     PEER");
		for (const struct qp_facts *qp = entry->qps; qp < entry->qps + entry->count; qp++)
			print_qp(qp, find_qp(earlier, entry->facts.process, qp), period);
		if (entry->cq_count)
			puts("  CQ       DEV    UNPOLLED     ARMED     UNREAD UNACKED");
		for (uint32_t i = 0; i < entry->cq_count; i++)
			print_cq(&entry->cqs[i]);
	}
	print_ids(snapshot);
}

void print_tables(const struct survey *survey, const struct survey *earlier)
{
	static const struct snapshot nothing;

	for (uint32_t i = 0; i < survey->count; i++) {
		if (lab)
			printf("%s== " HOST_NAME " ==\n", i ? "\n" : "", survey->hosts[i].number);
		print_table(&survey->hosts[i],
			    earlier->count ? &earlier->hosts[i].snapshot : &nothing);
	}
}
