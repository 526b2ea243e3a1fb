/* Ending work requests: completions, and the flushes that follow an error. */
#pragma once

#include "engine/state.h"

/* Completes the oldest send. */
void complete_send(struct qp *qp, enum ibv_wc_status status);

/* Makes resp.recv the receive to fill. Returns false if none is posted. */
static inline bool take_recv(struct qp *qp)
{
	if (qp->resp.recv)
		return true;
	if (qp->srq)
		qp->resp.recv = srq_take(qp->srq, qp->srq_copy) ? qp->srq_copy : NULL;
	else if (!wq_empty(&qp->rq))
		qp->resp.recv = wq_at(&qp->rq, qp->rq.tail);
	return qp->resp.recv;
}

/* Copies into resp.recv. Returns the status for its completion. */
enum ibv_wc_status fill_recv(struct qp *qp, uint32_t offset, const void *from, uint32_t length,
			     enum copy_mode mode);

/* Completes resp.recv. The caller sets what depends on the message. */
void complete_recv(struct qp *qp, struct cqe *cqe, bool solicited);
void fail_recv(struct qp *qp, enum ibv_wc_status status);

/* Completes the oldest send with an error, and moves to ERR, or an unreliable QP to SQE. */
void fail_send(struct qp *qp, enum ibv_wc_status status);

void qp_enter_error(struct qp *qp);

/* Flushes whatever the state says must be flushed. */
void qp_flush(struct qp *qp);

/* Forgets all that is in flight. */
void requester_stop(struct qp *qp);
