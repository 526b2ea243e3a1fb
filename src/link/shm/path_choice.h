/*
 * Chooses whether one peer's long messages come by reference or through the ring. The kernel's one
 * copy is twice as fast as the ring's two on some processors, and little over half as fast on
 * others. So the receiver now and then times both, together with what the programs do to the data.
 */
#pragma once

#include "base/base.h"

/* In bytes. The first trial waits until the buffers' page faults are likely to be over. */
#define PATH_LAP (16 << 20)
#define PATH_FIRST_REST (64 << 20)
#define PATH_REST (4LL << 30)
/* A trial has so many laps by reference, and then as many through the ring. */
#define PATH_LAPS 3

/* Zeroed, it chooses references. */
struct path_choice {
	bool ring;	   /* the choice */
	uint8_t laps;	   /* that count, in this trial */
	uint32_t bytes;	   /* of this lap */
	uint32_t referred; /* those of them that came by reference */
	int64_t received;  /* bytes; a trial runs while it is past PATH_FIRST_REST */
	nanos began;	   /* when this lap did; 0 before a trial's first */
	nanos best[2];	   /* for PATH_LAP bytes: by reference, and through the ring */
};

/* Counts a payload. Returns whether path_choice_lap() is due. */
static inline bool path_choice_count(struct path_choice *choice, uint32_t length, bool by_reference)
{
	choice->received += length;
	if (choice->received < PATH_FIRST_REST)
		return false;
	choice->bytes += length;
	choice->referred += by_reference ? length : 0;
	return choice->bytes >= PATH_LAP || !choice->began;
}

/* Ends a lap, and may change `ring`. */
void path_choice_lap(struct path_choice *choice, nanos now);
