/* Writes completions, and takes a QP through the error states. */
#include "engine/completion.h"

#include "base/log.h"
#include "engine/dc_control.h"
#include "engine/gate/gate.h"
#include "engine/moderation.h"
#include "engine/pending.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/scatter.h"
#include "engine/tag_completion.h"
#include "engine/tracing.h"

/* IBV_WC_FLUSH, which is newer than the headers that we build with. */
#define WC_FLUSH 8

static const uint8_t wc_opcodes[WQE_OPS] = {
	[WQE_SEND] = IBV_WC_SEND,
	[WQE_SEND_IMM] = IBV_WC_SEND,
	[WQE_SEND_INV] = IBV_WC_SEND,
	[WQE_WRITE] = IBV_WC_RDMA_WRITE,
	[WQE_WRITE_IMM] = IBV_WC_RDMA_WRITE,
	[WQE_READ] = IBV_WC_RDMA_READ,
	[WQE_COMPARE_SWAP] = IBV_WC_COMP_SWAP,
	[WQE_FETCH_ADD] = IBV_WC_FETCH_ADD,
	[WQE_ATOMIC_WRITE] = IBV_WC_ATOMIC_WRITE,
	[WQE_FLUSH] = WC_FLUSH,
	[WQE_BIND] = IBV_WC_BIND_MW,
	[WQE_INVALIDATE] = IBV_WC_LOCAL_INV,
	[WQE_REGISTER] = IBV_WC_DRIVER1,
	[WQE_NOP] = IBV_WC_DRIVER2,
	[WQE_DUMP] = IBV_WC_DRIVER2,
	[WQE_COPY] = IBV_WC_DRIVER3,
	[WQE_LAYOUT] = IBV_WC_DRIVER1,
	[WQE_WAIT] = IBV_WC_DRIVER2,
	[WQE_TSO] = IBV_WC_TSO,
};

static COLD void overrun(struct qp *qp, const struct completion_sink *cq)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	explain("QP %#x: moves to ERR: its CQ of %u entries has overrun", qp_number(qp),
		sink_ops(cq)->capacity(cq));
	qp->raise(qp, IBV_EVENT_QP_FATAL);
	qp_enter_error(qp);
}

static inline void deliver(struct qp *qp, struct completion_sink *cq, const struct cqe *cqe)
{
	if (unlikely(!moderated_push(qp->engine, &qp->delays[cq == qp->send_cq], cq, cqe)))
		overrun(qp, cq);
}

static void push(struct qp *qp, struct completion_sink *cq, const struct cqe *cqe)
{
	if (unlikely(qp->gated))
		gate_complete(qp, cq, cqe, deliver);
	else
		deliver(qp, cq, cqe);
}

static COLD void push_rendezvous(struct qp *qp, const struct send_wqe *wqe,
				 enum ibv_wc_status status)
{
	struct cqe cqe;

	if (tags_end_request(qp, wqe, status, &cqe))
		push(qp, qp->recv_cq, &cqe);
}

static NOINLINE void push_send(struct qp *qp, const struct send_wqe *wqe, enum ibv_wc_status status)
{
	uint8_t opcode = wc_opcodes[wqe->op];

	if (unlikely(wqe->flags & WQE_RAW)) {
		if (qp_matches_tags(qp)) {
			push_rendezvous(qp, wqe, status);
			return;
		}
		opcode = IBV_WC_DRIVER2;
	}
	if (unlikely(status))
		count(qp->engine->counters,
		      status == IBV_WC_WR_FLUSH_ERR ? COUNT_REQ_CQE_FLUSH : COUNT_REQ_CQE_ERROR);

	bool imm = wqe->op == WQE_SEND_IMM || wqe->op == WQE_WRITE_IMM;
	struct cqe cqe = {
		.wc.wr_id = wqe->wr_id,
		.wc.status = status,
		.wc.opcode = opcode,
		.wc.byte_len = status ? 0 : wqe->length,
		.wc.qp_num = qp_number(qp),
		.wc.wc_flags = imm && !status ? IBV_WC_WITH_IMM : 0,
		.queue = qp->sq.number,
		.position = qp->sq.tail,
	};
	push(qp, qp->send_cq, &cqe);
}

