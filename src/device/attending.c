/* Runs lanes for a thread of ours that decides by itself when to give up its core. */
#include "device/attending.h"

#include "device/lanes.h"
#include "device/run.h"

/*
 * One look may be a long copy, in which the thread loses its core. So it counts as a yield, and the
 * progress thread does not take the lane for one that nobody polls, and compete for it.
 */
static bool attend(struct lane *lane)
{
	store_relaxed(&lane->idle_polls, 1);
	if (!lock_try(&lane->lock, RANK_LANE))
		return false;
	store_relaxed(&lane->yields, load_relaxed(&lane->yields) | 1);

	bool worked = lane_run(lane, true), dormant = lane->dormant;

	store_relaxed(&lane->yields, (load_relaxed(&lane->yields) | 1) + 1);
	lane_unlock(lane);
	/* The work may have started timers, which the progress thread must know of. */
	if (worked && dormant)
		lane_take_over(lane);
	return worked;
}

bool card_attend(lane_set lanes)
{
	bool worked = false;

	for_each_lane(lane, &card.table, lanes)
		worked |= attend(lane);
	return worked;
}
