/* Lets teardowns and the copier take turns. */
#include "memory/gpu/teardown.h"

#include <time.h>

#include "base/lock.h"

/* In seconds. A call that takes longer may be waiting for a kernel, and that for a copy. */
#define LONGEST_PAUSE 1

static struct lock lock; /* RANK_BUS */
static struct list teardowns = LIST_INIT(teardowns);

/* The copier is the only writer of these. With such locks, neither side starves the other. */
static pthread_rwlock_t turn = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_rwlock_t unpaused = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static bool ignores_pause; /* the copier's own */

void teardown_begin(struct teardown *teardown)
{
	lock_take(&lock, RANK_BUS);
	list_append(&teardowns, &teardown->node);
	lock_release(&lock, RANK_BUS);
	pthread_rwlock_rdlock(&turn);
	pthread_rwlock_unlock(&turn);
}

void teardown_end(struct teardown *teardown)
{
	lock_take(&lock, RANK_BUS);
	list_remove(&teardown->node);
	lock_release(&lock, RANK_BUS);
}

bool teardown_takes(uint64_t base, uint64_t start, uint64_t end)
{
	bool found = false;

	lock_take(&lock, RANK_BUS);
	list_for_each(teardown, &teardowns, struct teardown, node)
		found |= teardown_covers(teardown, base, start, end);
	lock_release(&lock, RANK_BUS);
	return found;
}

void teardown_pause_copies(void)
{
	pthread_rwlock_rdlock(&unpaused);
}

void teardown_resume_copies(void)
{
	pthread_rwlock_unlock(&unpaused);
}

static bool await_end_of_pause(void)
{
	struct timespec limit;

	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += LONGEST_PAUSE;
	return !pthread_rwlock_clockwrlock(&unpaused, CLOCK_MONOTONIC, &limit);
}

void teardown_begin_turn(void)
{
	ignores_pause =
		pthread_rwlock_trywrlock(&unpaused) && (ignores_pause || !await_end_of_pause());
	pthread_rwlock_wrlock(&turn);
}

void teardown_end_turn(void)
{
	pthread_rwlock_unlock(&turn);
	if (!ignores_pause)
		pthread_rwlock_unlock(&unpaused);
}
