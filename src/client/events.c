/* Queues events, wakes those who wait for them, and counts their acknowledgements. */
#include "client/events.h"

#include <errno.h>
#include <fcntl.h>

#include "base/sys.h"
#include "client/fork.h"

#define QUEUE_MUTEXES 16

static struct mutex all_mutex = MUTEX_INIT(RANK_EVENT_QUEUES);
static struct mutex queue_mutexes[QUEUE_MUTEXES] = { [0 ... QUEUE_MUTEXES - 1] =
							     MUTEX_INIT(RANK_EVENTS) };
static struct list all_queues = LIST_INIT(all_queues);

static void init_waiting(struct event_queue *queue)
{
	pthread_cond_init(&queue->acknowledged, NULL);
	sem_init(&queue->arrival, 0, 0);
	queue->sleepers = queue->readers = queue->announcers = 0;
	queue->heard = queue->rung;
	queue->looking = false;
	queue->retiring = NULL;
}

static void freeze(void)
{
	mutex_lock(&all_mutex);
	for (int i = 0; i < QUEUE_MUTEXES; i++)
		mutex_lock(&queue_mutexes[i]);
}

static void thaw(void)
{
	for (int i = QUEUE_MUTEXES; i--;)
		mutex_unlock(&queue_mutexes[i]);
	mutex_unlock(&all_mutex);
}

/* The child gets descriptors of its own under the same numbers, and none of the parent's events. */
static void in_child(void)
{
	list_for_each(queue, &all_queues, struct event_queue, all_node) {
		bell_renew(&queue->bell);
		init_waiting(queue);
		list_for_each_safe(event, &queue->events, struct event, node)
			event_init(event, event->type, event->object);
		list_init(&queue->events);
		queue->generation++;
	}
}

int event_queue_init(struct event_queue *queue, const void *owner)
{
	static const struct fork_hooks hooks = { freeze, thaw, in_child };
	static uint32_t created;

	on_fork(FORK_EVENTS, &hooks);
	queue->mutex = &queue_mutexes[atomic_add(&created, 1) % QUEUE_MUTEXES];
	queue->owner = owner;
	queue->bell.for_senders = queue->source == EVENTS_OF_CQS;

	init_waiting(queue);
	list_init(&queue->events);
	list_init(&queue->listeners);
	mutex_lock(&all_mutex);

	int err = bell_open(&queue->bell);

	if (!err)
		list_append(&all_queues, &queue->all_node);
	mutex_unlock(&all_mutex);
	return err;
}

bool event_queue_destroy(struct event_queue *queue)
{
	while (load_acquire(&queue->announcers))
		sys_sleep(MICROSECOND);
	mutex_lock(&all_mutex);
	list_remove(&queue->all_node);
	mutex_lock(queue->mutex);
	bell_close(&queue->bell);
	queue->destroyed = true;
	bool unused = !queue->sleepers;
	mutex_unlock(queue->mutex);
	mutex_unlock(&all_mutex);
	return unused;
}

static void add_event(struct event_queue *queue, struct event *event)
{
	if (!event->pending++)
		list_append(&queue->events, &event->node);
	event_queue_stir(queue);
}

static void hear(struct event_queue *queue, const struct alarm_ring *rings, size_t count)
{
	for (const struct alarm_ring *ring = rings; ring < rings + count; ring++) {
		if (!ring->name && before(queue->heard, ring->claim) &&
		    !before(queue->rung, ring->claim))
			queue->heard = ring->claim;
		list_for_each(listener, &queue->listeners, struct alarm_listener, node) {
			if (listener->alarm->name == ring->name) {
				alarm_hear(listener->alarm, ring->claim);
				add_event(queue, listener->event);
			}
		}
	}
}

/* A sender's rings among ours become events. */
static void silence(struct event_queue *queue)
{
	struct alarm_ring rings[RINGS_AT_ONCE];

	for (size_t count = RINGS_AT_ONCE; count == RINGS_AT_ONCE;) {
		count = bell_listen(&queue->bell, rings);
		hear(queue, rings, count);
	}
	queue->heard = queue->rung;
}

