/*
 * When the doorbell thread looks again. A program rings by a plain store, which wakes nobody, so
 * the thread must look by itself. This is a pure function of what it has seen, and of the time.
 *
 * - After work it spins, which is quickest if a core is free. If none is, the spin keeps the
 * program from running, and so sees no doorbell. The thread takes that as its sign, and spins less
 * often.
 * - Otherwise it naps, and never yields: a thread that wakes takes the core from one that spins,
 *   but one that has yielded waits for a whole time slice.
 * - A nap is a fixed share of the time for which nothing has happened. So it adds little to any
 *   pause of the program's, and an idle thread costs almost nothing.
 */
#pragma once
#include "base/base.h"

#define PACE_SPIN (40 * MICROSECOND)
#define PACE_SHORTEST_NAP (15 * MICROSECOND)
#define PACE_LONGEST_NAP (4 * MILLISECOND)
/* From a nap of this length on, the thread leaves incoming packets to the progress thread. */
#define PACE_DOZE (50 * MICROSECOND)

/* Zeroed at first. */
struct pace {
	nanos last_work;
	bool may_spin; /* there has been work since the last choice between a spin and a nap */
	bool spinning;
	uint8_t misses; /* spins in a row that have seen no doorbell */
	uint8_t skips;	/* spins that are left out because of those */
};

/* What one look at all queues has found. */
struct look {
	bool rung;	 /* the program has written a doorbell record */
	bool worked;	 /* a packet or a completion has come */
	uint32_t queues; /* how many there are */
};

/* Returns how long to nap, or 0 to look again at once. */
nanos pace_step(struct pace *pace, struct look look, nanos now);
