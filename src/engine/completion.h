/* Ending work requests: completions, and the flushes that follow an error. */
#pragma once

#include <errno.h>

#include "engine/state.h"

/* Puts a completion in its CQ at once. If that has overrun, the QP fails. */
void completion_push(struct qp *qp, struct cq *cq, const struct cqe *cqe, bool solicited);

/* Completes the oldest send. */
void complete_send(struct qp *qp, enum ibv_wc_status status);

/*
 * Makes the oldest receive resp.recv, the one to fill, if it has room for `length` bytes. Returns
 * 0, ENOENT if none is posted, or EMSGSIZE.
 */
static inline int take_recv_for(struct qp *qp, uint32_t length)
{
	struct recv_wqe *wqe = qp->srq_copy;

	if (qp->srq) {
		int err = srq_take(qp->srq, wqe, length, &qp->srq_position, qp->engine->wakeups);

		if (err)
			return err;
	} else {
		if (wq_empty(&qp->rq))
			return ENOENT;
		wqe = wq_at(&qp->rq, qp->rq.tail);
		if (wqe->length < length)
			return EMSGSIZE;
	}
	qp->resp.recv = wqe;
	return 0;
}

/* Makes sure of a receive to fill, however short. Returns false if none is posted. */
static inline bool take_recv(struct qp *qp)
{
	return qp->resp.recv || !take_recv_for(qp, 0);
}

/* Whether `length` bytes at `offset` lie within resp.recv. */
static inline bool recv_has_space(const struct qp *qp, uint32_t offset, uint32_t length)
{
	return (uint64_t)offset + length <= MIN(qp->resp.recv->length, MAX_MESSAGE);
}

/* Who writes to resp.recv: a shared queue's entries are of that queue's PD. */
static inline struct accessor recv_accessor(const struct qp *qp)
{
	return (struct accessor){ qp->who.table, qp->srq ? qp->srq->pd : qp->who.pd, qp->who.qpn };
}

/* Copies into resp.recv. Returns the status for its completion. */
enum ibv_wc_status fill_recv(struct qp *qp, uint32_t offset, const void *from, uint32_t length,
			     enum copy_mode mode);

/* Completes resp.recv. The caller sets what depends on the message. */
void complete_recv(struct qp *qp, struct cqe *cqe, bool solicited);
void fail_recv(struct qp *qp, enum ibv_wc_status status);

/* Completes the oldest send with an error, and moves to ERR, or an unreliable QP to SQE. */
void fail_send(struct qp *qp, enum ibv_wc_status status);

/* Moves to ERR, and flushes both queues. Does nothing in ERR. */
void qp_enter_error(struct qp *qp);

/* Flushes whatever the state says must be flushed. */
void qp_flush(struct qp *qp);

/* Forgets all that is in flight. */
void requester_stop(struct qp *qp);
