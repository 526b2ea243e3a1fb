/*
 * The engine: executes the WQEs and the packets of one lane's QPs. It makes no system call and
 * reads no clock. Links feed it through engine.sink, and it answers in engine_transmit().
 */
#pragma once

#include "engine/state.h"

/* `engine` is zeroed. The owner then sets its links. */
void engine_init(struct engine *engine, uint32_t lane_id, struct counters *counters);

/* The program has posted to the send queue. */
void engine_doorbell(struct qp *qp);

/* Gives each QP with something to send one turn. */
void engine_transmit(struct engine *engine);

static inline bool engine_has_work(const struct engine *engine)
{
	return !list_empty(&engine->ready);
}
