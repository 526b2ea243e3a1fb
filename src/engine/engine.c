/* Finds each packet's QP, checks that it is meant for that QP, and gives the senders their turns.
 */
#include "engine/engine.h"

#include "base/log.h"
#include "engine/addressing.h"
#include "engine/completer.h"
#include "engine/completion.h"
#include "engine/datagram.h"
#include "engine/dc_initiator.h"
#include "engine/dc_target.h"
#include "engine/fast_path.h"
#include "engine/gate/gate.h"
#include "engine/migration.h"
#include "engine/partition.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/replies.h"
#include "engine/requester.h"
#include "engine/responder.h"
#include "engine/transitions.h"
#include "engine/xrc_responder.h"

static inline __attribute__((always_inline)) bool admit(struct engine *engine, struct qp *qp,
							const struct packet *packet)
{
	/* The answer to a program's last message may come after it has destroyed its QP. */
	if (unlikely(!qp) && (packet->opcode == OP_ACK || packet->opcode == OPCODE_CNP)) {
		count(engine->counters, COUNT_FOREIGN);
		return false;
	}
	if (unlikely(!qp))
		return drop(engine->counters, COUNT_FOREIGN, "dropped %s: there is no QP %#x",
			    packet_name(packet), packet->dest_qp);
	/* Packets that cross a disconnection are no surprise, and so are only counted. */
	if (unlikely(qp->ended_by_program)) {
		count(engine->counters, COUNT_FOREIGN);
		return false;
	}
	if (unlikely(!qp_receives(qp))) {
		if (qp->has_referred && is_from_peer(qp, packet))
			responder_refuse_earlier(qp, packet);
		return drop(engine->counters, COUNT_FOREIGN, "QP %#x: dropped %s: the QP is in %s",
			    qp_number(qp), packet_name(packet), qp_state_name(qp->state));
	}
	if (unlikely((packet->opcode & SERVICE_MASK) != qp_service(qp) || qp_has_frames(qp)) &&
	    (packet->opcode != OPCODE_CNP || !(qp_is_reliable(qp) || qp->kind == QP_UC) ||
	     !qp->link))
		return drop(engine->counters, COUNT_FOREIGN,
			    "QP %#x: dropped %s: the QP is of another type", qp_number(qp),
			    packet_name(packet));
	if (qp->kind != QP_UD && unlikely(!is_from_peer(qp, packet)))
		return drop(
			engine->counters, COUNT_FOREIGN,
			"QP %#x: dropped %s from %s: it is connected to QP %#x at %s, from %s%s",
			qp_number(qp), packet_name(packet),
			packet->route ? gid_text(&packet->route->sgid)
				      : "another QP or GID of this host",
			qp->dest_qp, gid_text(&qp->route.dgid), gid_text(&qp->route.sgid),
			qp->route.flags & ROUTE_V1 ? ", with a GRH" : "");
	return true;
}

/* A ring keeps its packets for as long as it takes, so a response may be to a QP's earlier life. */
static bool is_stale_response(const struct qp *qp, const struct packet *packet)
{
	return qp->link->caps->in_memory && packet->epoch != qp->epoch;
}

static bool take_connected(struct engine *engine, struct qp *qp, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	if (unlikely(traits & IS_CNP)) {
		count(engine->counters, COUNT_CNP_HANDLED);
		reliability_marked(qp);
		return false;
	}
	if (unlikely(qp->migration) && !migration_follow(qp, packet))
		return false;
	reply_if_congested(qp, packet);
	if (!(traits & IS_RESPONSE))
		return responder_receive(qp, packet);
	return !is_stale_response(qp, packet) && completer_receive(qp, packet);
}

static inline bool execute(struct qp *qp, const struct packet *packet)
{
	if (qp->kind != QP_UD)
		return take_connected(qp->engine, qp, packet);
	datagram_receive(qp, packet);
	return false;
}

