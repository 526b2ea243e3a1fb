/* A QP's line of steps: what it has begun in far memory, and what waits behind that. */
#pragma once

#include "engine/gate/state.h"

/* For a QP that is new, or was reset. */
void far_init(struct qp *qp);

/* Has the QP looked at whenever the bus moves. Call it before giving the bus what it waits for. */
void far_watch(struct qp *qp);

static inline bool far_has_steps(const struct qp *qp)
{
	return !list_empty(&qp->gate->far.steps);
}

/* NULL if the line is empty. */
static inline struct far_step *far_last_step(const struct qp *qp)
{
	return far_has_steps(qp) ? container_of(qp->gate->far.steps.prev, struct far_step, node)
				 : NULL;
}

static inline bool far_is_crowded(const struct qp *qp)
{
	return far_of(qp)->steps_taken >= FAR_STEPS_ENOUGH;
}

/* Returns NULL if the engine has none left. */
struct far_step *far_add_step(struct qp *qp, enum far_step_kind kind, uint32_t number);
void far_remove_step(struct qp *qp, struct far_step *step);

/* Ends the steps that have landed, from the oldest on. Returns whether there was any. */
bool far_end_steps(struct qp *qp);
