/*
 * The locks, and the one order in which a thread may take them. docs/internals/architecture.md says
 * what each covers. The order is asserted along with the invariants.
 */
#pragma once
#include <pthread.h>

#include "base/invariant.h"

/* From the outermost to the innermost. A thread holds at most one lock of each rank, but in fork().
 */
enum lock_rank {
	RANK_LIFE,	/* opening and closing: the session's users, and our threads */
	RANK_NETLINK,	/* replies that wait for a netlink socket */
	RANK_CM_IDS,	/* rdma_cm ids and channels */
	RANK_ENDING,	/* the detached thread that is ending */
	RANK_GPU,	/* the list of CUDA contexts, or that of the rings in GPU memory */
	RANK_DOORBELLS, /* the list of mlx5 queues whose doorbell records are watched */
	RANK_CARD,	/* the set of lanes */
	/* From here on nothing allocates or frees, since UCX deregisters from inside munmap(). */
	RANK_KEYS,     /* changes to the key table, its regions and their pins */
	RANK_CONTEXTS, /* the list of contexts; also the resizing of a queue */
	RANK_OBJECTS,  /* one context's lists of objects */
	RANK_LANE,
	RANK_SRQ,
	RANK_WORD,    /* the word that remote atomics work on, under --hostile */
	RANK_NESTING, /* any access to an indirect key over others: see memory/nesting.h */
	RANK_REGION,  /* a window or a fast region */
	RANK_RINGS, /* an mlx5 CQ's ring, the routes of address vectors, or DevX's subscriptions */
	RANK_CQ_POP,
	RANK_CQ_PUSH,
	RANK_CHECK,   /* the buffers that the card owns: see check/watch */
	RANK_PINS,    /* where the pages of regions are */
	RANK_FLUSHES, /* the persistent flushes that are pending */
	RANK_BUS,     /* the queue of copies to and from GPU memory, or a list of such memory */
	RANK_DOOR,    /* the page that other processes' copies must pass: see memory/remote.h */
	RANK_EVENT_QUEUES, /* the list of event queues */
	RANK_WAKEUPS,	   /* no lock: the thread has left one, and has yet to wake those it raised
			      events for */
	RANK_EVENTS,	   /* one event queue */
	RANK_FILES,	   /* where the sysfs tree is */
	RANK_SESSION,	   /* a whole call to the agent */
	RANK_PORT_INFO,	   /* the cached addresses */
};

/* A bit for each rank that this thread holds, or is about to. */
extern THREAD_LOCAL uint32_t ranks_held;

/*
 * Whether a signal handler has interrupted this thread while it held a lock of this rank or a later
 * one. What that lock covers may be half changed, so a verb that is called now must do nothing.
 */
static inline bool reentered_at(enum lock_rank rank)
{
	return unlikely(ranks_held >> rank);
}

static inline bool reentered(void)
{
	return reentered_at(RANK_LIFE);
}

/* Set if the order is asserted, or the program has ThreadSanitizer. Then these three are called. */
extern bool locks_observed;
void observe_taking(enum lock_rank rank) __attribute__((cold));
void observe_taken(const void *lock) __attribute__((cold));
void observe_release(const void *lock) __attribute__((cold));

/*
 * At the start and the end of each of our threads. A program's ThreadSanitizer is to overlook them,
 * or it would take a close() that the shim refuses for a race with their use of the descriptor.
 */
void observe_own_thread(bool begins);

/* Between these, a thread may hold several locks of one rank. */
void locks_begin_freeze(void);
void locks_end_freeze(void);

/* For invariants: whether this thread has a lock of that rank. */
static inline bool rank_is_held(enum lock_rank rank)
{
	return ranks_held >> rank & 1;
}

/* These two keep `ranks_held`, in a way that a signal handler can rely on. */
static inline void rank_enter(enum lock_rank rank)
{
	ranks_held |= 1U << rank;
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
}

static inline void rank_leave(enum lock_rank rank)
{
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	ranks_held &= ~(1U << rank);
}

/*
 * The hot path's lock. Releasing is a plain store: an atomic instruction there would stall until
 * the message just written had left this core. So nobody wakes a waiter; it spins, then naps. It
 * takes the lock from a holder that no longer exists: one that was cancelled, or that fork() left
 * behind.
 */
struct lock {
	uint32_t holder;  /* its thread id, or 0 */
	uint32_t waiters; /* lets a polling loop stand back, see lock_try() */
};

extern THREAD_LOCAL uint32_t own_thread_id; /* 0 until it is first needed */
uint32_t learn_thread_id(void) __attribute__((cold));
/* The slow way to take a lock that another holds. */
void lock_wait(struct lock *lock);

static inline bool lock_grab(struct lock *lock)
{
	uint32_t nobody = 0, self = likely(own_thread_id) ? own_thread_id : learn_thread_id();

	return __atomic_compare_exchange_n(&lock->holder, &nobody, self, false, __ATOMIC_ACQUIRE,
					   __ATOMIC_RELAXED);
}

static inline bool lock_is_held(const struct lock *lock)
{
	return load_relaxed(&lock->holder);
}

static inline void lock_take(struct lock *lock, enum lock_rank rank)
{
	if (unlikely(locks_observed))
		observe_taking(rank);
	rank_enter(rank);
	if (unlikely(!lock_grab(lock)))
		lock_wait(lock);
	if (unlikely(locks_observed))
		observe_taken(lock);
}

/* As lock_take(), but gives up once *stop is not 0. Returns whether it has the lock. */
bool lock_take_unless(struct lock *lock, enum lock_rank rank, const uint32_t *stop);

/* Never waits. */
static inline bool lock_try_now(struct lock *lock, enum lock_rank rank)
{
	if (lock_is_held(lock) || unlikely(ranks_held >> rank & 1))
		return false;
	rank_enter(rank);
	if (!lock_grab(lock)) {
		rank_leave(rank);
		return false;
	}
	if (unlikely(locks_observed))
		observe_taken(lock);
	return true;
}

/* Also fails while others wait, so that a polling loop cannot starve them. */
static inline bool lock_try(struct lock *lock, enum lock_rank rank)
{
	return !load_relaxed(&lock->waiters) && lock_try_now(lock, rank);
}

static inline void lock_release(struct lock *lock, enum lock_rank rank)
{
	if (unlikely(locks_observed))
		observe_release(lock);
	store_release(&lock->holder, 0);
	rank_leave(rank);
}

/*
 * The lock of a batch, as from ibv_start_poll() to ibv_end_poll(). The program holds it, and may
 * call any verb meanwhile, so it comes before every rank.
 */
void observe_batch(const struct lock *lock, bool taken) __attribute__((cold));

static inline void batch_lock(struct lock *lock)
{
	if (unlikely(!lock_grab(lock)))
		lock_wait(lock);
	if (unlikely(locks_observed))
		observe_batch(lock, true);
}

static inline void batch_unlock(struct lock *lock)
{
	if (unlikely(locks_observed))
		observe_batch(lock, false);
	store_release(&lock->holder, 0);
}

/* A lock that sleeps, for what may take long or makes system calls. */
struct mutex {
	pthread_mutex_t inner;
	enum lock_rank rank; /* its place in the order */
	int cancel_state;    /* the holder's, which cannot be cancelled meanwhile */
};

#define MUTEX_INIT(rank)                        \
	{                                       \
		PTHREAD_MUTEX_INITIALIZER, rank \
	}

void mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);
/* As pthread_cond_wait(), but no cancellation point. */
void mutex_wait(struct mutex *mutex, pthread_cond_t *condition);
