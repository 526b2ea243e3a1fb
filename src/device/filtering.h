/* --fault and --capture on a lane: taps in front of its links, and a record of what it receives. */
#pragma once
#include "device/lane.h"

/* Does nothing unless the settings ask for it. Returns 0 or an errno. */
int lane_filter(struct lane *lane);

/* At exit: sends what faults hold back, and waits a moment for a slow peer to make room. */
void lane_release_held(struct lane *lane);
