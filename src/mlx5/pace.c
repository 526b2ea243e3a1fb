/* Chooses between a spin and a nap, and the nap's length. */
#include "mlx5/pace.h"

#define MOST_MISSES 7
#define IDLE_TIME_PER_NAP 16
/* A hundred times what a look at one record takes, if that is not in the cache. */
#define NAP_PER_QUEUE (5 * MICROSECOND)

nanos pace_step(struct pace *pace, struct look look, nanos now)
{
	if (look.rung && pace->spinning) {
		pace->misses = 0;
		pace->spinning = false;
	}
	if (look.rung || look.worked) {
		pace->last_work = now;
		pace->may_spin = !pace->spinning;
		return 0;
	}
	if (pace->may_spin) {
		pace->may_spin = false;
		pace->spinning = !pace->skips;
		pace->skips -= !pace->spinning;
	}

	nanos idle = now - pace->last_work;

	if (pace->spinning && idle < PACE_SPIN)
		return 0;
	if (pace->spinning) {
		pace->spinning = false;
		pace->skips = (uint8_t)((1U << pace->misses) - 1);
		pace->misses += pace->misses < MOST_MISSES;
	}
	return CLAMP(idle / IDLE_TIME_PER_NAP, PACE_SHORTEST_NAP,
		     PACE_LONGEST_NAP + look.queues * NAP_PER_QUEUE);
}
