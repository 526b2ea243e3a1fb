/*
 * Chooses how to write bulk data for one peer. Between cores that share a cache, plain stores are
 * twice as fast as streaming ones; between cores that do not, a third as fast. libc's string move
 * beats both on some processors, and has half their speed on others. Nothing tells a guest which
 * it has, and it changes, so all three are timed.
 */
#pragma once

#include "base/copy.h"
#include "base/sys.h"

#define STORE_CHOICE_MIN_LENGTH 8192 /* bytes */
#define STORE_WAYS 3
/* Of every STORE_PERIOD copies, STORE_PROBES in a row try each way, from this one on. */
#define STORE_PERIOD 1024
#define STORE_PROBES 6
#define STORE_FIRST_PROBE 64

struct store_choice {
	uint32_t cost[STORE_WAYS]; /* nanoseconds per 64 KiB; 0 until it is tried */
	uint32_t copies;	   /* so far */
	uint32_t way;		   /* of the copy at hand */
	nanos began;		   /* when that copy did */
};

static inline enum copy_mode store_choice_begin(struct store_choice *choice)
{
	static const enum copy_mode modes[STORE_WAYS] = { COPY_PLAIN, COPY_WARM, COPY_STREAMING };
	const uint32_t *cost = choice->cost;
	uint32_t probe = (++choice->copies % STORE_PERIOD - STORE_FIRST_PROBE) / STORE_PROBES;
	uint32_t best = cost[1] && cost[1] < cost[0];

	/* Streaming must win clearly, since it leaves the reader to fetch from memory. */
	if (cost[2] && 2 * cost[2] < cost[best])
		best = 2;
	choice->way = probe < STORE_WAYS ? probe : best;
	choice->began = sys_now();
	return modes[choice->way];
}

static inline void store_choice_end(struct store_choice *choice, uint32_t length)
{
	uint32_t *cost = &choice->cost[choice->way];
	uint32_t sample = (uint32_t)MIN((sys_now() - choice->began) * 65536 / length, MILLISECOND);

	/* A page fault or a preemption must not count for much. */
	*cost = !*cost || sample < *cost / 4 ? sample : (3 * *cost + MIN(sample, 2 * *cost)) / 4;
}
