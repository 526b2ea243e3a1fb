/* Starts and stops the components, and runs the control thread that reads their feeds. */
#include "client/component.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/lock.h"
#include "base/sys.h"
#include "base/valgrind.h"
#include "base/whoami.h"
#include "client/files.h"
#include "client/fork.h"
#include "client/session.h"

/* How often to look for an agent, or for the program's last thread, while that is necessary. */
#define RETRY_PERIOD_MS 100
#define FEED_PATIENCE (500 * MILLISECOND)

static struct mutex mutex = MUTEX_INIT(RANK_LIFE);
static struct component *components[COMPONENTS];
static int control_bell = -1;
static bool main_has_ended;
/* Held by the control thread but while it sleeps. It comes after RANK_LIFE, and before all others.
 */
static pthread_mutex_t awake = PTHREAD_MUTEX_INITIALIZER;

#define for_each_started(component)                                                          \
	for (struct component **at_ = components, *component; at_ < components + COMPONENTS; \
	     at_++)                                                                          \
		if ((component = *at_) && component->started)

static int open_feed(struct component *component)
{
	struct fd_list fds = { 0 };
	struct message request = { .type = component->feed_request,
				   .feed = { .sequence = component->sequence,
					     .whoami = whoami() } };
	int err = session_keep() ?: session_call(&request, &fds);

	if (!err)
		fd_keep(&component->feed, fds.fds[0]);
	return err;
}

/* Returns whether there was a message. A feed ends when its agent does. */
static bool read_feed(struct component *component)
{
	struct message message;
	struct fd_list fds;
	int err = component->feed < 0
			  ? ECONNRESET
			  : message_receive(component->feed, &message, &fds, MSG_DONTWAIT);

	if (!err) {
		component->take(&message, &fds);
		fd_list_close(&fds);
	} else if (err == ECONNRESET) {
		fd_drop(&component->feed);
		/* The first try may only find out that the session is lost. */
		bool reopened = !open_feed(component);

		if (reopened || !open_feed(component))
			component->resume();
	}
	return !err;
}

static void read_feeds(const struct worker *worker)
{
	for (bool more = true; more && !load_acquire(&worker->stopping);) {
		more = false;
		for_each_started(component)
			more = more || read_feed(component);
	}
}

static void sleep_until_needed(void)
{
	struct pollfd fds[1 + COMPONENTS] = { { control_bell, POLLIN } };
	bool retries = load_acquire(&main_has_ended);
	nfds_t count = 1;
	uint64_t rings;

	for_each_started(component) {
		fds[count++] = (struct pollfd){ component->feed, POLLIN };
		retries |= component->feed < 0;
	}
	if (poll(fds, count, retries ? RETRY_PERIOD_MS : -1) > 0 && fds[0].revents)
		sys_read(control_bell, &rings, sizeof(rings));
}

static void stop_workers_of(const struct component *component)
{
	if (load_acquire(&component->helper))
		worker_stop(component->helper);
	if (component->worker)
		worker_stop(component->worker);
}

static void stop_component_workers(void)
{
	for_each_started(component)
		stop_workers_of(component);
}

bool program_has_ended(void)
{
	return load_acquire(&main_has_ended) && only_our_threads_remain();
}

/* But for our threads, libc would have done this when the program's last one returned. */
static void end_process(void)
{
	/* An atexit() function may start another control thread, which must not exit beside it. */
	store_release(&main_has_ended, false);
	exit(EXIT_SUCCESS);
}

static void run_control(struct worker *worker)
{
	while (!load_acquire(&worker->stopping)) {
		sleep_until_needed();
		pthread_mutex_lock(&awake);
		read_feeds(worker);

		bool ended = program_has_ended();

		pthread_mutex_unlock(&awake);
		if (ended)
			end_process();
	}
}

static void wake_control(struct worker *worker)
{
	(void)worker;
	sys_signal(control_bell);
}

static struct worker control = { "urnic-control", run_control, wake_control };

