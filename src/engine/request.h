/* How a request becomes packets, and what the requester notes as they leave. */
#pragma once

#include "engine/pacer.h"
#include "engine/reliability.h"
#include "engine/tracing.h"
#include "engine/transmit.h"

/* The enum operation of a packet of a SEND or a WRITE. */
static inline uint8_t request_operation(const struct send_wqe *wqe, bool first, bool last)
{
	/* Indexed by the op, then by "first" and "last" as the low and the high bit. */
	static const uint8_t ops[][4] = {
		[WQE_SEND] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST, OP_SEND_ONLY },
		[WQE_SEND_IMM] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_IMM,
				   OP_SEND_ONLY_IMM },
		[WQE_SEND_INV] = { OP_SEND_MIDDLE, OP_SEND_FIRST, OP_SEND_LAST_INV,
				   OP_SEND_ONLY_INV },
		[WQE_WRITE] = { OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST, OP_WRITE_ONLY },
		[WQE_WRITE_IMM] = { OP_WRITE_MIDDLE, OP_WRITE_FIRST, OP_WRITE_LAST_IMM,
				    OP_WRITE_ONLY_IMM },
	};

	return ops[wqe->op][first | last << 1];
}

static inline bool request_is_solicited(const struct send_wqe *wqe)
{
	return wqe->flags & WQE_SOLICITED && wqe->op != WQE_WRITE;
}

/* Whom its delivery concerns. Behind a READ, that alone does not complete it. */
static inline uint8_t request_wakes(const struct qp *qp, const struct send_wqe *wqe)
{
	if (unlikely(qp->req.awaited))
		return WAKE_THREAD;
	return wqe->flags & WQE_SIGNALLED ? qp->send_wakes : WAKE_NOBODY;
}

/* Makes `packet` the one that carries `length` bytes from `offset` of a SEND or a WRITE. */
static inline void request_describe(const struct qp *qp, const struct send_wqe *wqe,
				    uint32_t offset, uint32_t length, struct packet *packet)
{
	bool first = offset == 0, last = offset + length == wqe->length;

	packet->opcode = qp_service(qp) | request_operation(wqe, first, last);
	packet->length = length;
	packet->solicited = last && request_is_solicited(wqe);
	packet->imm = wqe->imm;
	if (last && !qp->req.one_at_a_time)
		packet->wakes =
			qp_is_reliable(qp) && !by_acks(qp) ? request_wakes(qp, wqe) : WAKE_NOBODY;
	if (first && wqe->op >= WQE_WRITE) {
		packet->va = wqe->remote.va;
		packet->rkey = wqe->remote.rkey;
		packet->dma_length = wqe->length;
	}
}

/* A packet of the next WQE has left, which takes so many PSNs. */
static inline void request_sent(struct qp *qp, const struct packet *packet, uint32_t packets)
{
	struct requester *req = &qp->req;
	bool first_try = req->psn == req->sent_psn;

	trace_departure(qp);
	if (unlikely(req->pacer.kbps))
		pacer_charge(qp, req->pacer.requests,
			     packet->length + opcodes[packet->opcode].header_size);
	req->bytes += packet->length;
	if (unlikely(!first_try))
		req->retransmissions++;
	req->psn += packets;
	if (before(req->sent_psn, req->psn))
		req->sent_psn = req->psn;
	if (req->psn == req->end_psn) {
		req->next++;
		req->first_psn = req->psn;
	}

	if (!qp_is_reliable(qp)) {
		req->acked_psn = req->psn;
		return;
	}
	reliability_sent(qp, packet, first_try);
	if (!timer_going(&req->timer))
		reliability_wait(qp);
}
