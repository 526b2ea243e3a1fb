/* The locks' slow paths, the check of their order, and what ThreadSanitizer is told of them. */
#include "base/lock.h"

#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/tsan.h"

#define SPINS 2000

THREAD_LOCAL uint32_t ranks_held, own_thread_id;
static THREAD_LOCAL bool freezing;
bool locks_observed;

/* ThreadSanitizer no longer sees the mutexes of a thread that was cancelled in sem_wait(), unless
 * it is told. */
#if defined(__SANITIZE_THREAD__)
#define BUILT_WITH_TSAN true
#else
#define BUILT_WITH_TSAN false
#endif

static void forget_thread_id(void)
{
	own_thread_id = 0;
}

static __attribute__((constructor)) void prepare_locks(void)
{
	locks_observed = asserting || program_has_tsan();
	pthread_atfork(NULL, NULL, forget_thread_id);
}

uint32_t learn_thread_id(void)
{
	return own_thread_id = (uint32_t)syscall(SYS_gettid);
}

void observe_taking(enum lock_rank rank)
{
	if (!asserting || !(ranks_held >> (rank + freezing)))
		return;
	log_line("a lock of rank %d is taken while the ranks %#x are held", rank, ranks_held);
	abort();
}

/*
 * ThreadSanitizer sees neither our locks nor the packets that order a copy, but it does see
 * memcpy(). So it is told of the locks, and to overlook what happens under them, as it overlooks a
 * card's DMA.
 */
void observe_taken(const void *lock)
{
	if (!program_has_tsan())
		return;
	tsan_acquire(lock);
	tsan_ignore_begin(__FILE__, __LINE__);
}

void observe_release(const void *lock)
{
	if (!program_has_tsan())
		return;
	tsan_ignore_end(__FILE__, __LINE__);
	tsan_release(lock);
}

void observe_own_thread(bool begins)
{
	if (program_has_tsan())
		(begins ? tsan_ignore_begin : tsan_ignore_end)(__FILE__, __LINE__);
}

void observe_batch(const struct lock *lock, bool taken)
{
	if (taken)
		observe_taking(RANK_LIFE);
	if (program_has_tsan())
		(taken ? tsan_acquire : tsan_release)(lock);
}

void locks_begin_freeze(void)
{
	freezing = true;
}

void locks_end_freeze(void)
{
	freezing = false;
}

/* This thread is the holder only in a signal handler, where it would wait for itself. */
static bool take_if_abandoned(struct lock *lock)
{
	uint32_t holder = load_relaxed(&lock->holder);
	int saved_errno = errno;
	bool abandoned = holder == own_thread_id ||
			 (holder && syscall(SYS_tgkill, getpid(), holder, 0) && errno == ESRCH);

	errno = saved_errno;
	return abandoned && __atomic_compare_exchange_n(&lock->holder, &holder, own_thread_id,
							false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static bool wait_unless(struct lock *lock, const uint32_t *stop)
{
	for (nanos nap = MICROSECOND; !load_acquire(stop); nap = MIN(2 * nap, MILLISECOND)) {
		bool taken = false;

		/* Pollers stand back only while we spin: a napping waiter must not stall them. */
		atomic_add(&lock->waiters, 1);
		for (int spin = 0; spin < SPINS && !taken; spin++) {
			taken = !lock_is_held(lock) && lock_grab(lock);
			cpu_relax();
		}
		atomic_add(&lock->waiters, -1);
		if (taken || (nap == MILLISECOND && take_if_abandoned(lock)))
			return true;
		/* The holder may be the thread that we preempted. */
		sys_sleep(nap);
	}
	return false;
}

NOINLINE void lock_wait(struct lock *lock)
{
	wait_unless(lock, &(uint32_t){ 0 });
}

bool lock_take_unless(struct lock *lock, enum lock_rank rank, const uint32_t *stop)
{
	if (unlikely(locks_observed))
		observe_taking(rank);
	rank_enter(rank);
	if (!lock_grab(lock) && !wait_unless(lock, stop)) {
		rank_leave(rank);
		return false;
	}
	if (unlikely(locks_observed))
		observe_taken(lock);
	return true;
}

void mutex_lock(struct mutex *mutex)
{
	int cancel_state;

	if (unlikely(locks_observed))
		observe_taking(mutex->rank);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	rank_enter(mutex->rank);
	pthread_mutex_lock(&mutex->inner);
	if (BUILT_WITH_TSAN)
		tsan_acquire(mutex);
	mutex->cancel_state = cancel_state;
}

void mutex_unlock(struct mutex *mutex)
{
	enum lock_rank rank = mutex->rank;
	int cancel_state = mutex->cancel_state;

	if (BUILT_WITH_TSAN)
		tsan_release(mutex);
	pthread_mutex_unlock(&mutex->inner);
	rank_leave(rank);
	pthread_setcancelstate(cancel_state, NULL);
}

void mutex_wait(struct mutex *mutex, pthread_cond_t *condition)
{
	int cancel_state = mutex->cancel_state;

	pthread_cond_wait(condition, &mutex->inner);
	mutex->cancel_state = cancel_state;
}
