/*
 * The locks of indirect keys that lie beneath another. Programs may nest keys in any order, even in
 * a circle. So only the thread that has RANK_NESTING holds several keys' locks.
 */
#pragma once

#include "memory/region.h"

/* As on a ConnectX. A DevX key over user memory is indirect only here, so one more level works. */
#define MAX_INDIRECTION 4

/* The keys beneath the outermost, on the way to one byte. Zeroed at first. */
struct nest {
	uint32_t depth;
	struct region *keys[MAX_INDIRECTION];
};

/* Locks a key. Returns false if it lies too deep, or within itself. */
static inline bool nest_enter(struct nest *nest, struct region *key)
{
	if (!rank_is_held(RANK_NESTING) || nest->depth == MAX_INDIRECTION ||
	    load_relaxed(&key->lock.holder) == own_thread_id)
		return false;
	if (!lock_grab(&key->lock))
		lock_wait(&key->lock);
	nest->keys[nest->depth++] = key;
	return true;
}

static inline void nest_leave_all(struct nest *nest)
{
	while (nest->depth)
		store_release(&nest->keys[--nest->depth]->lock.holder, 0);
}
