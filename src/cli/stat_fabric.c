/* `urnic stat` for a lab's fabrics: each switch with its cables, as a table and as JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "base/identity.h"
#include "base/sys.h"
#include "cli/lab/cables.h"
#include "cli/stat_output.h"
#include "cli/stat_words.h"
#include "fabric/storm.h"
#include "fault/words.h"

#define DSCPS 64

/* What the last table has shown, for --watch. */
static struct {
	nanos at;
	uint64_t sent[MAX_RAILS][MAX_FABRIC_PORTS], received[MAX_RAILS][MAX_FABRIC_PORTS];
} earlier;

bool has_fabric_to_show(void)
{
	return lab && !lab_fabrics->flat;
}

static const char *state_of(const struct fabric *fabric, const struct fabric_port *port)
{
	const struct fabric_port *peer = &fabric->ports[port->peer];

	switch (load_relaxed(&port->state)) {
	case IBV_PORT_INIT:
		return "init";
	case IBV_PORT_ARMED:
		return "armed";
	case IBV_PORT_ACTIVE:
		return fabric->infiniband ? "active" : "up";
	default:
		if (port_is_blocked(port, BLOCK_CUT))
			return "cut";
		return port_is_blocked(port, BLOCK_DISABLED) ||
				       port_is_blocked(peer, BLOCK_DISABLED)
			       ? "disabled"
			       : "down";
	}
}

static bool is_stopped(const struct fabric *fabric, const struct fabric_port *port)
{
	return load_relaxed(&fabric->storms) && load_relaxed(&port->stopped_since);
}

static struct counters counters_of(struct fabric *fabric, struct fabric_port *port)
{
	struct counters counters = { 0 };

	storm_count(fabric, port, sys_now());
	counters_add(&counters, &port->counters);
	return counters;
}

static uint16_t lid_of(struct fabric *fabric, uint32_t node)
{
	return load_relaxed(&fabric_end_port(fabric, node)->settings.lid);
}

static void print_notes(const struct fabric *fabric, const struct fabric_port *port)
{
	if (port->shape.rate || port->shape.delay || port->shape.loss) {
		fputs("  ", stdout);
		link_shape_print(stdout, &port->shape);
	}
	if (load_relaxed(&port->storms))
		fputs("  (sends a pause storm)", stdout);
	if (load_relaxed(&fabric->ports[port->peer].storms))
		fputs("  (its peer sends a pause storm)", stdout);
	else if (is_stopped(fabric, port))
		fputs("  (a pause storm has spread here)", stdout);
	putchar('\n');
}

static void print_port(struct fabric *fabric, struct fabric_port *port, int width, nanos period)
{
	const struct fabric_port *peer = &fabric->ports[port->peer];
	const struct counters counters = counters_of(fabric, port);
	const uint64_t *now = counters.value;
	uint64_t *sent = &earlier.sent[fabric - lab_fabrics][port - fabric->ports];
	uint64_t *received = &earlier.received[fabric - lab_fabrics][port - fabric->ports];
	char name[PLACE_SIZE];

	if (node_is_switch(peer->node))
		snprintf(name, sizeof(name), "%s:%u", fabric->nodes[peer->node].label,
			 peer->number);
	else
		snprintf(name, sizeof(name), "%s", fabric->nodes[peer->node].label);
	printf("  %4u -- %-*s", port->number, width, name);
	if (fabric->infiniband)
		printf(" %5u %2ux%-5s", lid_of(fabric, peer->node), port_lanes(port->width),
		       port_speed_name(port->speed));
	printf(" %-8s", state_of(fabric, port));
	print_amount(now[COUNT_XMIT_BYTES], *sent, period);
	print_amount(now[COUNT_RCV_BYTES], *received, period);
	*sent = now[COUNT_XMIT_BYTES];
	*received = now[COUNT_RCV_BYTES];
	printf(" %8" PRIu64 " %7" PRIu64, now[COUNT_XMIT_DISCARDS],
	       now[COUNT_RCV_ERRORS] + now[COUNT_RELAY_ERRORS]);
	if (!fabric->infiniband)
		printf(" %7" PRIu64 " %8" PRIu64 " %8" PRIu64, now[COUNT_ECN_MARKED],
		       now[COUNT_PAUSES_RCV], now[COUNT_PAUSES_XMIT]);
	printf(" %8" PRIu64 " %6" PRIu64, now[COUNT_XMIT_WAIT] / 1000, now[COUNT_LINK_DOWNED]);
	print_notes(fabric, port);
}

static void print_node(struct fabric *fabric, uint32_t node, int width, nanos period)
{
	const struct fabric_node *facts = &fabric->nodes[node];

	printf("%s", facts->label);
	if (*facts->name && strcmp(facts->name, facts->label) != 0) {
		fputs(" \"", stdout);
		print_escaped(facts->name, false);
		putchar('"');
	}
	if (fabric->infiniband)
		printf(", LID %u, GUID 0x%016" PRIx64, lid_of(fabric, node), facts->guid);
	puts(port_is_blocked(fabric_end_port(fabric, node), BLOCK_OFF) ? "  (down)" : "");
	for (uint32_t number = 1; number <= facts->port_count; number++)
		if (fabric_port(fabric, node, number)->peer)
			print_port(fabric, fabric_port(fabric, node, number), width, period);
}

