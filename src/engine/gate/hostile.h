/* The dice of --hostile: whether a liberty is taken this time, and for how long. */
#pragma once

#include "engine/gate/state.h"

static inline bool hostile_takes(const struct qp *qp, enum liberty liberty)
{
	return hostile_of(qp) && takes_liberty(&hostile_of(qp)->card->hostility, liberty);
}

/* Random bits, which follow from the seed, the QP, and how often the liberty has come up. */
uint64_t hostile_throw(struct qp *qp, enum liberty liberty);

/* A short program has few chances to meet a race, so each QP's first throws are the worst. */
bool hostile_is_fresh(const struct qp *qp, enum liberty liberty);

/* How long to put something off, or 0 for not at all. */
nanos hostile_delay(struct qp *qp, enum liberty liberty);

/* Whether the process's allowance has room for this delay, which then counts against it. */
bool hostile_affords(struct qp *qp, nanos delay);
