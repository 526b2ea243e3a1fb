/*
 * The hot path's lock. Releasing is a plain store: an atomic instruction there would stall until
 * the message just written had left this core. So nobody wakes a waiter; it spins, then naps.
 */
#pragma once

#include "base/base.h"

struct lock {
	uint32_t held;
	uint32_t waiters; /* lets a polling loop stand back, see lock_try() */
};

void lock_wait(struct lock *lock);

static inline bool lock_grab(struct lock *lock)
{
	return !__atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE);
}

/* Also fails while others wait, so that a polling loop cannot starve them. */
static inline bool lock_try(struct lock *lock)
{
	return !(load_relaxed(&lock->held) | load_relaxed(&lock->waiters)) && lock_grab(lock);
}

static inline void lock_take(struct lock *lock)
{
	if (unlikely(!lock_grab(lock)))
		lock_wait(lock);
}

static inline void lock_release(struct lock *lock)
{
	store_release(&lock->held, 0);
}
