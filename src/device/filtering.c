#include "device/filtering.h"

#include "client/session.h"

/* A sender on this host that writes to the same file has recorded the packet already. */
static bool sender_records(const struct lane *lane, const struct packet *packet)
{
	return (!packet->route || link_is_local(packet->route->link)) &&
	       lane->local.peers.shared->lanes[qpn_lane_id(packet->src_qp)].capture ==
		       lane->filter.capture->id;
}

static bool record_packet(struct link_sink *sink, const struct packet *packet)
{
	struct lane *lane = container_of(sink, struct lane, engine.sink);
	const struct qp *qp = lane->engine.qps[qpn_index(packet->dest_qp)];
	struct route back = qp && qp->link ? route_reverse(&qp->route)
					   : (struct route){ in6addr_loopback, in6addr_loopback };
	struct packet whole = *packet;

	whole.route = packet->route ?: &back;
	if (!sender_records(lane, packet))
		capture_packet(lane->filter.capture, &whole, CAPTURE_IN, "");
	return lane->unfiltered_sink.packet(sink, packet);
}

/* The socket gets all of the interface's traffic, of which only what a rule takes is ours to
 * record. */
static void record_frame(struct link_sink *sink, const struct packet *packet)
{
	struct lane *lane = container_of(sink, struct lane, engine.sink);
	const uint64_t *taken = &lane->engine.counters->value[COUNT_RCV_PACKETS];
	uint64_t taken_before = *taken;

	lane->unfiltered_sink.frame(sink, packet);
	if (*taken != taken_before)
		capture_packet(lane->filter.capture, packet, CAPTURE_IN, "");
}

int lane_filter(struct lane *lane)
{
	static struct dice dice;
	struct engine *engine = &lane->engine;
	struct filter *filter = &lane->filter;

	filter->rules = &settings_get()->faults;
	filter->capture = session_capture();
	if (!filter->capture && !fault_rules_touch_packets(filter->rules))
		return 0;
	filter->dice = &dice;
	filter->timers = &engine->timers;
	filter->counters = engine->counters;
	filter->sink = &engine->sink;
	if (!filter_init(filter))
		return ENOMEM;
	for (int kind = 0; kind < LINK_KINDS; kind++)
		if (kind != LINK_NOWHERE)
			engine->links[kind] =
				stage_init(&lane->stage_of[kind], filter, engine->links[kind]);
	lane->record->filtered = true;
	if (filter->capture) {
		lane->record->capture = filter->capture->id;
		lane->unfiltered_sink = engine->sink;
		engine->sink.packet = record_packet;
		engine->sink.frame = record_frame;
	}
	return 0;
}

void lane_release_held(struct lane *lane)
{
	for (nanos began = sys_now();
	     lane->filter.pool && !filter_release(&lane->filter) && sys_now() - began < SECOND;
	     sys_sleep(50 * MICROSECOND))
		lane_run(lane, true);
}
