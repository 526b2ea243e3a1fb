/*
 * The gate: what makes a QP's work wait under --hostile, a hold rule or `urnic fault hold`. The
 * rest of the engine asks it only if qp.gated is set.
 */
#pragma once

#include "engine/state.h"

/* For a new QP, and for one that was reset. */
void gate_init(struct qp *qp);

/* Whether the requester may go on with this WQE. If not, it is woken when it may. */
bool gate_lets_request(struct qp *qp, const struct send_wqe *wqe);

/* The same for the responder's ACKs and responses. */
static inline bool gate_lets_replies(const struct qp *qp)
{
	const struct gate *gate = &qp->gate;

	return !gate->held && !timer_going(&gate->read_timer) && !timer_going(&gate->store_timer);
}

/* A READ has been accepted, with no reply ahead of it. */
void gate_note_read(struct qp *qp);

/* The QP stops: what has happened shows now, and what is held never happens. */
void gate_stop(struct qp *qp);

/* Shows all that has happened in the engine, as a verb that looks at the QPs expects. */
void gate_settle(struct engine *engine);
