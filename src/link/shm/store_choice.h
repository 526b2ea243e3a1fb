/*
 * Chooses how to write bulk data for one peer. Between cores that share a cache, plain stores
 * are twice as fast as streaming ones; between cores that do not, a third as fast. Nothing tells a
 * guest which it has, and it changes, so both are timed.
 */
#pragma once

#include "base/copy.h"
#include "base/sys.h"

#define STORE_CHOICE_MIN_LENGTH 8192 /* bytes */
/* Of every STORE_PERIOD copies, STORE_PROBES in a row try the slower way, from this one on. */
#define STORE_PERIOD 512
#define STORE_PROBES 6
#define STORE_FIRST_PROBE 64

struct store_choice {
	uint32_t cost[2]; /* nanoseconds per 64 KiB: plain, streaming */
	uint32_t copies;  /* so far */
	bool streaming;	  /* the way of the copy at hand */
	nanos began;	  /* when that copy did */
};

static inline enum copy_mode store_choice_begin(struct store_choice *choice)
{
	/* Streaming must win clearly, since it leaves the reader to fetch from memory. */
	bool better = choice->cost[1] && choice->cost[1] * 2 < choice->cost[0];
	bool probe = ++choice->copies % STORE_PERIOD - STORE_FIRST_PROBE < STORE_PROBES;

	choice->streaming = better != probe;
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
