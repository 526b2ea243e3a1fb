/*
 * A lane is attended while the program polls it briskly. Then this thread only looks by once per
 * NAP, and senders make no system call. Otherwise it serves the lane: it spins while that has
 * been paying, then arms the lane and sleeps. docs/architecture.md has the reasons.
 */
#include "device/progress.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "client/thread.h"

#define NAP MILLISECOND
#define POLLS_TO_ATTEND 20
#define SPIN (50 * MICROSECOND)
#define SPIN_CHECK_PERIOD (200 * MICROSECOND)
#define MAX_SPIN_MISSES 8
#define STRANDED_WAKES 8
#define LOCK_TRIES 64
#define BUSY_LOCK_NAP (20 * MICROSECOND)
#define BATCHING_PAUSE 1500

#define SOURCE_WAKE MAX_LANES

static void judge(struct lane *lane, nanos now)
{
	struct lane_watch *watch = &lane->watch;
	uint32_t polls = load_relaxed(&lane->polls);
	bool called = load_relaxed(&lane->record->kicked) && atomic_swap(&lane->record->kicked, 0);
	/* A program that is inside the lane, or whose last poll was empty, has probably only been
	 * preempted. */
	bool kicked = called && !lock_is_held(&lane->lock) && !load_relaxed(&lane->idle_polls);
	bool brisk = polls - watch->window_polls >= POLLS_TO_ATTEND;

	watch->due |= called && !kicked;
	if (kicked || brisk || now - watch->window_start >= NAP) {
		watch->attended = brisk && !kicked;
		watch->window_polls = polls;
		watch->window_start = now;
	}
}

static bool needs_us(const struct lane *lane)
{
	return !lane->watch.attended || lane->watch.stranded || load_relaxed(&lane->grace);
}

/* Runs a lane whose lock is held, and notes whether the program left a request lying. */
static unsigned int serve(struct lane *lane)
{
	struct lane_watch *watch = &lane->watch;
	uint32_t one_sided = lane->engine.one_sided;
	uint32_t polls = load_relaxed(&lane->polls);
	unsigned int work = watch->due ? lane_run_sockets(lane) : lane_run(lane, true);

	watch->due = false;
	if (lane->engine.one_sided == one_sided)
		return work;
	if (polls != watch->served_polls && !load_relaxed(&lane->idle_polls) &&
	    !load_relaxed(&lane->grace)) {
		watch->stranded = STRANDED_WAKES;
		local_expect_answers(&lane->local, lane->engine.now);
	}
	watch->served_polls = polls;
	return work;
}

struct round {
	unsigned int work;
	bool answered;	   /* some of the work was sending */
	bool program_busy; /* it spins on memory or was just woken, perhaps on this very core */
};

static struct round serve_all(struct progress *progress, nanos now, enum attention attention)
{
	struct round round = { 0 };

	for_each_lane(lane, progress->table, ALL_LANES) {
		judge(lane, now);
		if ((!needs_us(lane) && !lane->watch.due) || !lock_try(&lane->lock, RANK_LANE))
			continue;

		uint64_t sent = lane->record->counters.value[COUNT_XMIT_PACKETS];
		uint32_t one_sided = lane->engine.one_sided;

		if (needs_us(lane))
			lane_set_attention(lane, attention);
		unsigned int work = serve(lane);

		round.work += needs_us(lane) ? work : 0;
		round.answered |= sent != lane->record->counters.value[COUNT_XMIT_PACKETS];
		round.program_busy |= lane->watch.stranded || (work && load_relaxed(&lane->grace) &&
							       one_sided == lane->engine.one_sided);
		lane_unlock(lane);
	}
	return round;
}

static void sleep_for(struct progress *progress, nanos timeout)
{
	struct epoll_event events[16];
	int milliseconds = timeout == NEVER ? -1 : (int)MIN(timeout / MILLISECOND, INT32_MAX);

	/* epoll_wait() counts only milliseconds. */
	if (timeout && !milliseconds && !sys_wait(progress->commons->epoll_fd, POLLIN, timeout))
		return;

	int count =
		epoll_wait(progress->commons->epoll_fd, events, ARRAY_SIZE(events), milliseconds);

	/* The program has closed the descriptor by a raw system call. Timers, at least, go on. */
	if (count < 0 && errno != EINTR)
		sys_sleep(NAP);
	for (int i = 0; i < count; i++) {
		uint32_t source = events[i].data.u32;

		if (source == SOURCE_WAKE)
			waker_take(&progress->commons->waker);
		else if (source < MAX_LANES && load_acquire(&progress->table->live) >> source & 1)
			progress->table->lanes[source]->watch.due = true;
	}
}

static void note_core(struct progress *progress)
{
	for_each_lane(lane, progress->table, ALL_LANES)
		if (needs_us(lane))
			local_note_core(&lane->local, (uint32_t)sched_getcpu());
}

