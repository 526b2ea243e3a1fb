/*
 * Chooses how to write bulk data for one peer. Between cores that share a cache, plain stores
 * are twice as fast as streaming ones; between cores that do not, a third as fast. Nothing tells a
 * guest which it has, and it changes, so both are timed.
 */
#pragma once

#include "base/copy.h"
#include "base/sys.h"

#define STORE_CHOICE_MIN_LENGTH 8192
#define STORE_TRIAL_PERIOD 512
#define STORE_TRIAL_LENGTH 6

struct store_choice {
	uint32_t cost[2]; /* nanoseconds per 64 KiB: plain, streaming */
	uint32_t copies;
	bool streaming;
	nanos began;
};

static inline enum copy_mode store_choice_begin(struct store_choice *choice)
{
	/* Streaming must win clearly, since it leaves the reader to fetch from memory. */
	bool better = choice->cost[1] && choice->cost[1] * 5 / 4 < choice->cost[0];
	bool trial = ++choice->copies % STORE_TRIAL_PERIOD - 64 < STORE_TRIAL_LENGTH;

	choice->streaming = better != trial;
	choice->began = sys_now();
	return choice->streaming ? COPY_STREAMING : COPY_PLAIN;
}

static inline void store_choice_end(struct store_choice *choice, uint32_t length)
{
	uint32_t *cost = &choice->cost[choice->streaming];
	uint32_t sample = (uint32_t)MIN((sys_now() - choice->began) * 65536 / length, MILLISECOND);

	/* A page fault or a preemption must not count for much. */
	*cost = !*cost || sample < *cost / 4 ? sample : (3 * *cost + MIN(sample, 2 * *cost)) / 4;
}
