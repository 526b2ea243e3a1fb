/* `urnic stat`: the devices, processes and QPs, as a table or as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "client/snapshot.h"
#include "engine/transitions.h"

#define WATCH_PERIOD SECOND
#define CLEAR_SCREEN "\033[H\033[2J"

static const char *type_name(const struct qp_facts *qp)
{
	switch (qp->service) {
	case SERVICE_RC:
		return "RC";
	case SERVICE_UC:
		return "UC";
	case SERVICE_UD:
		return "UD";
	default:
		return "raw";
	}
}

static const char *link_name(const struct qp_facts *qp)
{
	if (qp->route.link == LINK_NOWHERE)
		return "none";
	if (link_is_local(qp->route.link))
		return "local";
	return qp->route.link == LINK_UDP ? "udp" : "ethernet";
}

static const char *device_prefix(const struct snapshot *snapshot)
{
	return snapshot->process_count ? snapshot->processes[0].facts.name : "urnic";
}

/*
 * A program chooses its own name, and must not reach the terminal or the JSON's structure with it.
 */
static void print_escaped(const char *text, bool json)
{
	for (; *text; text++) {
		unsigned char byte = (unsigned char)*text;

		if (byte < ' ' || byte > '~' || byte == '\\' || byte == '"')
			printf(json ? "\\u%04x" : "\\x%02x", byte);
		else
			putchar(byte);
	}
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
	       ",\"retransmissions\":%" PRIu64 ",\"rnr_waits\":%" PRIu64 ",\"held\":%s}",
	       qp->bytes_sent, qp->bytes_received, qp->retransmissions, qp->rnr_waits,
	       qp->held ? "true" : "false");
}

static void print_json(const struct snapshot *snapshot)
{
	printf("{\"devices\":[");
	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		printf("%s{\"index\":%u,\"name\":\"", device ? "," : "", device);
		print_escaped(device_prefix(snapshot), true);
		printf("%u\",\"held_down\":%s,\"counters\":{", device,
		       snapshot->devices[device].down ? "true" : "false");
		for (int i = 0; i < COUNTERS; i++)
			printf("%s\"%s\":%" PRIu64, i ? "," : "", strchr(counter_path(i), '/') + 1,
			       counter_shown(&snapshot->devices[device].counters, i));
		printf("}}");
	}
	printf("],\"processes\":[");
	for (uint32_t i = 0; i < snapshot->process_count; i++) {
		const struct process_entry *entry = &snapshot->processes[i];

		printf("%s{\"pid\":%d,\"command\":\"", i ? "," : "", entry->facts.pid);
		print_escaped(entry->facts.command, true);
		printf("\",\"answered\":%s,\"qps\":[", entry->answered ? "true" : "false");
		for (uint32_t q = 0; q < entry->count; q++) {
			fputs(q ? "," : "", stdout);
			print_json_qp(&entry->qps[q]);
		}
		printf("]}");
	}
	puts("]}");
}

/* A column of bytes; with a `period`, their growth in it as bits a second. */
static void print_amount(uint64_t bytes, uint64_t earlier, nanos period)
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

static void print_devices(const struct snapshot *snapshot, const struct snapshot *earlier,
			  nanos period)
{
	printf("DEVICE   PORT       %-10s %-10s DROPPED\n", " SENT", " RECEIVED");
	for (uint32_t device = 0; device < snapshot->device_count; device++) {
		const uint64_t *now = snapshot->devices[device].counters.value,
			       *then = earlier->devices[device].counters.value;

		print_escaped(device_prefix(snapshot), false);
		printf("%-*u %-9s", MAX(8 - (int)strlen(device_prefix(snapshot)), 1), device,
		       snapshot->devices[device].down ? "held down" : "up");
		print_amount(now[COUNT_XMIT_BYTES], then[COUNT_XMIT_BYTES], period);
		print_amount(now[COUNT_RCV_BYTES], then[COUNT_RCV_BYTES], period);
		printf("  %" PRIu64 "\n", now[COUNT_XMIT_DISCARDS] + now[COUNT_RCV_ERRORS] +
						  now[COUNT_BAD_PKEY] + now[COUNT_BAD_QKEY] +
						  now[COUNT_BAD_ICRC] + now[COUNT_FOREIGN]);
	}
}

