/* Takes each send WQE through its steps: start, check, and then one packet at a time. */
#include "engine/requester.h"

#include "base/log.h"
#include "engine/addressing.h"
#include "engine/atomic.h"
#include "engine/completer.h"
#include "engine/dc_initiator.h"
#include "engine/gate/gate.h"
#include "engine/ip_offload.h"
#include "engine/late_acks.h"
#include "engine/local.h"
#include "engine/pending.h"
#include "engine/raw_frame.h"
#include "engine/reference.h"
#include "engine/replies.h"
#include "engine/request.h"
#include "engine/run.h"
#include "engine/scatter.h"

enum step {
	STEP_SENT,
	STEP_WAIT, /* for an acknowledgement or a timer, which wakes the requester */
	STEP_LINK_FULL,
};

/* Where each request names its peer, one for another peer waits for those in flight. */
static NOINLINE bool may_follow(const struct qp *qp, const struct send_wqe *wqe)
{
	if (qp->req.next == qp->sq.tail)
		return true;
	/* When a stream fails, what has begun behind its request begins again. */
	if (wqe_is_local(wqe))
		return qp->kind == QP_XRC_SEND || !qp->initiator->streams;
	return qp->kind == QP_XRC_SEND ? xrc_may_follow(qp, wqe) : dc_stays(qp, wqe);
}

/* Whether a WQE that has not begun may begin. */
static bool may_start(struct qp *qp, const struct send_wqe *wqe)
{
	if (qp->state != IBV_QPS_RTS || qp->resp.owes_answer ||
	    (wqe->flags & WQE_FENCE && qp->req.awaited))
		return false;
	if (unlikely(kind_only_sends(qp->kind)) && !may_follow(qp, wqe))
		return false;
	return likely(wqe->op < WQE_INVALIDATE) || local_may_start(qp, wqe);
}

static enum ibv_wc_status check_source(const struct qp *qp, const struct send_wqe *wqe)
{
	if (likely(wqe->length <= qp_mtu(qp)))
		return IBV_WC_SUCCESS;
	if (qp->kind == QP_UD)
		return refuse(IBV_WC_LOC_LEN_ERR,
			      "QP %#x: a datagram of %u bytes exceeds the MTU of %u", qp_number(qp),
			      wqe->length, qp_mtu(qp));

	if (wqe_awaits_response(wqe) || wqe->flags & WQE_INLINE)
		return IBV_WC_SUCCESS;

	/* Before the first packet, so that the peer never sees half of a bad message. */
	return wqe_check_readable(&qp->who, wqe) || key_pending() ? IBV_WC_SUCCESS
								  : IBV_WC_LOC_PROT_ERR;
}

/* The requester stops at the next WQE, which completes with this error in its turn. */
static void fail_next(struct qp *qp, enum ibv_wc_status status)
{
	qp->req.error = (uint8_t)status;
	qp->req.failed = qp->req.next;
}

/* Returns false if it has to begin again later. */
static bool start(struct qp *qp, const struct send_wqe *wqe)
{
	enum ibv_wc_status status;

	invariant(qp->req.psn == qp->req.first_psn && !qp->req.error);
	qp->req.small_from = ++qp->req.started;
	if (unlikely(wqe->status))
		return true;
	if (unlikely(wqe_is_local(wqe)))
		status = local_run(qp, wqe);
	else if (unlikely(wqe->op == WQE_TSO) && qp->kind == QP_UD)
		status = ip_offload_check_tso(qp, wqe);
	else if (unlikely(qp->kind == QP_DC_INITIATOR))
		status = check_source(qp, wqe) ?: dc_begin(qp, wqe);
	else
		status = check_source(qp, wqe);
	if (likely(!status))
		return true;
	if (status == IBV_WC_LOC_PROT_ERR && key_pending()) {
		qp->req.started--;
		pending_wait(qp);
		return false;
	}
	fail_next(qp, status);
	return true;
}

/* The payload has not been read, for this reason. */
static COLD enum step stop_short(struct qp *qp, enum ibv_wc_status status)
{
	if (status == IBV_WC_LOC_PROT_ERR && key_pending()) {
		pending_wait(qp);
		reliability_paused(qp);
	} else {
		fail_next(qp, status);
	}
	return STEP_WAIT;
}

/* A retry goes packet by packet, so that each one is counted. */
static NOINLINE void send_run(struct qp *qp, const struct send_wqe *wqe)
{
	const struct requester *req = &qp->req;

	if (wqe->flags & WQE_INLINE || req->psn != req->sent_psn)
		return;

	uint32_t offset = (req->psn - req->first_psn) << qp->mtu_shift;
	uint32_t packets = run_send(qp, wqe_source_at(&qp->who, wqe, offset),
				    MIN(req->end_psn - req->psn - 1, reliability_run(qp)));

	request_sent(qp, &(struct packet){ .length = packets << qp->mtu_shift }, packets);
}

