/* Taking the receive that a message is to fill. */
#pragma once

#include <errno.h>

#include "engine/state.h"

/*
 * Makes the oldest receive resp.recv, the one to fill, if it has room for `length` bytes. Returns
 * 0, ENOENT if none is posted, or EMSGSIZE.
 */
static inline int take_recv_for(struct qp *qp, uint32_t length)
{
	const struct recv_wqe *wqe = qp->srq_copy;

	if (qp->srq) {
		int err = srq_take(qp->srq, qp->srq_copy, length, &qp->srq_position,
				   qp->engine->wakeups);

		if (err)
			return err;
	} else {
		if (unlikely(wq_empty(&qp->rq))) {
			if (qp->rq.is_fed)
				load_relaxed (&queue_table.feed)(&qp->rq);
			if (wq_empty(&qp->rq))
				return ENOENT;
		}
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