static void print_lossless(const struct fabric *fabric)
{
	const char *separator = "";

	for (uint32_t dscp = 0; dscp < DSCPS; dscp++) {
		if (!(fabric->lossy >> dscp & 1)) {
			printf("%s%u", separator, dscp);
			separator = ",";
		}
	}
}

static void print_heading(const struct fabric *fabric, int width)
{
	printf("== fabric of rail %td", fabric - lab_fabrics);
	if (fabric->lossy) {
		fputs(fabric->lossy == UINT64_MAX ? ", with no lossless class"
						  : ", lossless for DSCP ",
		      stdout);
		print_lossless(fabric);
	}
	printf(" ==\n  PORT    %-*s%s STATE     %-10s %-9s DISCARDS  ERRORS%s  WAIT_MS DOWNED\n",
	       width, "PEER", fabric->infiniband ? "   LID  RATE   " : "", "SENT", "RECEIVED",
	       fabric->infiniband ? "" : "   MARKS PAUSE_RX PAUSE_TX");
}

void print_fabric_tables(void)
{
	nanos now = sys_now(), period = earlier.at ? now - earlier.at : 0;
	size_t longest = 0;

	earlier.at = now;
	for_each_node(node, lab_fabrics)
		longest = MAX(longest, strlen(lab_fabrics->nodes[node].label));

	int width = (int)(longest + strlen(":254"));

	for_each_rail(fabric, ALL_RAILS) {
		fputs(fabric == lab_fabrics ? "" : "\n", stdout);
		print_heading(fabric, width);
		for_each_node(node, fabric)
			if (node_is_switch(node) || !fabric->switches)
				print_node(fabric, node, width, period);
	}
}

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void print_json_port(struct fabric *fabric, struct fabric_port *port)
{
	static const enum counter shown[] = {
		COUNT_XMIT_BYTES,    COUNT_RCV_BYTES,	COUNT_XMIT_PACKETS, COUNT_RCV_PACKETS,
		COUNT_XMIT_DISCARDS, COUNT_RCV_ERRORS,	COUNT_RELAY_ERRORS, COUNT_XMIT_WAIT,
		COUNT_LINK_DOWNED,   COUNT_PAUSES_XMIT, COUNT_PAUSES_RCV
	};
	const struct fabric_port *peer = &fabric->ports[port->peer];
	const struct counters counters = counters_of(fabric, port);

	printf("{\"number\":%u,\"peer\":\"%s\",\"peer_port\":%u,\"state\":\"%s\"", port->number,
	       fabric->nodes[peer->node].label, peer->number, state_of(fabric, port));
	if (fabric->infiniband)
		printf(",\"lanes\":%u,\"speed\":\"%s\"", port_lanes(port->width),
		       port_speed_name(port->speed));
	printf(",\"sends_storm\":%s,\"stopped_by_storm\":%s,\"shape\":\"",
	       truth(load_relaxed(&port->storms)), truth(is_stopped(fabric, port)));
	link_shape_print(stdout, &port->shape);
	putchar('"');
	/* A host's are its device's. */
	if (node_is_switch(port->node)) {
		printf(",\"counters\":{\"ecn_marks\":%" PRIu64, counters.value[COUNT_ECN_MARKED]);
		for (size_t i = 0; i < ARRAY_SIZE(shown); i++)
			printf(",\"%s\":%" PRIu64, strchr(counter_path(shown[i]), '/') + 1,
			       counter_shown(&counters, shown[i]));
		putchar('}');
	}
	putchar('}');
}

static void print_json_node(struct fabric *fabric, uint32_t node)
{
	const struct fabric_node *facts = &fabric->nodes[node];
	const char *separator = "";

	printf("{\"name\":\"%s\",\"kind\":\"%s\",\"description\":\"", facts->label,
	       node_is_switch(node) ? "switch" : "host");
	print_escaped(facts->name, true);
	printf("\",\"down\":%s", truth(port_is_blocked(fabric_end_port(fabric, node), BLOCK_OFF)));
	if (fabric->infiniband)
		printf(",\"guid\":\"0x%016" PRIx64 "\",\"lid\":%u", facts->guid,
		       lid_of(fabric, node));
	fputs(",\"ports\":[", stdout);
	for (uint32_t number = 1; number <= facts->port_count; number++) {
		if (!fabric_port(fabric, node, number)->peer)
			continue;
		fputs(separator, stdout);
		print_json_port(fabric, fabric_port(fabric, node, number));
		separator = ",";
	}
	fputs("]}", stdout);
}

void print_json_fabrics(void)
{
	fputs("\"fabrics\":[", stdout);
	for_each_rail(fabric, has_fabric_to_show() ? ALL_RAILS : 0) {
		printf("%s{\"rail\":%td,\"link_layer\":\"%s\"", fabric == lab_fabrics ? "" : ",",
		       fabric - lab_fabrics, fabric->infiniband ? "infiniband" : "ethernet");
		if (!fabric->infiniband) {
			fputs(",\"lossless\":[", stdout);
			print_lossless(fabric);
			putchar(']');
		}
		fputs(",\"nodes\":[", stdout);
		for_each_node(node, fabric) {
			fputs(node == 1 ? "" : ",", stdout);
			print_json_node(fabric, node);
		}
		fputs("]}", stdout);
	}
	putchar(']');
}
