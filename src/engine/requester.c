#include "engine/requester.h"

#include "base/log.h"
#include "engine/atomic.h"
#include "engine/completer.h"
#include "engine/congestion.h"
#include "engine/raw_frame.h"
#include "engine/scatter.h"
#include "memory/mw.h"

enum step {
	STEP_SENT,
	STEP_WAIT, /* for an acknowledgement or a timer, which wakes the requester */
	STEP_LINK_FULL,
};

/* Indexed by the op, then by IS_FIRST and IS_LAST as the low and the high bit. */
static const uint8_t message_ops[][4] = {
	[WQE_SEND] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST, OP_SEND_ONLY },
	[WQE_SEND_IMM] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_IMM, OP_SEND_ONLY_IMM },
	[WQE_SEND_INV] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_INV, OP_SEND_ONLY_INV },
	[WQE_WRITE] = { OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST, OP_WRITE_ONLY },
	[WQE_WRITE_IMM] = { OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST_IMM, OP_WRITE_ONLY_IMM },
};

/* Whether a WQE that has not begun may begin. */
static bool may_start(const struct qp *qp, const struct send_wqe *wqe)
{
	if (qp->state != IBV_QPS_RTS || qp->resp.holds_answer ||
	    (wqe->flags & WQE_FENCE && qp->req.awaited))
		return false;
	/* An earlier request that uses the key may yet have to be sent again. */
	return wqe->op != WQE_INVALIDATE || qp->req.next == qp->sq.tail;
}

static enum ibv_wc_status run_locally(struct qp *qp, const struct send_wqe *wqe)
{
	bool ok = wqe->op == WQE_BIND	    ? mw_bind(&qp->who, &wqe->bind)
		  : wqe->op == WQE_REGISTER ? region_register(&qp->who, &wqe->bind)
					    : key_invalidate(&qp->who, wqe->imm);

	return ok ? IBV_WC_SUCCESS : IBV_WC_MW_BIND_ERR;
}

static enum ibv_wc_status check_source(const struct qp *qp, const struct send_wqe *wqe)
{
	if (likely(wqe->length <= qp_mtu(qp)))
		return IBV_WC_SUCCESS;
	if (qp->service == SERVICE_UD)
		return refuse(IBV_WC_LOC_LEN_ERR,
			      "QP %#x: a datagram of %u bytes exceeds the MTU of %u", qp_number(qp),
			      wqe->length, qp_mtu(qp));

	/* Before the first packet, so that the peer never sees half of a bad message. */
	struct sge_list list = { &qp->who, "send", wqe->sge, wqe->num_sge };
	return wqe_awaits_response(wqe) || wqe->flags & WQE_INLINE || sge_check_readable(&list)
		       ? IBV_WC_SUCCESS
		       : IBV_WC_LOC_PROT_ERR;
}

static void start(struct qp *qp, struct send_wqe *wqe)
{
	wqe->first_psn = wqe->end_psn = qp->req.psn;
	qp->req.started++;
	if (unlikely(wqe->status))
		return;
	if (unlikely(wqe_is_local(wqe))) {
		wqe->status = run_locally(qp, wqe);
		return;
	}
	wqe->end_psn += qp_packets(qp, wqe->length);
	wqe->status = check_source(qp, wqe);
}

static void sent(struct qp *qp, const struct send_wqe *wqe, const struct packet *packet,
		 uint32_t packets)
{
	struct requester *req = &qp->req;
	bool first_try = req->psn == req->sent_psn;

	if (unlikely(req->pacer.kbps))
		pacer_charge(qp, packet->length + opcodes[packet->opcode].header_size);
	req->bytes += packet->length;
	req->retransmissions += !first_try;
	req->psn += packets;
	if (before(req->sent_psn, req->psn))
		req->sent_psn = req->psn;
	if (req->psn == wqe->end_psn)
		req->next++;

	if (qp->service != SERVICE_RC) {
		req->acked_psn = req->psn;
		return;
	}
	if (packet->ack_request && first_try)
		congestion_sent(qp, req->psn - 1);
	if (qp->link->window)
		congestion_track(qp);
	if (!timer_going(&req->timer))
		completer_wait(qp);
}