static void make_readable(struct event_queue *queue)
{
	if (!bell_ring(&queue->bell, queue->rung + 1)) {
		silence(queue);
		bell_ring(&queue->bell, queue->rung + 1);
	}
	queue->rung++;
}

/* Makes the descriptor tell the truth. */
static void update_readable(struct event_queue *queue)
{
	if (list_empty(&queue->events) && !queue->ended && queue->heard != queue->rung)
		silence(queue);
	if ((!list_empty(&queue->events) || queue->ended) && queue->heard == queue->rung)
		make_readable(queue);
}

void event_queues_end(const void *owner)
{
	mutex_lock(&all_mutex);
	list_for_each(queue, &all_queues, struct event_queue, all_node) {
		if (queue->owner != owner)
			continue;
		mutex_lock(queue->mutex);
		queue->ended = true;
		make_readable(queue);
		for (uint32_t i = 0; i < queue->sleepers; i++)
			sem_post(&queue->arrival);
		mutex_unlock(queue->mutex);
	}
	mutex_unlock(&all_mutex);
}

static void announce(struct event_queue *queue)
{
	mutex_lock(queue->mutex);
	bool due = !list_empty(&queue->events);
	bool wake = due && queue->sleepers > queue->readers;
	/* Signalled even if readable already, for edge-triggered epoll. */
	if (due && !wake && !queue->looking)
		make_readable(queue);
	mutex_unlock(queue->mutex);
	if (wake)
		sem_post(&queue->arrival);
	atomic_add(&queue->announcers, -1);
}

static void announce_all(struct wakeups *wakeups)
{
	while (wakeups->count)
		announce(wakeups->queues[--wakeups->count]);
}

/*
 * The rank lasts until the readers are woken. It keeps a signal handler from destroying one of the
 * queues meanwhile, which would wait for this very thread.
 */
static struct wakeups take_wakeups(struct wakeups *wakeups)
{
	struct wakeups taken = *wakeups;

	wakeups->count = 0;
	rank_enter(RANK_WAKEUPS);
	return taken;
}

static void finish_wakeups(struct wakeups *taken)
{
	announce_all(taken);
	rank_leave(RANK_WAKEUPS);
}

NOINLINE void unlock_and_wake(struct lock *lock, enum lock_rank rank, struct wakeups *wakeups)
{
	struct wakeups taken = take_wakeups(wakeups);

	lock_release(lock, rank);
	finish_wakeups(&taken);
}

void mutex_unlock_and_wake(struct mutex *mutex, struct wakeups *wakeups)
{
	struct wakeups taken = take_wakeups(wakeups);

	mutex_unlock(mutex);
	finish_wakeups(&taken);
}

void event_raise(struct event_queue *queue, struct event *event, struct wakeups *wakeups)
{
	if (wakeups->count == MAX_WAKEUPS)
		announce_all(wakeups);
	atomic_add(&queue->announcers, 1);
	wakeups->queues[wakeups->count++] = queue;

	mutex_lock(queue->mutex);
	add_event(queue, event);
	mutex_unlock(queue->mutex);
}

void event_raise_now(struct event_queue *queue, struct event *event)
{
	mutex_lock(queue->mutex);
	atomic_add(&queue->announcers, 1);
	add_event(queue, event);
	mutex_unlock_and_wake(queue->mutex, &(struct wakeups){ .count = 1, .queues = { queue } });
}

struct event *event_try_take(struct event_queue *queue)
{
	struct event *event = NULL;

	mutex_lock(queue->mutex);
	if (!list_empty(&queue->events)) {
		event = list_first(&queue->events, struct event, node);
		list_remove(&event->node);
		if (--event->pending)
			list_append(&queue->events, &event->node);
		/* What the parent took, the child need not acknowledge. */
		store_relaxed(&event->unacknowledged, event->generation == queue->generation
							      ? event->unacknowledged + 1
							      : 1);
		event->generation = queue->generation;
		queue->taken++;
		update_readable(queue);
	}
	mutex_unlock(queue->mutex);
	return event;
}

