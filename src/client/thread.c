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
#include "host/threads.h"

static uint32_t thread_count;

struct start {
	const char *name;
	void *(*function)(void *);
	void *argument;
	sem_t *running; /* the creator waits for this */
};

/* A card does not share a core with the thread that happened to open it. */
static void use_every_core(void)
{
	cpu_set_t all;

	memset(&all, 0xff, sizeof(all));
	sched_setaffinity(0, sizeof(all), &all);
}

static void *thread_main(void *argument)
{
	struct start start = *(struct start *)argument;

	atomic_add(&thread_count, 1);
	threads_note_own(true);
	sem_post(start.running);
	prctl(PR_SET_NAME, start.name, 0L, 0L, 0L);
	use_every_core();
	observe_own_thread(true);
	start.function(start.argument);
	observe_own_thread(false);
	threads_note_own(false);
	atomic_add(&thread_count, -1);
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

/*
 * AddressSanitizer allocates as a thread begins, and a fork() at that moment would leave the child
 * with the allocator locked. So the program goes on only once the thread runs.
 */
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
	pthread_t thread;
	int err = create(&thread, NULL, (struct start){ name, function, argument });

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
	uint32_t ours = load_acquire(&thread_count);

	return process_status("Threads") == ours + 1 && ours == load_acquire(&thread_count);
}

void threads_forget(void)
{
	thread_count = 0;
	threads_forget_own();
}