void complete_send(struct qp *qp, enum ibv_wc_status status)
{
	trace_done(qp, status);

	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail++);

	invariant(!before(qp->sq.head, qp->sq.tail));
	if (unlikely(status) || wqe->flags & WQE_SIGNALLED)
		push_send(qp, wqe, status);
}

void complete_small_sends(struct qp *qp, uint32_t count)
{
	struct completion_sink *cq = qp->send_cq;

	while (count && !(qp_wqe(qp, qp->sq.tail)->flags & WQE_SIGNALLED)) {
		qp->sq.tail++;
		count--;
	}
	if (count && sink_ops(cq)->take_sends && !qp->gated)
		sink_ops(cq)->take_sends(cq, &qp->sq, count, qp_number(qp));
}

enum ibv_wc_status fill_recv(struct qp *qp, uint32_t offset, const void *from, uint32_t length,
			     enum copy_mode mode)
{
	const struct recv_wqe *wqe = qp->resp.recv;
	struct accessor by = recv_accessor(qp);

	if (unlikely(!recv_has_space(qp, offset, length))) {
		count(qp->engine->counters, COUNT_RESP_LOCAL_LENGTH);
		return refuse(
			IBV_WC_LOC_LEN_ERR,
			"QP %#x: a message of at least %u bytes does not fit the receive of %u bytes",
			qp_number(qp), offset + length, wqe->length);
	}

	struct sge_list list = { &by, "receive", wqe->sge, wqe->num_sge };
	return qp_scatter(qp, &list, offset, from, length, mode) ? IBV_WC_SUCCESS
								 : IBV_WC_LOC_PROT_ERR;
}

void complete_recv(struct qp *qp, struct cqe *cqe)
{
	cqe->wc.wr_id = qp->resp.recv->wr_id;
	cqe->wc.qp_num = qp_number(qp);
	cqe->queue = qp->rq.number;
	cqe->position = qp->srq ? qp->srq_position : ++qp->rq.tail;
	cqe->answers = qp->sq.tail;
	if (qp->srq && unlikely(!cqe->queue))
		cqe->queue = qp->kind == QP_DC_RESPONDER ? dc_target_of(qp)->rq.number
							 : qp->srq->completions.number;
	if (qp_matches_tags(qp))
		tags_describe(qp, cqe);
	trace_receive(qp, cqe);
	qp->resp.recv = NULL;
	qp_withdraw_promise(qp);
	push(qp, qp->recv_cq, cqe);
}

void fail_recv(struct qp *qp, enum ibv_wc_status status)
{
	struct cqe cqe = { .wc.status = status, .wc.opcode = IBV_WC_RECV };

	count(qp->engine->counters,
	      status == IBV_WC_WR_FLUSH_ERR ? COUNT_RESP_CQE_FLUSH : COUNT_RESP_CQE_ERROR);
	complete_recv(qp, &cqe);
}

void requester_stop(struct qp *qp)
{
	struct requester *req = &qp->req;

	list_remove(&req->sender.node);
	timer_stop(&req->timer);
	timer_stop(&req->pacer.timer);
	req->next = req->started = qp->sq.tail;
	requester_set_psn(req, req->sent_psn);
	req->error = 0;
	req->awaited = 0;
	req->rnr_waiting = false;
	req->draining = false;
	qp_close_fast_paths(qp);
	reliability_stopped(qp);
	if (qp->kind == QP_DC_INITIATOR)
		dc_disconnect(qp);
}

/* The QP has stopped, but its peer or the GPU may still be in a copy, so its completions wait. */
static COLD void flush_later(struct qp *qp)
{
	requester_stop(qp);
	pending_wait(qp);
}