static void stop_sleeping(struct event_queue *queue, bool will_take)
{
	mutex_lock(queue->mutex);
	queue->sleepers--;
	if (!will_take)
		update_readable(queue);
	mutex_unlock(queue->mutex);
}

static void on_cancel(void *queue)
{
	stop_sleeping(queue, false);
}

/* sem_wait() restarts and is cancelled just as a read of the kernel's descriptor; poll() is not. */
static int sleep_on(struct event_queue *queue)
{
	volatile int err = 0;

	pthread_cleanup_push(on_cancel, queue);
	if (sem_wait(&queue->arrival))
		err = errno;
	pthread_cleanup_pop(0);
	return err;
}

static void set_readers(struct event_queue *queue, uint32_t readers)
{
	queue->sleepers += readers - queue->readers;
	queue->readers = readers;
}

/* It may have been cancelled just after it had read our ring. */
static void on_cancelled_read(void *argument)
{
	struct event_queue *queue = argument;

	mutex_lock(queue->mutex);
	set_readers(queue, queue->readers - 1);
	if (!queue->destroyed) {
		silence(queue);
		update_readable(queue);
	}
	mutex_unlock(queue->mutex);
}

/* As libibverbs does, so the kernel sees to O_NONBLOCK and to signals. Returns how many, or -1. */
static ssize_t read_rings(struct event_queue *queue, struct alarm_ring *rings)
{
	volatile ssize_t size;

	pthread_cleanup_push(on_cancelled_read, queue);
	size = read(load_relaxed(&queue->bell.fd), rings, RINGS_AT_ONCE * sizeof(*rings));
	pthread_cleanup_pop(0);
	return size < 0 ? -1 : size / (ssize_t)sizeof(*rings);
}

/* Comes with the mutex held, and releases it. */
static int wait_for_bell(struct event_queue *queue)
{
	struct alarm_ring rings[RINGS_AT_ONCE];

	set_readers(queue, queue->readers + 1);
	mutex_unlock(queue->mutex);

	ssize_t count = read_rings(queue, rings);
	int err = count < 0 ? errno : 0;

	mutex_lock(queue->mutex);
	set_readers(queue, queue->readers - 1);
	hear(queue, rings, count < 0 ? 0 : (size_t)count);
	if (queue->ended && !queue->destroyed)
		update_readable(queue);

	/* The kernel's descriptor would go on blocking. */
	bool for_ever = queue->destroyed && !err;

	mutex_unlock(queue->mutex);
	while (for_ever && !(err = sleep_on(queue)))
		;
	return err || count ? err : EBADF;
}

int event_wait(struct event_queue *queue)
{
	mutex_lock(queue->mutex);
	if (queue->bell.own_fd >= 0 && queue->bell.for_senders && list_empty(&queue->events) &&
	    !queue->ended)
		return wait_for_bell(queue);
	mutex_unlock(queue->mutex);

	int flags = fcntl(load_relaxed(&queue->bell.fd), F_GETFL);

	if (flags < 0)
		return EBADF;

	mutex_lock(queue->mutex);
	bool empty = list_empty(&queue->events), ended = queue->ended;
	queue->sleepers += empty && !ended && !(flags & O_NONBLOCK);
	mutex_unlock(queue->mutex);
	if (!empty)
		return 0;
	if (ended || flags & O_NONBLOCK)
		return ended ? EIO : EAGAIN;

	int err = sleep_on(queue);
	stop_sleeping(queue, !err);
	return err;
}

bool event_begin_looking(struct event_queue *queue)
{
	mutex_lock(queue->mutex);

	bool begins = !queue->looking && !queue->ended && list_empty(&queue->events);

	list_for_each(listener, &queue->listeners, struct alarm_listener, node)
		begins &= !alarm_is_claimed(listener->alarm) && !alarm_is_owed(listener->alarm);
	queue->looking |= begins;
	mutex_unlock(queue->mutex);
	return begins;
}

