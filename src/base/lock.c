#include "base/lock.h"

#include "base/sys.h"

#define SPINS 2000

NOINLINE void lock_wait(struct lock *lock)
{
	nanos nap = MICROSECOND;

	for (;;) {
		/* Pollers stand back only while we spin: a napping waiter must not stall them. */
		atomic_add(&lock->waiters, 1);
		bool taken = false;
		for (int spin = 0; spin < SPINS && !taken; spin++) {
			taken = !load_relaxed(&lock->held) && lock_grab(lock);
			cpu_relax();
		}
		atomic_add(&lock->waiters, -1);
		if (taken)
			return;

		/* The holder may be the thread that we preempted. */
		sys_sleep(nap);
		nap = MIN(2 * nap, MILLISECOND);
	}
}
