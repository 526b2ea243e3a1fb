/*
 * Timers without a clock. One that is started counts from the next timers_run(), so the hot path
 * never needs the time, and a stale time can never make a timer early.
 */
#pragma once

#include "base/list.h"

struct timer {
	struct list node;		   /* in `fresh` or `running`, while it is going */
	nanos time;			   /* a delay while fresh, then a deadline */
	void (*fire)(struct timer *timer); /* called once it has stopped; may start it again */
};

struct timers {
	struct list fresh;   /* started since the last timers_run() */
	struct list running; /* with deadlines, in no order */
	nanos next;	     /* no running timer is looked at before this */
};

static inline void timers_init(struct timers *timers)
{
	list_init(&timers->fresh);
	list_init(&timers->running);
	timers->next = NEVER;
}

static inline void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
	list_init(&timer->node);
	timer->fire = fire;
}

/* Restarts a timer that is already going. */
static inline void timer_start(struct timers *timers, struct timer *timer, nanos delay)
{
	timer->time = delay;
	list_move(&timers->fresh, &timer->node);
}

/* For an owner that knows the time. If that is stale, the timer is early. */
static inline void timer_start_at(struct timers *timers, struct timer *timer, nanos deadline)
{
	timer->time = deadline;
	timers->next = MIN(timers->next, deadline);
	list_move(&timers->running, &timer->node);
}

static inline void timer_stop(struct timer *timer)
{
	list_remove(&timer->node);
}

static inline bool timer_going(const struct timer *timer)
{
	return list_linked(&timer->node);
}

static inline bool timers_due(const struct timers *timers, nanos now)
{
	return now >= timers->next || !list_empty(&timers->fresh);
}

/* Fires those that are due, and gives the fresh ones their deadlines. */
void timers_run(struct timers *timers, nanos now);