/* Returns whether an ACK that is held back is to follow the next packet. */
static NOINLINE bool settle_held_ack(struct qp *qp, bool fits)
{
	if (late_ack_follows(qp, fits))
		return true;
	if (qp->late.urgent) {
		reply_stop_holding(qp);
		replies_run(&qp->resp.sender);
	}
	return false;
}

static bool has_heard_from_peer(const struct qp *qp)
{
	return by_acks(qp) && (qp->late.message_at || qp->late.owed);
}

static FLATTEN enum step send_data(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->req;
	struct packet packet = qp_packet(qp, 0, req->psn);
	struct link *link = request_address(qp, wqe, &packet);
	uint32_t offset = (req->psn - req->first_psn) << qp->mtu_shift;
	struct tx_buffer buffer;

	/* A paced QP sends small packets on any link, or its bursts would be too long. */
	uint32_t segment = unlikely(req->pacer.kbps) ? qp_mtu(qp) : qp_segment(qp, link);
	uint32_t length = MIN(wqe->length - offset, segment);

	if (reference_pays(link, wqe->length))
		length = reference_request(qp, wqe, offset, &packet) ?: length;

	uint32_t packets = qp_packets(qp, length);

	if (qp_is_reliable(qp)) {
		uint32_t space = reliability_space(qp);

		if (space < packets)
			return STEP_WAIT;
		packet.ack_request = reliability_wants_ack(
			qp, offset + length == wqe->length && !late_ack_is_enough(qp, wqe), space);
		/* The last packet of a datagram must not be its longest. */
		if (has_heard_from_peer(qp))
			packet.paired = settle_held_ack(qp, length && length == wqe->length);
	}
	request_describe(qp, wqe, offset, length, &packet);
	if (!sender_reserve(&req->sender, link, &packet, &buffer))
		return STEP_LINK_FULL;
	if (!packet.by_reference && unlikely(!qp_gather(qp, wqe, offset, length, &buffer)))
		return stop_short(qp, IBV_WC_LOC_PROT_ERR);
	engine_commit(qp->engine, link, &packet);
	if (packet.paired)
		reply_behind_answer(qp);
	request_sent(qp, &packet, packets);
	if (run_may_follow(qp, &packet))
		send_run(qp, wqe);
	return STEP_SENT;
}

/* Returns how many PSNs the request takes. A retry asks for the rest of its chunk. */
static uint32_t describe_read(const struct qp *qp, const struct send_wqe *wqe,
			      struct packet *packet)
{
	uint32_t done = qp->req.psn - qp->req.first_psn;
	uint32_t chunk = reliability_read_chunk(qp);
	uint32_t packets = MIN(qp->req.end_psn - qp->req.psn, chunk - (done & (chunk - 1)));
	uint32_t offset = done << qp->mtu_shift;

	packet->by_reference =
		reference_pays(qp->link, wqe->length) && reference_suits_read(qp, wqe);
	packet->va += offset;
	packet->dma_length = MIN(wqe->length - offset, packets << qp->mtu_shift);
	return packets;
}

static enum step send_awaited(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->req;
	struct packet packet = qp_packet(qp, OP_READ, req->psn);
	struct link *link = request_address(qp, wqe, &packet);
	uint8_t payload[MASKS_SIZE];
	uint32_t packets = 1;
	struct tx_buffer buffer;

	packet.va = wqe->remote.va;
	packet.rkey = wqe->remote.rkey;
	packet.ack_request = reliability_wants_ack(qp, true, 0);
	if (wqe->op == WQE_READ) {
		packets = describe_read(qp, wqe, &packet);
	} else if (wqe->op == WQE_FLUSH) {
		packet.opcode = OP_FLUSH;
		packet.feth = wqe->imm;
		packet.dma_length = (uint32_t)wqe->remote.swap_add;
	} else {
		atomic_describe(wqe, &packet, payload);
	}
	packet.opcode |= qp_service(qp);

	/* Cards keep the depth as a power of two, so 0 acts as 1. */
	if (req->awaited >= MAX(req->max_awaited, 1))
		return STEP_WAIT;
	if (req->psn != req->done_psn && reliability_space(qp) < packets)
		return STEP_WAIT;
	if (has_heard_from_peer(qp))
		settle_held_ack(qp, false);
	if (!sender_reserve(&req->sender, link, &packet, &buffer))
		return STEP_LINK_FULL;
	memcpy(buffer.payload, payload, packet.length);
	engine_commit(qp->engine, link, &packet);
	req->awaited++;
	request_sent(qp, &packet, packets);
	return STEP_SENT;
}

