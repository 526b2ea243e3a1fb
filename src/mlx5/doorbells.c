/* The list of watched records, and the thread that takes the steps of mlx5/pace.h. */
#include "mlx5/doorbells.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/sys.h"
#include "client/component.h"
#include "client/exit.h"
#include "client/fork.h"
#include "device/attending.h"
#include "device/polling.h"
#include "mlx5/pace.h"

/* The shortest that Linux allows. */
#define TIME_SLICE (100 * MICROSECOND)
#define PRIORITY_STEPS 10
#define EXIT_LOCK_TRIES 1000

static struct lock lock;
static struct list doorbells = LIST_INIT(doorbells);

/* A futex. The thread sets it to DOZING, and whoever has news to STIRRED. */
static uint32_t mood OWN_LINE;
enum {
	AWAKE,
	DOZING,
	STIRRED
};

void doorbells_expect(void)
{
	if (load_relaxed(&mood) != STIRRED && atomic_swap(&mood, STIRRED) == DOZING)
		syscall(SYS_futex, &mood, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void doze(nanos duration)
{
	struct timespec timeout = { .tv_sec = (time_t)(duration / SECOND),
				    .tv_nsec = (long)(duration % SECOND) };
	uint32_t awake = AWAKE;

	if (__atomic_compare_exchange_n(&mood, &awake, DOZING, false, __ATOMIC_SEQ_CST,
					__ATOMIC_RELAXED))
		syscall(SYS_futex, &mood, FUTEX_WAIT_PRIVATE, DOZING,
			duration == NEVER ? NULL : &timeout, NULL, 0);
}

/* The caller holds the lock, and this releases it. */
static struct look answer_all(lane_set *lanes)
{
	struct look look = { .queues = 0 };

	*lanes = 0;
	list_for_each(doorbell, &doorbells, struct doorbell, node) {
		look.rung |= doorbell->answer(doorbell);
		look.queues++;
		*lanes |= doorbell->lanes;
	}
	lock_release(&lock, RANK_DOORBELLS);
	return look;
}

/*
 * Since Linux 6.12, a thread with a short slice takes the core as soon as it wakes. It gets no more
 * of the core for that. Older kernels ignore the request.
 */
static void ask_for_short_slices(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attributes = { .size = sizeof(attributes) };

	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.runtime = TIME_SLICE;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/*
 * The program spins while this thread does its copies, and on one core each gets half of the time.
 * Where the user may raise a priority, as `ulimit -e` allows, this thread gets nine tenths.
 */
static void ask_for_priority(void)
{
	setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) - PRIORITY_STEPS);
}

static void run(struct worker *worker)
{
	struct pace pace = { .last_work = sys_now() };
	bool attending = false;
	lane_set lanes = 0;

	prctl(PR_SET_TIMERSLACK, MICROSECOND, 0L, 0L, 0L);
	ask_for_priority();
	ask_for_short_slices();
	for (;;) {
		bool stirred = load_acquire(&mood) != AWAKE && atomic_swap(&mood, AWAKE) == STIRRED;

		if (load_acquire(&worker->stopping))
			break;
		/* Whoever adds or removes a record goes first. */
		if (!lock_try(&lock, RANK_DOORBELLS)) {
			sys_sleep(PACE_SHORTEST_NAP);
			continue;
		}

		struct look look = answer_all(&lanes);

		if (!attending && (look.rung || stirred)) {
			card_take_over(lanes);
			attending = true;
		}
		look.worked = (attending && card_attend(lanes)) || stirred;

		nanos nap = look.queues ? pace_step(&pace, look, sys_now()) : NEVER;

		if (nap >= PACE_DOZE) {
			if (attending)
				card_hand_over(lanes);
			attending = false;
			doze(nap);
		} else if (nap) {
			sys_sleep(nap);
		}
	}
}

static void wake(struct worker *worker)
{
	(void)worker;
	full_fence();
	doorbells_expect();
}

static void take_lock(void)
{
	lock_take(&lock, RANK_DOORBELLS);
}

static void release_lock(void)
{
	lock_release(&lock, RANK_DOORBELLS);
}

/* The queues are the parent's. */
static void in_child(void)
{
	list_for_each_safe(doorbell, &doorbells, struct doorbell, node)
		list_remove(&doorbell->node);
	lock.waiters = 0;
}

/* A card would have sent what the program rang just before its end. */
static void answer_at_exit(void)
{
	lane_set lanes;

	for (int try = 0; try < EXIT_LOCK_TRIES; try++) {
		if (lock_try_now(&lock, RANK_DOORBELLS)) {
			answer_all(&lanes);
			return;
		}
		sys_sleep(PACE_SHORTEST_NAP);
	}
}

int doorbells_start(void)
{
	static const struct fork_hooks hooks = { .freeze = take_lock,
						 .thaw = release_lock,
						 .in_child = in_child };
	static struct worker worker = { .name = "urnic-doorbell", .run = run, .wake = wake };

	on_fork(FORK_DOORBELLS, &hooks);
	on_process_end(EXIT_DOORBELLS, answer_at_exit);

	int err = component_add_helper(COMPONENT_CARD, &worker);

	return err ? refuse(err, "the thread that watches doorbell records cannot start: %s",
			    strerrordesc_np(err))
		   : 0;
}

void doorbells_add(struct doorbell *doorbell)
{
	take_lock();
	list_append(&doorbells, &doorbell->node);
	release_lock();
	full_fence();
	doorbells_expect();
}

void doorbells_remove(struct doorbell *doorbell)
{
	take_lock();
	list_remove(&doorbell->node);
	release_lock();
}
