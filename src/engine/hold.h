/*
 * `urnic fault hold` and `release`. A QP that is held touches no memory and says nothing, like a
 * card whose bus has stalled. It keeps what is posted and what arrives, and does that work later.
 */
#pragma once

#include "engine/state.h"

/* The owner has given the engine its packet_store. */
void hold_begin(struct qp *qp);

/* Also ends the hold of a rule. */
void hold_end(struct qp *qp);

static inline bool qp_is_held(const struct qp *qp)
{
	return qp->gate.held || timer_going(&qp->gate.rule_timer);
}
