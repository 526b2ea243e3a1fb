/*
 * A teardown is a call of the program's that frees GPU memory or ends a context. The copier checks
 * the memory and then copies, and a teardown in between would let the copy reach the next
 * allocation, or a stream that is gone. So teardowns are announced here before the driver sees
 * them.
 */
#pragma once

#include "base/list.h"

/* It lies on the stack of the thread that makes the call. RANK_BUS covers `node`. */
struct teardown {
	struct list node;
	/* With no length, it is the whole allocation that begins at `start`. */
	uint64_t start, length;
	nanos began;
};

/* Returns once no copy is under way. */
void teardown_begin(struct teardown *teardown);
void teardown_end(struct teardown *teardown);

/* For the bytes from `start` to `end`, in the allocation that begins at `base`. */
static inline bool teardown_covers(const struct teardown *teardown, uint64_t base, uint64_t start,
				   uint64_t end)
{
	if (!teardown->length)
		return teardown->start == base;
	return teardown->start < end && start < teardown->start + teardown->length;
}

/*
 * For the copier. Waits until none covers them, since the driver may yet refuse the call. Returns
 * false if one takes so long that it must be waiting for kernels, and so will succeed.
 */
bool teardown_await(uint64_t base, uint64_t start, uint64_t end);

/* A context takes its stream along, and perhaps the staging area's pin. So all copies pause. */
void teardown_pause_copies(void);
void teardown_resume_copies(void);

/* The copier checks, copies and waits for its copies only between these two. */
void teardown_begin_turn(void);
void teardown_end_turn(void);