static enum step send_frame(struct qp *qp, const struct send_wqe *wqe)
{
	struct packet packet = qp_packet(qp, OPCODE_RAW, 0);
	struct tx_buffer buffer;

	packet.length = wqe->length + (wqe->op == WQE_TSO ? wqe->tso.header_size : 0);
	packet.mss = wqe->op == WQE_TSO ? wqe->tso.mss : 0;
	packet.checksum = wqe->flags & WQE_CHECKSUM;
	if (!sender_reserve(&qp->req.sender, qp->link, &packet, &buffer))
		return STEP_LINK_FULL;

	enum ibv_wc_status status = raw_frame_fill(qp, wqe, &packet, buffer);

	if (unlikely(status))
		return stop_short(qp, status);
	engine_commit(qp->engine, qp->link, &packet);
	request_sent(qp, &packet, qp->req.end_psn - qp->req.first_psn);
	return STEP_SENT;
}

static NOINLINE enum step send_offloaded(struct qp *qp, const struct send_wqe *wqe)
{
	struct packet packet = qp_packet(qp, OP_SEND_ONLY, qp->req.psn);
	struct link *link = request_address(qp, wqe, &packet);
	struct tx_buffer buffer;

	if (wqe->op != WQE_TSO)
		request_describe(qp, wqe, 0, wqe->length, &packet);
	packet.length = ip_offload_length(qp, wqe);
	if (!sender_reserve(&qp->req.sender, link, &packet, &buffer))
		return STEP_LINK_FULL;

	enum ibv_wc_status status = ip_offload_fill(qp, wqe, buffer.payload);

	if (status)
		return stop_short(qp, status);
	engine_commit(qp->engine, link, &packet);
	request_sent(qp, &packet, 1);
	return STEP_SENT;
}

static enum step step(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->req;

	if (unlikely(req->rnr_waiting || (req->one_at_a_time && req->next != qp->sq.tail)))
		return STEP_WAIT;
	if (unlikely(qp->gated) && !gate_lets_request(qp, wqe))
		return STEP_WAIT;
	if (req->next == req->started && !(may_start(qp, wqe) && start(qp, wqe)))
		return STEP_WAIT;
	if (unlikely(wqe_error(qp, req->next)))
		return STEP_WAIT;
	if (unlikely(wqe_is_local(wqe))) {
		req->next++;
		return STEP_SENT;
	}
	req->end_psn = req->first_psn + wqe_packets(qp, wqe);
	if (qp->kind == QP_UD) {
		if (unlikely(wqe->datagram.static_kbps != req->pacer.static_kbps))
			pacer_set_static(qp, wqe->datagram.static_kbps);
	} else if (unlikely(qp->kind == QP_DC_INITIATOR) && qp->initiator->phase == DC_CONNECTING) {
		return dc_connect(qp) ? STEP_WAIT : STEP_LINK_FULL;
	}
	invariant(req->psn - req->first_psn < req->end_psn - req->first_psn);
	if (unlikely(req->pacer.kbps) && !pacer_allows(qp, req->pacer.requests))
		return STEP_WAIT;
	if (qp->kind >= QP_UD) {
		if (unlikely(qp_has_frames(qp)))
			return send_frame(qp, wqe);
		if (ip_offload_wanted(wqe))
			return send_offloaded(qp, wqe);
	}
	return wqe_awaits_response(wqe) ? send_awaited(qp, wqe) : send_data(qp, wqe);
}

NOINLINE bool requester_run(struct sender *sender)
{
	struct qp *qp = container_of(sender, struct qp, req.sender);
	struct requester *req = &qp->req;

	if (unlikely(req->inquirer.due) && !inquiry_send(qp))
		return false;
	for (int turn = 0; req->next != qp->sq.head; turn++) {
		if (turn == PACKETS_PER_TURN) {
			sender_wake(qp->engine, sender);
			return true;
		}

		uint32_t position = req->next;
		const struct send_wqe *wqe = qp_wqe(qp, position);
		enum step result = step(qp, wqe);

		/* These end without a word from the peer. */
		if (req->started != qp->sq.tail && position == qp->sq.tail &&
		    (wqe_error(qp, position) ||
		     (result == STEP_SENT && (wqe_is_local(wqe) || !qp_is_reliable(qp))))) {
			completer_advance(qp);
			list_remove(&sender->node);
		}
		if (result != STEP_SENT)
			return result == STEP_WAIT;
	}
	req->pacer.backlogged = false;
	return true;
}
