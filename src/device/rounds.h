/* The progress thread's work on the lanes, one step at a time. No step waits. */
#pragma once

#include "device/lane_state.h"

/*
 * Does the part of the policy's step at hand that concerns the lanes, and returns the next action.
 * The caller does that action's waiting before it calls again.
 */
struct thread_action rounds_step(struct thread_policy *policy, const struct lane_table *table);

/* One of the lane's sockets has woken the thread. */
void rounds_note_readable(struct lane *lane);
