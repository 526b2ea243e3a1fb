/* Lets teardowns and the copier take turns. */
#include "memory/gpu/teardown.h"

#include <time.h>

#include "base/lock.h"
#include "base/sys.h"

/* A call that takes longer may be waiting for a kernel, and that for a copy. */
#define PATIENCE_SECONDS 1
#define NAP (20 * MICROSECOND)

static struct lock lock; /* RANK_BUS */
static struct list teardowns = LIST_INIT(teardowns);

/* The copier is the only writer of these. With such locks, neither side starves the other. */
static pthread_rwlock_t turn = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static pthread_rwlock_t unpaused = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static uint64_t pauses; /* that have begun; atomic */
/* The copier's own. The second is the count of pauses when it last gave up waiting. */
static bool ignores_pause;
static uint64_t overdue;

void teardown_begin(struct teardown *teardown)
{
	pthread_rwlock_rdlock(&turn);
	teardown->began = sys_now();
	lock_take(&lock, RANK_BUS);
	list_append(&teardowns, &teardown->node);
	lock_release(&lock, RANK_BUS);
	pthread_rwlock_unlock(&turn);
}

void teardown_end(struct teardown *teardown)
{
	lock_take(&lock, RANK_BUS);
	list_remove(&teardown->node);
	lock_release(&lock, RANK_BUS);
}

/* When the oldest that covers them began, or NEVER. */
static nanos covered_since(uint64_t base, uint64_t start, uint64_t end)
{
	nanos since = NEVER;

	lock_take(&lock, RANK_BUS);
	list_for_each(teardown, &teardowns, struct teardown, node)
		if (teardown_covers(teardown, base, start, end))
			since = MIN(since, teardown->began);
	lock_release(&lock, RANK_BUS);
	return since;
}

bool teardown_await(uint64_t base, uint64_t start, uint64_t end)
{
	for (nanos since; (since = covered_since(base, start, end)) != NEVER; sys_sleep(NAP))
		if (sys_now() - since > PATIENCE_SECONDS * SECOND)
			return false;
	return true;
}

void teardown_pause_copies(void)
{
	atomic_add(&pauses, 1);
	pthread_rwlock_rdlock(&unpaused);
	/* The copier may be ignoring an earlier pause. */
	pthread_rwlock_rdlock(&turn);
	pthread_rwlock_unlock(&turn);
}

void teardown_resume_copies(void)
{
	pthread_rwlock_unlock(&unpaused);
}

/* Returns whether it has the lock. It waits only once for a pause that is too long. */
static bool await_end_of_pause(void)
{
	uint64_t count = load_acquire(&pauses);
	struct timespec limit;

	if (count == overdue)
		return false;
	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += PATIENCE_SECONDS;
	if (!pthread_rwlock_clockwrlock(&unpaused, CLOCK_MONOTONIC, &limit))
		return true;
	overdue = count;
	return false;
}

void teardown_begin_turn(void)
{
	ignores_pause = pthread_rwlock_trywrlock(&unpaused) && !await_end_of_pause();
	pthread_rwlock_wrlock(&turn);
}

void teardown_end_turn(void)
{
	pthread_rwlock_unlock(&turn);
	if (!ignores_pause)
		pthread_rwlock_unlock(&unpaused);
}