void event_end_looking(struct event_queue *queue)
{
	mutex_lock(queue->mutex);
	queue->looking = false;
	mutex_unlock(queue->mutex);
}

bool event_listen(struct event_queue *queue, struct alarm_listener *listener)
{
	struct shared_alarm *shared = load_relaxed(&listener->alarm->shared);

	mutex_lock(queue->mutex);

	bool is_pipe = queue->bell.own_fd >= 0;

	if (is_pipe) {
		list_append(&queue->listeners, &listener->node);
		store_relaxed(&shared->pid, getpid());
		store_relaxed(&shared->fd, queue->bell.fd);
		store_release(&shared->inode, (uint32_t)queue->bell.inode);
	}
	mutex_unlock(queue->mutex);
	return is_pipe;
}

void event_stop_listening(struct event_queue *queue, struct alarm_listener *listener)
{
	mutex_lock(queue->mutex);
	list_remove(&listener->node);
	store_release(&load_relaxed(&listener->alarm->shared)->inode, 0);
	mutex_unlock(queue->mutex);
}

void event_queue_hear(struct event_queue *queue)
{
	mutex_lock(queue->mutex);
	silence(queue);
	update_readable(queue);
	mutex_unlock(queue->mutex);
}

void event_acknowledge(struct event_queue *queue, struct event *event, unsigned int times)
{
	if (reentered_at(RANK_EVENTS))
		return;
	mutex_lock(queue->mutex);
	store_relaxed(&event->unacknowledged,
		      event->unacknowledged - MIN(times, event->unacknowledged));
	if (!event->unacknowledged)
		pthread_cond_broadcast(&queue->acknowledged);
	mutex_unlock(queue->mutex);
}

void event_withdraw(struct event_queue *queue, struct event *event)
{
	mutex_lock(queue->mutex);
	if (event->pending) {
		event->pending = 0;
		list_remove(&event->node);
		update_readable(queue);
	}
	mutex_unlock(queue->mutex);
}

void event_retire(struct event_queue *queue, struct event *event)
{
	event_withdraw(queue, event);
	mutex_lock(queue->mutex);
	while (event->unacknowledged && event->generation == queue->generation) {
		queue->retiring = event;
		mutex_wait(queue->mutex, &queue->acknowledged);
	}
	if (queue->retiring == event)
		queue->retiring = NULL;
	mutex_unlock(queue->mutex);
}

static struct event_facts describe(const struct event_queue *queue, const struct event *event,
				   uint32_t awaited_acks)
{
	return (struct event_facts){ .source = queue->source,
				     .type = (uint8_t)event->type,
				     .awaited_acks = awaited_acks,
				     .subject = load_relaxed(&event->subject),
				     .queue = load_relaxed(&queue->bell.fd),
				     .mark = queue->taken };
}

uint32_t event_queues_describe(struct event_facts *facts, uint32_t room)
{
	uint32_t count = 0;

	mutex_lock(&all_mutex);
	list_for_each(queue, &all_queues, struct event_queue, all_node) {
		mutex_lock(queue->mutex);
		if (queue->retiring && queue->retiring->unacknowledged && count < room)
			facts[count++] =
				describe(queue, queue->retiring, queue->retiring->unacknowledged);
		list_for_each(event, &queue->events, struct event, node)
			if (queue->source != EVENTS_OF_CQS && count < room)
				facts[count++] = describe(queue, event, 0);
		mutex_unlock(queue->mutex);
	}
	mutex_unlock(&all_mutex);
	return count;
}

void event_describe_cq(struct event_queue *queue, const struct event *event, struct cq_facts *facts)
{
	mutex_lock(queue->mutex);
	facts->channel = load_relaxed(&queue->bell.fd);
	facts->awaited = queue->sleepers != 0;
	facts->unread_events = event->pending;
	facts->unacknowledged_events = event->unacknowledged;
	mutex_unlock(queue->mutex);
}