/* From here on it is an RC packet. */
static NOINLINE bool receive_xrc(struct engine *engine, struct packet packet)
{
	bool is_request = packet_traits(&packet) & HAS_XRCETH;
	struct qp *qp = is_request ? xrc_find_responder(engine, &packet)
				   : engine_find_qp(engine, packet.dest_qp);

	if (!is_request && !(packet_traits(&packet) & IS_RESPONSE))
		return drop(engine->counters, COUNT_RCV_ERRORS, "dropped a packet with opcode %#x",
			    packet.opcode);
	/* A ring puts the SRQ's lane in front of the receive QP's number. */
	if (!is_request)
		packet.src_qp = qpn_index(packet.src_qp);
	if ((!qp && (is_request || packet.opcode == (SERVICE_XRC | OP_ACK))) ||
	    !admit(engine, qp, &packet) || !is_in_partition(engine, qp, &packet))
		return false;
	packet.opcode &= ~SERVICE_MASK;
	if (is_request) {
		reply_if_congested(qp, &packet);
		return xrc_execute(qp, &packet);
	}
	if (qp_is_held(qp))
		gate_keep(qp, &packet);
	else
		execute(qp, &packet);
	return false;
}

static void execute_dc(struct engine *engine, struct qp *qp, const struct packet *packet)
{
	if (packet_traits(packet) & IS_RESPONSE)
		dc_initiator_receive(engine, qp, packet);
	else
		dc_target_receive(engine, qp, packet);
}

/* For XRC, DC, and opcodes of no service that we know. */
static NOINLINE bool receive_extended(struct engine *engine, struct qp *qp,
				      const struct packet *packet)
{
	if ((packet->opcode & SERVICE_MASK) == SERVICE_XRC)
		return receive_xrc(engine, *packet);
	if (!(packet_traits(packet) & (HAS_DCETH | IS_DC_CONTROL)))
		return drop(engine->counters, COUNT_FOREIGN,
			    "dropped a packet for QP %#x: no type of QP has opcode %#x",
			    packet->dest_qp, packet->opcode);
	if (qp && kind_is_dc(qp->kind) && qp_is_held(qp))
		gate_keep(qp, packet);
	else
		execute_dc(engine, qp, packet);
	return false;
}

bool engine_receive(struct engine *engine, const struct packet *packet)
{
	struct qp *qp = engine_find_qp(engine, packet->dest_qp);

	if (unlikely(packet->opcode == OPCODE_INQUIRY) &&
	    (!packet->route || engine->count_overflows))
		return inquiry_receive(engine, packet);
	engine_count_received(engine, packet);
	if (unlikely(packet->opcode == OPCODE_DAMAGED))
		return drop(engine->counters, COUNT_BAD_ICRC,
			    "dropped a packet for QP %#x: its ICRC is wrong", packet->dest_qp);
	if (unlikely(engine->port.pkeys || packet->pkey != DEFAULT_PKEY) &&
	    !is_in_partition(engine, qp, packet))
		return false;

	if (unlikely(packet->opcode >= SERVICE_XRC))
		return receive_extended(engine, qp, packet);
	if (unlikely(packet->dest_qp == QPN_MULTICAST) && packet->route)
		datagram_receive_multicast(engine, packet);
	else if (!admit(engine, qp, packet))
		return false;
	else if (qp_keeps(qp, packet))
		gate_keep(qp, packet);
	else
		return execute(qp, packet);
	return false;
}

void engine_delivered(struct engine *engine, uint32_t qpn, uint8_t epoch, uint32_t psn,
		      uint32_t length)
{
	struct qp *qp = engine_find_qp(engine, qpn);

	if (qp && qp->epoch == epoch && reliability_trusts_link(qp))
		completer_delivered(qp, psn, length);
}

/* Returns false if the sender found the link full, and has gone back to the same list. */
static bool run_first(struct list *senders)
{
	struct sender *sender = list_first(senders, struct sender, node);

	list_remove(&sender->node);
	return sender->run(sender) || senders->prev != &sender->node;
}

/* A sender that fills the link goes to the back of the queue, so all take turns. */
void engine_resume(struct list *waiters)
{
	while (!list_empty(waiters) && run_first(waiters))
		;
}

