/* Runs lanes for a thread of ours that decides by itself when to give up its core. */
#include "device/attending.h"

#include "device/lanes.h"
#include "device/run.h"

/*
 * One look may be a long copy, or follow a nap. It counts as this many polls, so that the progress
 * thread does not take the lane for one that nobody polls, and compete for it.
 */
#define POLLS_PER_LOOK 32

static bool attend(struct lane *lane)
{
	store_relaxed(&lane->polls, load_relaxed(&lane->polls) + POLLS_PER_LOOK);
	store_relaxed(&lane->idle_polls, 1);
	if (!lock_try(&lane->lock, RANK_LANE))
		return false;

	bool worked = lane_run(lane, true), dormant = lane->dormant;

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
