/* The thread itself: it takes the steps of device/rounds.c, and does the waiting between them. */
#include "device/progress.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "device/lanes.h"
#include "device/rounds.h"
#include "device/sockets.h"

/* An epoll event's data is a lane's index, or this. */
#define SOURCE_WAKE MAX_LANES

struct worker progress_worker;

static void take_wake_up(void)
{
	if (waker_take(&card.commons.waker) && load_acquire(&card.commons.answer_requests))
		load_relaxed (&card.commons.answer_requests)();
}

static void sleep_for(nanos timeout)
{
	struct epoll_event events[16];
	int milliseconds = timeout == NEVER ? -1 : (int)MIN(timeout / MILLISECOND, INT32_MAX);

	/* epoll_wait() counts only milliseconds. */
	if (timeout && !milliseconds && !sys_wait(card.commons.epoll_fd, POLLIN, timeout))
		return;

	int count = epoll_wait(card.commons.epoll_fd, events, ARRAY_SIZE(events), milliseconds);

	/* The program has closed the descriptor by a raw system call. Timers, at least, go on. */
	if (count < 0 && errno != EINTR)
		sys_sleep(POLICY_NAP);
	for (int i = 0; i < count; i++) {
		uint32_t source = events[i].data.u32;

		if (source == SOURCE_WAKE)
			take_wake_up();
		else if (source < MAX_LANES && load_acquire(&card.table.live) >> source & 1)
			rounds_note_readable(card.table.lanes[source]);
	}
}

static void wait_as_told(struct thread_action action)
{
	if (action.step == THREAD_YIELD)
		sys_sleep(action.duration);

	if (action.step == THREAD_SLEEP)
		sleep_for(action.duration);
	else if (action.step == THREAD_YIELD || action.check_events)
		sleep_for(0);
}

static void run(struct worker *worker)
{
	struct thread_policy policy = { 0 };

	prctl(PR_SET_TIMERSLACK, MICROSECOND, 0L, 0L, 0L);
	while (!load_acquire(&worker->stopping))
		wait_as_told(rounds_step(&policy, &card.table));
}

static void wake(struct worker *worker)
{
	(void)worker;
	waker_wake(&card.commons.waker, card.commons.waker.name);
}

int progress_rebuild_epoll(void)
{
	struct lane_commons *commons = &card.commons;
	struct epoll_event woken = { .events = EPOLLIN, .data.u32 = SOURCE_WAKE };

	fd_drop(&commons->epoll_fd);
	if (!fd_keep(&commons->epoll_fd, epoll_create1(EPOLL_CLOEXEC)) ||
	    epoll_ctl(commons->epoll_fd, EPOLL_CTL_ADD, commons->waker.fd, &woken))
		return errno;
	for_each_lane(lane, &card.table, ALL_LANES)
		for (uint32_t i = 0; i < lane->socket_count; i++)
			lane_epoll_socket(lane, EPOLL_CTL_ADD, lane->sockets[i].fd);
	return 0;
}

int progress_init(void)
{
	progress_worker = (struct worker){ .name = "urnic", .run = run, .wake = wake };
	return progress_rebuild_epoll();
}
