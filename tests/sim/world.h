/* What the whole simulation shares: the dice, the clock, the totals, and the way to fail. */
#pragma once

#include "base/counters.h"

struct world {
	uint64_t seed, random;
	nanos now;
	bool tracing;
};

/* Over all seeds. */
struct totals {
	uint64_t connections, requests, atomics, refused, flushed, exhausted;
	uint64_t xrc_requests, tagged_messages, dc_requests, dc_recalls, dc_abandoned, layouts;
	uint64_t packets, lost, corrupted, repeated, delayed;
	uint64_t seeds_in_memory, hostile_seeds, ring_packets, small_packets, wakes, stops, shares,
		late_shares;
	uint64_t rings, late_acks;
	uint64_t far_copies, failed_copies, pending, departures, imported, deaths;
	uint64_t holds, held_by_rule, kept, not_kept;
	uint64_t filtered_seeds, ports_down, filtered_packets, frames, removed_srqs, stale_handles;
	uint64_t marks, pauses, discards;
	struct counters counters;
};

extern struct world world;
extern struct totals totals;

/*
 * Compilers differ on the order in which they evaluate arguments and initialisers. So that a seed
 * means the same to all, no call or initialiser throws the dice twice.
 */
static inline uint64_t random_bits(void)
{
	return next_random(&world.random);
}

/* Both ends are included. */
static inline uint32_t between(uint32_t low, uint32_t high)
{
	return low + (uint32_t)(random_bits() % (high - low + 1ULL));
}

static inline bool one_in(uint32_t cases)
{
	return cases && random_bits() % cases == 0;
}

#define ANY_OF(array) ((array)[between(0, ARRAY_SIZE(array) - 1)])

/* From `low`, which is not 0, to `high`, with each order of magnitude as likely as the next. */
uint64_t any_scale(uint64_t low, uint64_t high);
void random_bytes(uint8_t *to, size_t length);

void trace_line(const char *format, ...) PRINTF(1);
#define trace(...) (world.tracing ? trace_line(__VA_ARGS__) : (void)0)

_Noreturn void fail(const char *format, ...) PRINTF(1);
#define require(condition, ...) (likely(condition) ? (void)0 : fail(__VA_ARGS__))

/* `program` is for the command that reproduces a failure, even one that is a crash. */
void world_init(const char *program);
void world_begin(uint64_t seed);