static int start_workers(void)
{
	int err = 0;

	for_each_started(component) {
		if (control_bell < 0 &&
		    !fd_keep(&control_bell, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
			return errno;
		if (component->worker)
			err = worker_start(component->worker) ?: err;
		if (component->helper)
			err = worker_start(component->helper) ?: err;
		err = worker_start(&control) ?: err;
	}
	return err;
}

static void stop(struct component *component)
{
	worker_stop(&control);
	stop_workers_of(component);
	component->helper = NULL;
	if (component->stop)
		component->stop();
	fd_drop(&component->feed);
	component->started = false;
	start_workers();
	if (control.running)
		return;
	fd_drop(&control_bell);
	files_forget();
	session_end();
}

static int start(struct component *component)
{
	if (component->started)
		return 0;
	/* It reads the set of components without a lock. */
	worker_stop(&control);
	component->feed = -1;
	component->started = true;

	int err = open_feed(component);

	if (err == ECONNRESET)
		err = open_feed(component);
	if (!err && component->start)
		err = component->start();
	if (!err)
		err = start_workers();
	if (err)
		stop(component);
	return err;
}

static void lock(void)
{
	mutex_lock(&mutex);
}

static void unlock(void)
{
	mutex_unlock(&mutex);
}

static void in_child(void)
{
	for_each_started(component) {
		component->started = false;
		if (component->worker)
			component->worker->running = false;
		if (component->helper)
			component->helper->running = false;
		component->helper = NULL;
	}
	control.running = main_has_ended = false;
	pthread_mutex_init(&awake, NULL);
	threads_forget();
}

static void prepare_for_fork(void)
{
	static const struct fork_hooks hooks = { lock, unlock, in_child };

	on_fork(FORK_LIFE, &hooks);
}

int component_get(enum component_id id, struct component *component)
{
	if (reentered())
		return EDEADLK;
	whoami_learn();
	prepare_for_fork();
	lock();
	if (!components[id]) {
		worker_stop(&control);
		components[id] = component;
	}

	int err = start(component);

	component->users += !err;
	unlock();
	return err;
}

int component_add_helper(enum component_id id, struct worker *helper)
{
	lock();

	int err = components[id]->started ? worker_start(helper) : EIO;

	if (!err)
		store_release(&components[id]->helper, helper);
	unlock();
	return err;
}

int component_ensure(enum component_id id)
{
	lock();

	int err = start(components[id]);

	unlock();
	return err;
}

void component_put(enum component_id id)
{
	lock();
	/* In a child that never started it, there may still be something of the parent's to free.
	 */
	if (!--components[id]->users)
		stop(components[id]);
	unlock();
}

void component_await_feed(enum component_id id)
{
	const struct component *component = components[id];

	for (nanos began = sys_now();
	     component && component->started && sys_now() - began < FEED_PATIENCE;
	     sys_sleep(MILLISECOND)) {
		if (pthread_mutex_trylock(&awake))
			continue;

		bool empty = sys_wait(component->feed, POLLIN, 0) != POLLIN;

		pthread_mutex_unlock(&awake);
		if (empty)
			return;
	}
}

void components_pause(void)
{
	prepare_for_fork();
	lock();
	worker_stop(&control);
	stop_component_workers();
	freeze_from(FORK_NETLINK);
}

void components_resume(void)
{
	for_each_started(component)
		if (component->renumbered)
			component->renumbered();
	thaw_from(FORK_NETLINK);
	files_forget();
	start_workers();
	unlock();
}

void components_lock(void)
{
	prepare_for_fork();
	lock();
	pthread_mutex_lock(&awake);
	freeze_from(FORK_NETLINK);
}

void components_unlock(void)
{
	thaw_from(FORK_NETLINK);
	pthread_mutex_unlock(&awake);
	unlock();
}

void components_note_main_exit(void)
{
	prepare_for_fork();
	lock();
	store_release(&main_has_ended, true);
	if (control.running)
		wake_control(&control);
	unlock();
}

static void stop_threads(int status, void *unused)
{
	(void)status;
	(void)unused;
	if (reentered())
		return;
	lock();
	worker_stop(&control);
	stop_component_workers();
	unlock();
}

/*
 * librdmacm never closes its contexts, and valgrind takes a thread that still runs at the end for a
 * leak. What a destructor registers runs after all other destructors.
 */
static __attribute__((destructor)) void stop_threads_last(void)
{
	if (valgrind_is_running())
		on_exit(stop_threads, NULL);
}