/* How many more PSNs may be in flight. */
static uint32_t window_room(const struct qp *qp)
{
	uint32_t in_flight = qp->req.psn - qp->req.done_psn;
	uint32_t limit = qp->link->window ? congestion_limit(qp) : PSN_WINDOW;

	return in_flight < limit ? limit - in_flight : 0;
}

/* Asks at each message's end, and often enough within one to keep the window moving. */
static bool wants_ack(const struct qp *qp, bool last, uint32_t room)
{
	return last || room == 1 || qp->req.pacer.kbps ||
	       !(qp->req.psn & (round_up_pow2(congestion_limit(qp) / 4) - 1));
}

static struct link *address_datagram(const struct qp *qp, const struct send_wqe *wqe,
				     struct packet *packet)
{
	const struct wqe_datagram *to = &wqe->datagram;

	packet->route = &to->route;
	packet->dest_qp = to->qpn;
	packet->qkey = to->qkey & QKEY_FROM_QP ? qp->attr.qkey : to->qkey;
	return qp->engine->links[to->route.link];
}

static FLATTEN enum step send_data(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *req = &qp->req;
	struct packet packet = qp_packet(qp, 0, req->psn);
	struct link *link =
		qp->service == SERVICE_UD ? address_datagram(qp, wqe, &packet) : qp->link;
	uint32_t offset = (req->psn - wqe->first_psn) << qp->mtu_shift;
	struct tx_buffer buffer;

	packet.length = MIN(wqe->length - offset, qp_segment(qp, link));
	bool last = offset + packet.length == wqe->length;
	uint32_t packets = qp_packets(qp, packet.length);

	if (qp->service == SERVICE_RC) {
		uint32_t space = window_room(qp);

		if (space < packets)
			return STEP_WAIT;
		packet.ack_request = link->window && wants_ack(qp, last, space);
	}
	packet.opcode = qp->service | message_ops[wqe->op][(offset == 0) | last << 1];
	packet.solicited = last && wqe->flags & WQE_SOLICITED && wqe->op != WQE_WRITE;
	packet.imm = wqe->imm;
	if (packet_traits(&packet) & HAS_RETH) {
		packet.va = wqe->remote.va;
		packet.rkey = wqe->remote.rkey;
		packet.dma_length = wqe->length;
	}

	if (!sender_reserve(&req->sender, link, &packet, &buffer))
		return STEP_LINK_FULL;
	if (unlikely(!wqe_gather(&qp->who, wqe, offset, buffer.payload, packet.length,
				 buffer.mode))) {
		wqe->status = IBV_WC_LOC_PROT_ERR;
		return STEP_WAIT;
	}
	engine_commit(qp->engine, link, &packet);
	sent(qp, wqe, &packet, packets);
	return STEP_SENT;
}

/* Returns how many PSNs the request takes. A retry asks for the rest of its chunk. */
static uint32_t describe_read(const struct qp *qp, const struct send_wqe *wqe,
			      struct packet *packet)
{
	uint32_t done = qp->req.psn - wqe->first_psn;
	uint32_t packets =
		MIN(wqe->end_psn - qp->req.psn, read_chunk(qp) - (done & (read_chunk(qp) - 1)));
	uint32_t offset = done << qp->mtu_shift;

	packet->va += offset;
	packet->dma_length = MIN(wqe->length - offset, packets << qp->mtu_shift);
	return packets;
}

static enum step send_awaited(struct qp *qp, const struct send_wqe *wqe)
{
	struct requester *req = &qp->req;
	struct packet packet = qp_packet(qp, OP_READ, req->psn);
	uint8_t payload[MASKS_SIZE];
	uint32_t packets = 1;
	struct tx_buffer buffer;

