/* Runs lanes for a thread of ours that decides by itself when to give up its core. */
#include "device/attending.h"

#include "device/lanes.h"
#include "device/run.h"

bool card_attend(lane_set lanes)
{
	bool worked = false;

	for_each_lane(lane, &card.table, lanes)
		worked |= lane_poll_without_yield(lane);
	return worked;
}