/* Returns whether more work came before the patience ran out. */
static bool spin(struct progress *progress)
{
	nanos now = sys_now(), last_work = now, last_check = now;
	bool paid = false, was_busy = false;

	note_core(progress);
	while (now - last_work < SPIN && !load_relaxed(&progress->worker.stopping)) {
		struct round round = serve_all(progress, now, ATTENTION_SERVED);

		if (round.program_busy)
			return false;
		now = sys_now();
		if (round.work) {
			paid = true;
			last_work = now;
		}
		/* Chasing a stream line by line slows its sender. Lagging lets both work in
		 * batches. */
		if (round.work && was_busy && !round.answered)
			while ((now = sys_now()) - last_work < BATCHING_PAUSE)
				cpu_relax();
		was_busy = round.work || now - last_work < BATCHING_PAUSE / 4;
		if (now - last_check > SPIN_CHECK_PERIOD) {
			sleep_for(progress, 0);
			note_core(progress);
			last_check = now;
		}
	}
	return paid;
}

/* Whether a core is free cannot be asked. A spin that brings no work says that it is not. */
static void spin_if_it_pays(struct progress *progress)
{
	if (progress->spin_skips) {
		progress->spin_skips--;
		return;
	}
	progress->spin_misses =
		spin(progress) ? 0 : MIN(progress->spin_misses + 1, MAX_SPIN_MISSES);
	progress->spin_skips = (1U << progress->spin_misses) - 1;
}

/*
 * Arms a lane whose lock is held, and looks again. Returns how long we may sleep. A sender that
 * did not fence can slip past that look, so a long sleep needs a quiet nap before it.
 */
static nanos arm(struct lane *lane)
{
	struct lane_watch *watch = &lane->watch;

	lane_set_attention(lane, ATTENTION_ARMED);
	if (serve(lane))
		return 0;

	nanos now = lane->engine.now;

	if (watch->seen_activity != lane->activity)
		watch->quiet_since = now;
	watch->seen_activity = lane->activity;
	lane->dormant = now - watch->quiet_since >= NAP && !watch->stranded;

	nanos deadline = MIN(lane->engine.timers.next,
			     lane->dormant ? local_deadline(&lane->local) : now + NAP);
	if (!list_empty(&lane->engine.timers.fresh))
		return 0;
	return deadline == NEVER ? NEVER : deadline - MIN(deadline, now);
}

static bool lock_soon(struct lane *lane)
{
	bool taken = false;

	atomic_add(&lane->lock.waiters, 1);
	for (int try = 0; try < LOCK_TRIES && !taken; try++) {
		taken = lock_try_now(&lane->lock, RANK_LANE);
		cpu_relax();
	}
	atomic_add(&lane->lock.waiters, -1);
	return taken;
}

/* Returns how long we may sleep. Sets *blocked if a lane's lock could not be had. */
static nanos prepare_to_sleep(struct progress *progress, bool *blocked)
{
	nanos timeout = NEVER;

	for_each_lane(lane, progress->table, ALL_LANES) {
		nanos allowed = NAP;

		if (needs_us(lane) || lane->watch.due ||
		    load_relaxed(&lane->record->attention) != ATTENTION_POLLED) {
			if (!lock_soon(lane)) {
				*blocked = true;
				continue;
			}
			if (needs_us(lane)) {
				allowed = arm(lane);
			} else {
				lane->dormant = false;
				lane_set_attention(lane, ATTENTION_POLLED);
			}
			lane_unlock(lane);
		}
		timeout = MIN(timeout, allowed);
	}
	return timeout;
}

static void run(struct worker *worker)
{
	struct progress *progress = container_of(worker, struct progress, worker);

	prctl(PR_SET_TIMERSLACK, MICROSECOND);
	while (!load_acquire(&worker->stopping)) {
		bool blocked = false;

		for_each_lane(lane, progress->table, ALL_LANES)
			lane->watch.stranded -= lane->watch.stranded > 0;

		struct round round = serve_all(progress, sys_now(), ATTENTION_ARMING);
		if (round.work && !round.program_busy)
			spin_if_it_pays(progress);

		nanos timeout = prepare_to_sleep(progress, &blocked);
		/* The lock's holder may be the thread that we preempted. */
		if (blocked)
			sys_sleep(BUSY_LOCK_NAP);
		/* A spin may have taken the datagram that asks us to stop. */
		sleep_for(progress, blocked || load_acquire(&worker->stopping) ? 0 : timeout);
	}
}

static void wake(struct worker *worker)
{
	const struct waker *waker = &container_of(worker, struct progress, worker)->commons->waker;

	waker_wake(waker, waker->name);
}

int progress_watch_afresh(struct progress *progress)
{
	struct lane_commons *commons = progress->commons;
	struct epoll_event woken = { .events = EPOLLIN, .data.u32 = SOURCE_WAKE };

	fd_drop(&commons->epoll_fd);
	if (!fd_keep(&commons->epoll_fd, epoll_create1(EPOLL_CLOEXEC)) ||
	    epoll_ctl(commons->epoll_fd, EPOLL_CTL_ADD, commons->waker.fd, &woken))
		return errno;
	for_each_lane(lane, progress->table, ALL_LANES)
		for (uint32_t i = 0; i < lane->socket_count; i++)
			lane_watch_socket(lane, EPOLL_CTL_ADD, lane->sockets[i].fd);
	return 0;
}

int progress_init(struct progress *progress, const struct lane_table *table,
		  struct lane_commons *commons)
{
	*progress = (struct progress){ { "urnic", run, wake }, table, commons };
	return progress_watch_afresh(progress);
}
