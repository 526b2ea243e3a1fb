/* Times the events that a moderated CQ holds back. */
#include "engine/moderation.h"

void moderation_end(struct event_delay *delay)
{
	if (!delay->cq)
		return;
	timer_stop(&delay->timer);
	sink_ops(delay->cq)->end_delay(delay->cq, delay->engine->wakeups);
	delay->cq = NULL;
}

static void period_over(struct timer *timer)
{
	moderation_end(container_of(timer, struct event_delay, timer));
}

void moderation_begin(struct engine *engine, struct event_delay *delay, struct completion_sink *cq)
{
	if (delay->cq != cq) {
		moderation_end(delay);
		timer_init(&delay->timer, period_over);
	}
	delay->engine = engine;
	delay->cq = cq;
	timer_start(&engine->timers, &delay->timer, sink_ops(cq)->period(cq));
}
