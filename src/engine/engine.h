/*
 * The engine: executes the WQEs and the packets of one lane's QPs. It makes no system call and
 * reads no clock. Its owner hands it what the links receive, and it answers in engine_transmit().
 */
#pragma once

#include "engine/state.h"

/* `engine` is zeroed. The owner then sets its port and its links. */
void engine_init(struct engine *engine, uint32_t lane_id, struct counters *counters);

/* Has this kind of route take `link` from now on, also for the QPs that are connected already. */
void engine_set_link(struct engine *engine, enum link_kind kind, struct link *link);

/* These three are the engine's side of struct link_sink, which says what they mean. */
bool engine_receive(struct engine *engine, const struct packet *packet);
void engine_delivered(struct engine *engine, uint32_t qpn, uint8_t epoch, uint32_t psn,
		      uint32_t length);
void engine_resume(struct list *waiters);

/* For `urnic fault hold` and `release`: see engine/gate/gate.h. The second ends a rule's hold too.
 */
void engine_hold(struct qp *qp);
void engine_release(struct qp *qp);

/*
 * Notes a post to `qp`, and guesses the QP of the next one: the same that came after it last time.
 * Returns NULL if there is no such QP, or the program stays with one.
 */
static inline const struct qp *engine_next_poster(const struct qp *qp)
{
	struct engine *engine = qp->engine;
	uint16_t index = (uint16_t)qpn_index(qp_number(qp));

	if (likely(engine->last_poster == index))
		return NULL;
	engine->successors[engine->last_poster] = index;
	engine->last_poster = index;
	return engine->qps[engine->successors[index]];
}

/* The program has posted to the send queue. */
void engine_doorbell(struct qp *qp);

/* Gives each QP with something to send one turn. */
void engine_transmit(struct engine *engine);

static inline bool engine_has_work(const struct engine *engine)
{
	return !list_empty(&engine->ready);
}

/* Moves a connected QP from a link that reports deliveries to one that needs ACKs. */
void engine_move_to_acks(struct qp *qp, enum link_kind kind);
