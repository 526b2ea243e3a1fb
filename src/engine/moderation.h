/* CQ moderation. A CQ has no timer, so whoever's completion begins a period also ends it. */
#pragma once

#include "engine/state.h"

void moderation_begin(struct engine *engine, struct event_delay *delay, struct completion_sink *cq);

/* Raises the event that waits for this timer, if there is one. */
void moderation_end(struct event_delay *delay);

/* Hands a completion to its sink at once. Returns false if that has overrun. */
static inline bool moderated_push(struct engine *engine, struct event_delay *delay,
				  struct completion_sink *cq, const struct cqe *cqe)
{
	enum cq_outcome outcome = sink_ops(cq)->take(cq, cqe, engine->wakeups);

	if (unlikely(outcome == CQ_EVENT_DELAYED))
		moderation_begin(engine, delay, cq);
	return outcome != CQ_OVERRUN;
}

static inline void qp_end_moderation(struct qp *qp)
{
	for (size_t i = 0; i < ARRAY_SIZE(qp->delays); i++)
		moderation_end(&qp->delays[i]);
}
