/* Starts fresh timers, and fires those that are due. */
#include "base/timer.h"

/* Scans are spaced by their cost, or many timers that expire one by one would be quadratic. */
#define SCAN_GAP_PER_TIMER_NS 100

static void collect_expired(struct timers *timers, nanos now, struct list *expired)
{
	nanos earliest = NEVER;
	nanos gap = 0;

	list_for_each_safe(timer, &timers->running, struct timer, node) {
		if (timer->time <= now)
			list_move(expired, &timer->node);
		else
			earliest = MIN(earliest, timer->time);
		gap += SCAN_GAP_PER_TIMER_NS;
	}
	timers->next = MAX(earliest, now + gap);
}

static void start_fresh(struct timers *timers, nanos now)
{
	list_for_each_safe(timer, &timers->fresh, struct timer, node) {
		timer->time += now;
		timers->next = MIN(timers->next, timer->time);
		list_move(&timers->running, &timer->node);
	}
}

void timers_run(struct timers *timers, nanos now)
{
	if (now >= timers->next) {
		struct list expired = LIST_INIT(expired);

		collect_expired(timers, now, &expired);
		while (!list_empty(&expired)) {
			struct timer *timer = list_first(&expired, struct timer, node);

			timer_stop(timer);
			timer->fire(timer);
		}
	}
	start_fresh(timers, now);
}
