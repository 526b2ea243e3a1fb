/* Times the events that a moderated CQ holds back. */
#include "engine/moderation.h"

static void end_delay(struct event_delay *delay)
{
	if (!delay->cq)
		return;
	timer_stop(&delay->timer);
	cq_end_delay(delay->cq, delay->engine->wakeups);
	delay->cq = NULL;
}

static void period_over(struct timer *timer)
{
	end_delay(container_of(timer, struct event_delay, timer));
}

void moderation_begin(struct qp *qp, struct cq *cq)
{
	struct event_delay *delay = &qp->delays[cq == qp->send_cq];

	if (delay->cq != cq) {
		end_delay(delay);
		timer_init(&delay->timer, period_over);
	}
	delay->engine = qp->engine;
	delay->cq = cq;
	timer_start(&qp->engine->timers, &delay->timer,
		    load_relaxed(&cq->moderation.period) * MICROSECOND);
}

void moderation_end(struct qp *qp)
{
	for (size_t i = 0; i < ARRAY_SIZE(qp->delays); i++)
		end_delay(&qp->delays[i]);
}
