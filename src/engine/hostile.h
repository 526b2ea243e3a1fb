/* The dice of --hostile: whether a liberty is taken this time, and for how long. */
#pragma once

#include "engine/state.h"

/* `hostile` is zeroed, and stays the caller's. This comes before the engine has a QP. */
void hostile_init(struct engine *engine, struct hostile_engine *hostile, struct hostile_card *card);

static inline bool hostile_takes(const struct qp *qp, enum liberty liberty)
{
	return qp->engine->hostile && takes_liberty(&qp->engine->hostile->card->hostility, liberty);
}

/* Random bits, which follow from the seed, the QP, and how often the liberty has come up. */
uint64_t hostile_throw(struct qp *qp, enum liberty liberty);

/* A short program has few chances to meet a race, so each QP's first throws are the worst. */
bool hostile_is_fresh(const struct qp *qp, enum liberty liberty);

/* How long to put something off, or 0 for not at all. */
nanos hostile_delay(struct qp *qp, enum liberty liberty);

/* Whether the process's allowance has room for this delay, which then counts against it. */
bool hostile_affords(struct qp *qp, nanos delay);
