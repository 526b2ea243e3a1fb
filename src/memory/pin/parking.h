/* Taking pages from the program's addresses to ours. Both locks of memory/pin/extents.h are held.
 */
#pragma once

#include "memory/pin/extents.h"

/* What is about to happen to the pages. */
enum fate {
	FATE_UNMAPPED,	/* they leave the address space */
	FATE_DISCARDED, /* private ones are dropped, and shared ones come back at the next touch */
	FATE_DISCARDED_UNLESS_LOCKED, /* the same, but the call fails on those of mlock() */
	FATE_REMOVED,	/* they are cut out of their file, so only a copy can be kept */
	FATE_PROTECTED, /* shared ones get a second address, and private ones stay */
};

/*
 * Moves the pinned pages in this range of whole pages, and their extents. The program's mappings
 * stay. Those that cannot be moved are lost. `receipt` gets an extent for each range that was
 * moved.
 */
void park(uintptr_t start, uintptr_t end, enum fate fate, struct pin *receipt);

/* Gives the program back all that is on the receipt, and empties that. */
void unpark(struct pin *receipt);

/* Lets the pages on the receipt stay where they are for good, and empties that. */
void stay_parked(struct pin *receipt);
