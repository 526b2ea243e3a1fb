/* Reads a QP's queues, PSNs and history. The hot path keeps nothing for this. */
#include "engine/facts.h"

#include "engine/addressing.h"
#include "engine/dc_state.h"
#include "engine/gate/gate.h"

static bool is_full_of_unsignalled(const struct qp *qp)
{
	uint32_t retired = load_relaxed(&qp->sq.retired);

	if (qp->state != IBV_QPS_RTS || !qp->sq.depth || !wq_empty(&qp->sq) ||
	    qp->sq.head - retired != wq_capacity(&qp->sq))
		return false;
	for (uint32_t at = retired; at != qp->sq.head; at++)
		if (qp_wqe(qp, at)->flags & WQE_SIGNALLED)
			return false;
	return true;
}

static void describe_oldest(struct qp *qp, struct qp_facts *facts, nanos now)
{
	struct qp_history *history = &qp->history;

	if (!history->shown_at || history->shown != qp->sq.tail) {
		history->shown = qp->sq.tail;
		history->shown_at = now;
	}
	facts->has_oldest = true;
	facts->oldest = qp_oldest_request(qp);
	facts->waited = now - history->shown_at;
	facts->awaited = awaited_peer(qp);
	facts->awaits_receive = qp->req.one_at_a_time && !qp->req.pending_waits;
}

static void describe_receives(struct qp *qp, struct qp_facts *facts)
{
	const struct work_queue *rq = qp->srq ? &qp->srq->queue : &qp->rq;

	if (qp->srq)
		lock_take(&qp->srq->lock, RANK_SRQ);
	/* A program's own ring is otherwise read only when a message needs a receive. */
	if (qp->srq && qp->srq->fetch)
		qp->srq->fetch(qp->srq);
	if (qp->rq.is_fed && qp->state != IBV_QPS_ERR)
		load_relaxed (&queue_table.feed)(&qp->rq);
	facts->shared_receives = qp->srq != NULL;
	facts->recv_used = rq->head - rq->tail;
	facts->recv_depth = wq_capacity(rq);
	facts->recv_mark = rq->head;
	if (qp->srq)
		lock_release(&qp->srq->lock, RANK_SRQ);
}

void qp_describe(struct qp *qp, struct qp_facts *facts, nanos now)
{
	const struct qp_history *history = &qp->history;

	*facts = (struct qp_facts){
		.qpn = qp_number(qp),
		.dest_qp = qp->dest_qp,
		.service = qp_service(qp),
		.state = qp->state,
		.connected = qp->link && !qp_has_frames(qp) && !kind_is_dc(qp->kind),
		.held = qp_awaits_release(qp),
		.awaits_gpu = qp->gated && gate_awaits_gpu(qp),
		.ended = qp->ended_by_program,
		.route = qp->route,
		.pkey = qp_pkey(qp),
		.mtu = qp_mtu(qp),
		.send_used = qp->sq.head - load_relaxed(&qp->sq.retired),
		.send_depth = wq_capacity(&qp->sq),
		.bytes_sent = qp->req.bytes + qp->resp.bytes_read,
		.bytes_received = qp->resp.bytes + qp->req.bytes_read,
		.retransmissions = qp->req.retransmissions,
		.rnr_waits = qp->req.rnr_waits,
		.round_trip = qp->req.path.round_trip,
		.first_sq_psn = history->first_sq_psn,
		.first_rq_psn = history->first_rq_psn,
		.sq_psn = qp->req.sent_psn & PSN_MASK,
		.rq_psn = qp->resp.psn,
		.send_mark = qp->sq.tail + qp->req.done_psn,
		.never_times_out = !qp->timeout,
		.all_unsignalled = is_full_of_unsignalled(qp),
		.awaited = qp->dest_qp,
	};
	describe_receives(qp, facts);
	if (qp->sq.is_fed)
		load_relaxed (&queue_table.describe_ring)(&qp->sq, facts);
	facts->mark = facts->send_mark + facts->recv_mark + qp->sq.head + qp->resp.msn +
		      (uint32_t)qp->resp.bytes;
	for_each_dc_responder(responder, qp) {
		facts->bytes_sent += responder->resp.bytes_read;
		facts->bytes_received += responder->resp.bytes;
		facts->mark += responder->resp.msn + (uint32_t)responder->resp.bytes;
	}
	if (!wq_empty(&qp->sq)) {
		describe_oldest(qp, facts, now);
	} else if (history->failure && qp->state >= IBV_QPS_SQE) {
		facts->failure = history->failure;
		facts->oldest = history->failed;
	}
}