static int by_number(const void *a, const void *b)
{
	return (int)((const struct qp_facts *)a)->qpn - (int)((const struct qp_facts *)b)->qpn;
}

static const struct qp_facts *find_qp(const struct snapshot *snapshot, uint32_t process,
				      const struct qp_facts *qp)
{
	for (uint32_t i = 0; i < snapshot->process_count; i++)
		if (snapshot->processes[i].facts.process == process && snapshot->processes[i].count)
			return bsearch(qp, snapshot->processes[i].qps, snapshot->processes[i].count,
				       sizeof(*qp), by_number);
	return NULL;
}

static void print_qp(const struct qp_facts *qp, const struct qp_facts *earlier, nanos period)
{
	printf("  %#-8x %3u %-4s %-5s %5u/%-5u %5u/%-5u%c", qp->qpn, qp->device, type_name(qp),
	       qp_state_name(qp->state), qp->send_used, qp->send_depth, qp->recv_used,
	       qp->recv_depth, qp->shared_receives ? 's' : ' ');
	print_amount(qp->bytes_sent, earlier ? earlier->bytes_sent : 0, period);
	print_amount(qp->bytes_received, earlier ? earlier->bytes_received : 0, period);
	printf(" %7" PRIu64 " %6" PRIu64, qp->retransmissions, qp->rnr_waits);
	if (qp->connected)
		printf("  %-8s %#x at %s", link_name(qp), qp->dest_qp, gid_text(&qp->route.dgid));
	puts(qp->held ? "  (held)" : "");
}

/* `earlier` is empty at first. */
static void print_table(const struct snapshot *snapshot, const struct snapshot *earlier)
{
	nanos period = earlier->device_count ? snapshot->taken_at - earlier->taken_at : 0;

	if (!snapshot->device_count) {
		puts("No program is using urnic, for this user and network namespace.");
		return;
	}
	print_devices(snapshot, earlier, period);
	for (const struct process_entry *entry = snapshot->processes;
	     entry < snapshot->processes + snapshot->process_count; entry++) {
		printf("\nprocess %d (", entry->facts.pid);
		print_escaped(entry->facts.command, false);
		if (!entry->answered)
			puts("): does not answer; is it stopped?");
		else
			puts(entry->count ? ")" : "): no QPs");
		if (entry->count)
			puts("  QP       DEV TYPE STATE    SENDS     RECEIVES     SENT      RECEIVED   RESENT    RNR  LINK     PEER");
		for (const struct qp_facts *qp = entry->qps; qp < entry->qps + entry->count; qp++)
			print_qp(qp, find_qp(earlier, entry->facts.process, qp), period);
	}
}

static bool take(struct snapshot *snapshot)
{
	if (!snapshot_take(snapshot) ||
	    !snapshot_command(snapshot, (struct device_command){ DEVICE_COMMAND_REPORT }, 0))
		return false;
	for (uint32_t i = 0; i < snapshot->process_count; i++)
		if (snapshot->processes[i].count)
			qsort(snapshot->processes[i].qps, snapshot->processes[i].count,
			      sizeof(struct qp_facts), by_number);
	return true;
}

int command_stat(char **arguments)
{
	struct snapshot snapshot, earlier = { 0 };
	bool json = false, watch = false, ok;

	for (; *arguments; arguments++) {
		if (!strcmp(*arguments, "--json")) {
			json = true;
		} else if (!strcmp(*arguments, "--watch")) {
			watch = true;
		} else {
			log_line("`urnic stat` takes --json and --watch, but not '%s'", *arguments);
			return EXIT_USAGE;
		}
	}
	while ((ok = take(&snapshot))) {
		if (watch && !json)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		if (json)
			print_json(&snapshot);
		else
			print_table(&snapshot, &earlier);
		if (!watch || fflush(stdout))
			break;
		snapshot_free(&earlier);
		earlier = snapshot;
		sys_sleep(WATCH_PERIOD);
	}
	snapshot_free(&earlier);
	snapshot_free(&snapshot);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