	packet.va = wqe->remote.va;
	packet.rkey = wqe->remote.rkey;
	packet.ack_request = qp->link->window;
	if (wqe->op == WQE_READ)
		packets = describe_read(qp, wqe, &packet);
	else
		atomic_describe(wqe, &packet, payload);

	/* Cards keep the depth as a power of two, so 0 acts as 1. */
	if (req->awaited >= MAX(req->max_awaited, 1))
		return STEP_WAIT;
	if (req->psn != req->done_psn && window_room(qp) < packets)
		return STEP_WAIT;
	if (!sender_reserve(&req->sender, qp->link, &packet, &buffer))
		return STEP_LINK_FULL;
	memcpy(buffer.payload, payload, packet.length);
	engine_commit(qp->engine, qp->link, &packet);
	req->awaited++;
	sent(qp, wqe, &packet, packets);
	return STEP_SENT;
}

static enum step send_frame(struct qp *qp, struct send_wqe *wqe)
{
	struct packet packet = qp_packet(qp, OPCODE_RAW, 0);
	struct tx_buffer buffer;

	packet.length = wqe->length + (wqe->op == WQE_TSO ? wqe->tso.header_size : 0);
	packet.mss = wqe->op == WQE_TSO ? wqe->tso.mss : 0;
	packet.checksum = wqe->flags & WQE_CHECKSUM;
	if (!sender_reserve(&qp->req.sender, qp->link, &packet, &buffer))
		return STEP_LINK_FULL;
	wqe->status = raw_frame_fill(qp, wqe, &packet, buffer);
	if (unlikely(wqe->status))
		return STEP_WAIT;
	engine_commit(qp->engine, qp->link, &packet);
	sent(qp, wqe, &packet, wqe->end_psn - wqe->first_psn);
	return STEP_SENT;
}

static enum step step(struct qp *qp, struct send_wqe *wqe)
{
	struct requester *req = &qp->req;

	if (unlikely(req->rnr_waiting || (req->one_at_a_time && req->next != qp->sq.tail)))
		return STEP_WAIT;
	if (req->next == req->started) {
		if (!may_start(qp, wqe))
			return STEP_WAIT;
		start(qp, wqe);
	}
	if (unlikely(wqe->status))
		return STEP_WAIT;
	if (unlikely(wqe_is_local(wqe))) {
		req->next++;
		return STEP_SENT;
	}
	if (qp->service == SERVICE_UD &&
	    unlikely(wqe->datagram.static_kbps != req->pacer.static_kbps))
		pacer_set_static(qp, wqe->datagram.static_kbps);
	if (unlikely(req->pacer.kbps) && !pacer_allows(qp))
		return STEP_WAIT;
	if (unlikely(qp->service == SERVICE_RAW))
		return send_frame(qp, wqe);
	return wqe_awaits_response(wqe) ? send_awaited(qp, wqe) : send_data(qp, wqe);
}

NOINLINE bool requester_run(struct sender *sender)
{
	struct qp *qp = container_of(sender, struct qp, req.sender);
	struct requester *req = &qp->req;

	for (int turn = 0; req->next != qp->sq.head; turn++) {
		if (turn == PACKETS_PER_TURN) {
			sender_wake(qp->engine, sender);
			return true;
		}

		struct send_wqe *wqe = wq_at(&qp->sq, req->next);
		enum step result = step(qp, wqe);

		/* These end without a word from the peer. */
		if (req->started != qp->sq.tail && wqe == wq_at(&qp->sq, qp->sq.tail) &&
		    (wqe->status ||
		     (result == STEP_SENT && (wqe_is_local(wqe) || qp->service != SERVICE_RC)))) {
			completer_advance(qp);
			list_remove(&sender->node);
		}
		if (result != STEP_SENT)
			return result == STEP_WAIT;
	}
	req->pacer.backlogged = false;
	return true;
}