static void flush_receives(struct qp *qp)
{
	bool aborted = qp->kind == QP_DC_RESPONDER && qp_receives(dc_target_of(qp));

	while (qp->resp.recv || (!qp->srq && take_recv(qp)))
		fail_recv(qp, aborted ? IBV_WC_REM_ABORT_ERR : IBV_WC_WR_FLUSH_ERR);
	if (qp->owes_last_wqe) {
		qp->owes_last_wqe = false;
		qp->raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
}

/* An XRC or DC responder may be reset at any time, so its one receive takes its place in the line.
 */
static bool waits_for_gpu(const struct qp *qp)
{
	return qp->gated && qp->kind != QP_XRC_RECV && qp->kind != QP_DC_RESPONDER &&
	       gate_has_copies(qp);
}

NOINLINE void qp_flush(struct qp *qp)
{
	invariant(qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE);
	if (!reference_revoke(qp, REVOKE_REQUESTS) || waits_for_gpu(qp)) {
		flush_later(qp);
		return;
	}
	if (qp->req.failure) {
		enum ibv_wc_status status = qp->req.failure;

		qp->req.failure = 0;
		complete_send(qp, status);
	}

	uint32_t receives = qp->state == IBV_QPS_ERR ? qp->rq.head - qp->rq.tail : 0;

	if (!qp->ended_by_program && (!wq_empty(&qp->sq) || receives))
		explain("QP %#x: flushes %u sends and %u receives with IBV_WC_WR_FLUSH_ERR: it is in %s",
			qp_number(qp), qp->sq.head - qp->sq.tail, receives,
			qp->state == IBV_QPS_ERR ? "ERR" : "SQE");
	while (!wq_empty(&qp->sq))
		complete_send(qp, IBV_WC_WR_FLUSH_ERR);
	requester_stop(qp);
	if (qp->state == IBV_QPS_ERR)
		flush_receives(qp);
}

void qp_enter_error(struct qp *qp)
{
	if (qp->gated && qp->state != IBV_QPS_ERR)
		gate_stop(qp);
	if (qp->state == IBV_QPS_ERR)
		return;
	qp_set_state(qp, IBV_QPS_ERR);
	for_each_dc_responder(responder, qp)
		qp_enter_error(responder);
	qp->owes_last_wqe = qp->srq;
	qp_flush(qp);
}

/* Returns false if the error is the whole DC initiator's, and not only that of a stream. */
static bool fail_stream(struct qp *qp, enum ibv_wc_status status)
{
	struct dc_initiator *dc = qp->initiator;
	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);

	if (!dc->streams || wqe->status || wqe_is_local(wqe))
		return false;
	dc->failed |= dc_stream_bit(dc, wq_dc_peer(&qp->sq, wqe)->stream);
	if ((uint32_t)__builtin_popcountll(dc->failed) >= dc->most_failed)
		return false;
	complete_send(qp, status);
	requester_stop(qp);
	qp->req.retries = qp->req.rnr_retries = 0;
	/* The requester may be the caller, which would overlook being woken. */
	timer_start(&qp->engine->timers, &qp->pending_timer, 0);
	return true;
}

void fail_send(struct qp *qp, enum ibv_wc_status status)
{
	if (qp->kind == QP_DC_INITIATOR && fail_stream(qp, status))
		return;
	qp->history.failure = (uint8_t)status;
	qp->history.failed = qp_oldest_request(qp);
	if (reference_revoke(qp, REVOKE_REQUESTS))
		complete_send(qp, status);
	else
		qp->req.failure = (uint8_t)status;
	if (qp_is_reliable(qp)) {
		qp_enter_error(qp);
	} else if (qp->state != IBV_QPS_ERR) {
		qp_set_state(qp, IBV_QPS_SQE);
		qp_flush(qp);
	}
}
