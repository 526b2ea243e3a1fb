/* Hands the engine what arrives. While the filter is in force, it first drops or records that. */
#include "device/sink.h"

#include "base/log.h"
#include "device/lane_state.h"
#include "engine/dc_state.h"
#include "engine/fast_path.h"
#include "engine/inquiry.h"
#include "engine/steering.h"

#define lane_of(its_sink) container_of(its_sink, struct lane, sink)

/* A sender on this host that writes to the same file has recorded the packet already. */
static bool sender_records(const struct lane *lane, const struct packet *packet)
{
	return (!packet->route || link_is_local(packet->route->link)) &&
	       lane->commons->shared->lanes[qpn_lane_id(packet->src_qp)].capture ==
		       lane->filter.capture->id;
}

static void record(const struct lane *lane, const struct packet *packet)
{
	const struct qp *qp = lane->engine.qps[qpn_index(packet->dest_qp)];

	if (qp && qp->kind == QP_DC_TARGET)
		qp = dc_responder_for(qp, packet);

	struct route back = qp && qp->link ? route_reverse(&qp->route)
					   : (struct route){ in6addr_loopback, in6addr_loopback };
	struct packet whole = *packet;

	whole.route = packet->route ?: &back;
	capture_packet(lane->filter.capture, &whole, CAPTURE_IN, "");
}

static NOINLINE bool passes_filter(const struct lane *lane, const struct packet *packet)
{
	if (packet->opcode == OPCODE_INQUIRY)
		return true;
	if (filter_port_is_down(&lane->filter))
		return drop(lane->engine.counters, COUNT_FOREIGN,
			    "dropped %s for QP %#x: the port is down", packet_name(packet),
			    packet->dest_qp);
	if (lane->filter.capture && !sender_records(lane, packet))
		record(lane, packet);
	return true;
}

static bool take_packet(struct link_sink *sink, const struct packet *packet)
{
	struct lane *lane = lane_of(sink);

	return (likely(!lane->filtering) || passes_filter(lane, packet)) &&
	       engine_receive(&lane->engine, packet);
}

static uint32_t take_small(struct link_sink *sink, struct ring_consumer *ring, uint32_t count,
			   uint32_t peer_lane_id)
{
	return fast_path_receive(&lane_of(sink)->engine, ring, count, peer_lane_id);
}

static void take_delivery(struct link_sink *sink, uint32_t qpn, uint8_t epoch, uint32_t psn,
			  uint32_t length)
{
	engine_delivered(&lane_of(sink)->engine, qpn, epoch, psn, length);
}

static void take_answer(struct link_sink *sink, uint32_t qpn, bool owing)
{
	inquiry_answered(&lane_of(sink)->engine, qpn, owing);
}

static void resume(struct link_sink *sink, struct list *waiters)
{
	(void)sink;
	engine_resume(waiters);
}

/* The socket gets all of the interface's traffic. Only what a rule takes is ours to record. */
static void take_frame(struct link_sink *sink, const struct packet *packet)
{
	struct lane *lane = lane_of(sink);
	const uint64_t *taken = &lane->engine.counters->value[COUNT_RCV_PACKETS];
	uint64_t taken_before = *taken;

	if (filter_port_is_down(&lane->filter))
		return;
	steering_receive(&lane->engine, packet);
	if (lane->filter.capture && *taken != taken_before)
		capture_packet(lane->filter.capture, packet, CAPTURE_IN, "");
}

const struct link_sink lane_sink = { .packet = take_packet,
				     .small = take_small,
				     .delivered = take_delivery,
				     .resume = resume,
				     .frame = take_frame,
				     .answered = take_answer };