void engine_set_link(struct engine *engine, enum link_kind kind, struct link *link)
{
	struct link *old = engine->links[kind];

	engine->links[kind] = link;
	if (link->ops->revoke)
		engine->references = link;
	if (!old || old == link)
		return;
	for (uint32_t i = 0; i < QPS_PER_LANE; i++) {
		struct qp *qp = engine->qps[i];

		if (!qp)
			continue;
		if (qp->link == old)
			qp_use_link(qp, link);
		for_each_dc_responder(responder, qp)
			if (responder->link == old)
				qp_use_link(responder, link);
	}
	for_each_xrc_responder(qp, engine->xrc)
		if (qp->link == old)
			qp_use_link(qp, link);
}

void engine_move_to_acks(struct qp *qp, enum link_kind kind)
{
	qp->route.link = (uint8_t)kind;
	qp_use_link(qp, qp->engine->links[kind]);
	if (qp_is_reliable(qp) && qp_receives(qp))
		completer_move_to_acks(qp);
}

void engine_init(struct engine *engine, uint32_t lane_id, struct counters *counters)
{
	list_init(&engine->rules);
	engine->lane_id = lane_id;
	engine->random = lane_id;
	engine->counters = counters;
	engine->congestion = &halving;
	list_init(&engine->ready);
	list_init(&engine->attachments);
	timers_init(&engine->timers);
}

void engine_hold(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	gates_settle(qp->engine);
	reference_revoke(qp, REVOKE_QP);
	gate_hold(qp);
	for_each_dc_responder(responder, qp)
		gate_hold(responder);
	qp_close_fast_paths(qp);
}

static COLD void execute_kept(struct qp *qp, struct packet *packet)
{
	/* The link's own report of the delivery is over. */
	packet->ack_request |=
		reliability_trusts_link(qp) && !(packet_traits(packet) & IS_RESPONSE);
	if ((packet->opcode & SERVICE_MASK) == SERVICE_DC)
		execute_dc(qp->engine, qp, packet);
	else
		execute(qp, packet);
}

static bool nak_is_due(const struct qp *qp)
{
	return qp->resp.ack_due && (qp->resp.ack_syndrome & AETH_KIND_MASK) != AETH_ACK;
}

static void resume_after_hold(struct qp *qp, struct lost_packets lost)
{
	/*
	 * A QP with no timeout would wait for ever for what could not be kept. A NAK that has left
	 * already does not help, since the lost packets may have been the answer to it.
	 */
	if (qp_is_reliable(qp) && lost.request && !nak_is_due(qp)) {
		reply_nak(qp, NAK_SEQUENCE, qp->resp.psn);
		qp->resp.nak_sent = true;
	}
	if (qp_is_reliable(qp) && lost.response)
		completer_ask_again(qp);
	if (qp->req.next != qp->sq.head)
		sender_wake(qp->engine, &qp->req.sender);
	if (qp->resp.ack_due || qp->resp.reply_count)
		sender_wake(qp->engine, &qp->resp.sender);
}

void engine_release(struct qp *qp)
{
	for_each_dc_responder(responder, qp)
		if (responder->gated)
			gate_release(responder, execute_kept);

	struct lost_packets lost = gate_release(qp, execute_kept);

	resume_after_hold(qp, lost);
	for_each_dc_responder(responder, qp) {
		resume_after_hold(responder, (struct lost_packets){ .request = lost.request });
		sender_wake(qp->engine, &responder->req.sender);
	}
}

void engine_doorbell(struct qp *qp)
{
	if (unlikely(qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE)) {
		qp_flush(qp);
		return;
	}
	if (unlikely(list_linked(&qp->req.sender.node)))
		return;
	requester_run(&qp->req.sender);
	fast_path_reconsider(qp);
}

NOINLINE void engine_transmit(struct engine *engine)
{
	struct list turn;

	list_take_all(&turn, &engine->ready);
	while (!list_empty(&turn))
		run_first(&turn);
}
