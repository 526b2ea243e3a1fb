/*
 * --hostile: an engine's completions wait in one line, and then reach their CQs in a burst. They
 * keep their order, and stay behind the bytes that they announce.
 */
#include "engine/gate/late_completions.h"

#include "engine/gate/hostile.h"
#include "engine/gate/late_stores.h"

/* How long a completion lets its bytes be late, before its own delay begins. */
#define STORES_DELAY (500 * MICROSECOND)

static void late_completions_release(struct hostile_engine *hostile)
{
	timer_stop(&hostile->completion_timer);
	while (hostile->completion_count) {
		/* A copy, since an overrun makes the push come back here. */
		struct late_completion late =
			hostile->completions[hostile->first_completion++ % MAX_LATE_COMPLETIONS];

		hostile->completion_count--;
		late_stores_land(late.qp);
		late.deliver(late.qp, late.sink, &late.cqe);
	}
}

/* A program can take its data for a completion only if some time lies between the two. */
static void late_completions_due(struct timer *timer)
{
	struct hostile_engine *hostile =
		container_of(timer, struct hostile_engine, completion_timer);
	struct qp *qp = hostile->completions[hostile->first_completion % MAX_LATE_COMPLETIONS].qp;
	nanos delay = hostile->owed_delay;

	hostile->owed_delay = 0;
	if (delay) {
		late_stores_land(qp);
		timer_start(&qp->engine->timers, timer, delay);
	} else {
		late_completions_release(hostile);
	}
}

void gates_take_liberties(struct engine *engine, struct hostile_engine *hostile,
			  struct hostile_card *card)
{
	hostile->card = card;
	timer_init(&hostile->completion_timer, late_completions_due);
	list_init(&hostile->stores);
	list_init(&hostile->spare_stores);
	engine->gates->hostile = hostile;
}

void gates_settle(struct engine *engine)
{
	struct hostile_engine *hostile = engine->gates ? engine->gates->hostile : NULL;

	if (!hostile)
		return;
	while (!list_empty(&hostile->stores))
		late_stores_land(list_first(&hostile->stores, struct late_store, node)->qp);
	late_completions_release(hostile);
}

/* If it returns false, no completion is ahead of this one. */
static bool must_wait(struct qp *qp, const struct cqe *cqe)
{
	struct hostile_engine *hostile = hostile_of(qp);

	/* The events that follow an error must not pass it. */
	if (cqe->wc.status || hostile->completion_count == MAX_LATE_COMPLETIONS) {
		late_completions_release(hostile);
		late_stores_land(qp);
		return false;
	}
	if (!hostile->completion_count) {
		nanos delay = hostile_delay(qp, LIBERTY_LATE_COMPLETION);

		if (!delay && !late_stores_wait(qp))
			return false;
		hostile->owed_delay = late_stores_wait(qp) ? delay : 0;
		timer_start(&qp->engine->timers, &hostile->completion_timer,
			    late_stores_wait(qp) ? STORES_DELAY : delay);
	}
	return true;
}

void late_completions_add(struct qp *qp, struct completion_sink *sink, const struct cqe *cqe,
			  completion_delivery *deliver)
{
	struct hostile_engine *hostile = hostile_of(qp);

	if (!hostile || !must_wait(qp, cqe)) {
		deliver(qp, sink, cqe);
		return;
	}
	hostile->completions[(hostile->first_completion + hostile->completion_count++) %
			     MAX_LATE_COMPLETIONS] =
		(struct late_completion){ .qp = qp, .sink = sink, .cqe = *cqe, .deliver = deliver };
}
