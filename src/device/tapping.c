#include "device/tapping.h"

#include "client/session.h"

/* A sender on this host that writes to the same file has recorded the packet already. */
static bool sender_records(const struct lane *lane, const struct packet *packet)
{
	return (!packet->route || link_is_local(packet->route->link)) &&
	       lane->local.peers.board->slots[qpn_slot(packet->src_qp)].capture ==
		       lane->taps.capture->id;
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
		capture_packet(lane->taps.capture, &whole, CAPTURE_IN, "");
	return lane->untapped_sink.packet(sink, packet);
}

/* The socket gets all of the interface's traffic, of which only what a rule takes is ours to
 * record. */
static void record_frame(struct link_sink *sink, const struct packet *packet)
{
	struct lane *lane = container_of(sink, struct lane, engine.sink);
	const uint64_t *taken = &lane->engine.counters->value[COUNT_RCV_PACKETS];
	uint64_t taken_before = *taken;

	lane->untapped_sink.frame(sink, packet);
	if (*taken != taken_before)
		capture_packet(lane->taps.capture, packet, CAPTURE_IN, "");
}

int lane_tap(struct lane *lane)
{
	static struct dice dice;
	struct engine *engine = &lane->engine;
	struct taps *taps = &lane->taps;

	taps->rules = &settings_get()->faults;
	taps->capture = session_capture();
	if (!taps->capture && !fault_rules_touch_packets(taps->rules))
		return 0;
	taps->dice = &dice;
	taps->timers = &engine->timers;
	taps->counters = engine->counters;
	taps->sink = &engine->sink;
	if (!taps_init(taps))
		return ENOMEM;
	for (int kind = 0; kind < LINK_KINDS; kind++)
		if (kind != LINK_NOWHERE)
			engine->links[kind] =
				tap_init(&lane->tap_of[kind], taps, engine->links[kind]);
	lane->record->tapped = true;
	if (taps->capture) {
		lane->record->capture = taps->capture->id;
		lane->untapped_sink = engine->sink;
		engine->sink.packet = record_packet;
		engine->sink.frame = record_frame;
	}
	return 0;
}

void lane_release_held(struct lane *lane)
{
	for (nanos began = sys_now();
	     lane->taps.pool && !taps_release(&lane->taps) && sys_now() - began < SECOND;
	     sys_sleep(50 * MICROSECOND))
		lane_run(lane, true);
}
