/* Starts our threads with the program's signals blocked, and free of its affinity. */
#include "client/thread.h"

#include <errno.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/lock.h"
#include "base/process.h"
#include "base/sys.h"
#include "client/fork.h"
#include "host/threads.h"

/* The wait for a thread's end has a limit, since a later thread may have been given its id. */
#define ENDING_LIMIT SECOND
#define ENDING_NAP (20 * MICROSECOND)

/* Our threads: how many run, and in the upper half how many have started. Atomic. */
static uint64_t thread_counts;
#define ONE_START (1ULL << 32)

static struct mutex ending_mutex = MUTEX_INIT(RANK_ENDING);
static uint32_t ending; /* the detached thread that last began to end, or 0 */

struct start {
	const char *name;
	void *(*function)(void *);
	void *argument;
	bool detached;
	sem_t *running; /* the creator waits for this */
};

/* A card does not share a core with the thread that happened to open it. */
static void use_every_core(void)
{
	cpu_set_t all;

	memset(&all, 0xff, sizeof(all));
	sched_setaffinity(0, sizeof(all), &all);
}

/* Once this returns, no detached thread is ending, and none begins to. */
static void hold_endings(void)
{
	int saved_errno = errno;

	mutex_lock(&ending_mutex);
	/* The last thread runs the program's atexit() functions, and one of them may fork. */
	if (ending && ending == learn_thread_id())
		ending = 0;
	for (nanos began = sys_now(); ending && !syscall(SYS_tgkill, getpid(), ending, 0) &&
				      sys_now() - began < ENDING_LIMIT;)
		sys_sleep(ENDING_NAP);
	ending = 0;
	errno = saved_errno;
}

static void allow_endings(void)
{
	mutex_unlock(&ending_mutex);
}

static void begin_ending(void)
{
	hold_endings();
	ending = learn_thread_id();
	allow_endings();
}

/*
 * AddressSanitizer takes its locks as a thread begins, is named, and ends. A fork() at such a
 * moment would leave them taken in the child. So the creator waits for the first two, and fork()
 * for the third. A worker's end is awaited by whoever stops it.
 */
static void *thread_main(void *argument)
{
	struct start start = *(struct start *)argument;

	atomic_add(&thread_counts, ONE_START + 1);
	threads_note_own(true);
	prctl(PR_SET_NAME, start.name, 0L, 0L, 0L);
	sem_post(start.running);
	use_every_core();
	observe_own_thread(true);
	start.function(start.argument);
	if (start.detached)
		begin_ending();
	observe_own_thread(false);
	threads_note_own(false);
	atomic_add(&thread_counts, -1);
	return NULL;
}

/*
 * A real-time thread that spins would never let ours reach its first instruction. So ours starts on
 * the other cores, or if there are none, above it.
 */
static void escape_real_time(pthread_t thread)
{
	int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
	struct sched_param priority = { 0 };
	cpu_set_t others;

	if (policy != SCHED_FIFO && policy != SCHED_RR)
		return;
	memset(&others, 0xff, sizeof(others));
	CPU_CLR(sched_getcpu(), &others);
	if (!pthread_setaffinity_np(thread, sizeof(others), &others)) {
		pthread_setschedparam(thread, SCHED_OTHER, &priority);
	} else if (!sched_getparam(0, &priority)) {
		priority.sched_priority++;
		pthread_setschedparam(thread, policy, &priority);
	}
}

static void await_start(sem_t *running)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	while (sem_wait(running))
		;
	pthread_setcancelstate(cancel_state, NULL);
}

static int create(pthread_t *thread, const pthread_attr_t *attributes, struct start start)
{
	sigset_t blocked, saved;
	sem_t running;

	sem_init(&running, 0, 0);
	start.running = &running;
	/* A fault that is blocked kills the process, and the guard must see ours. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);

	int err = pthread_create(thread, attributes, thread_main, &start);

	if (!err) {
		escape_real_time(*thread);
		await_start(&running);
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return err;
}

int thread_start(const char *name, void *(*function)(void *), void *argument)
{
	static const struct fork_hooks hooks = { .freeze = hold_endings, .thaw = allow_endings };
	pthread_t thread;

	on_fork(FORK_ENDING, &hooks);

	int err =
		create(&thread, NULL, (struct start){ name, function, argument, .detached = true });

	if (!err)
		pthread_detach(thread);
	return err;
}

static void *run_worker(void *argument)
{
	struct worker *worker = argument;

	worker->run(worker);
	return NULL;
}

/*
 * libc would give a forked child's worker the stack, and so the pthread_t, of its parent's. A
 * program's ThreadSanitizer dies of that. So each gets a new stack, and a child keeps its parent's.
 */
static int create_on_new_stack(struct worker *worker)
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	pthread_attr_getstacksize(&attributes, &worker->stack_size);
	worker->stack = sys_pages(worker->stack_size);

	int err = worker->stack ? 0 : ENOMEM;

	if (!err) {
		syscall(SYS_mprotect, worker->stack, (size_t)getpagesize(), PROT_NONE);
		pthread_attr_setstack(&attributes, worker->stack, worker->stack_size);
		err = create(&worker->thread, &attributes,
			     (struct start){ worker->name, run_worker, worker });
	}
	if (err)
		sys_unmap(worker->stack, worker->stack_size);
	pthread_attr_destroy(&attributes);
	return err;
}

int worker_start(struct worker *worker)
{
	if (worker->running)
		return 0;
	worker->stopping = false;

	int err = create_on_new_stack(worker);

	worker->running = !err;
	return err;
}

void worker_stop(struct worker *worker)
{
	if (!worker->running)
		return;
	store_fenced(&worker->stopping, true);
	worker->wake(worker);
	/* The last thread of a process runs its atexit() functions, and that may be this worker. */
	if (!pthread_equal(worker->thread, pthread_self())) {
		pthread_join(worker->thread, NULL);
		sys_unmap(worker->stack, worker->stack_size);
	}
	worker->running = false;
}

bool only_our_threads_remain(void)
{
	/* The main thread stays as a zombie. One of ours that is starting or ending counts as
	 * foreign. */
	uint64_t counts = load_acquire(&thread_counts);

	return process_main_is_zombie() && process_status("Threads") == (uint32_t)counts + 1 &&
	       counts == load_acquire(&thread_counts);
}

void threads_forget(void)
{
	thread_counts = 0;
	threads_forget_own();
}
