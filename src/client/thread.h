/* Our threads inside the program. They take none of its signals, and never keep it from ending. */
#pragma once
#include <pthread.h>

#include "base/base.h"

/* Starts a detached thread, for a job that ends by itself. Returns 0 or an errno. */
int thread_start(const char *name, void *(*function)(void *), void *argument);

/* A thread that runs until it is stopped. RANK_LIFE covers its starting and stopping. */
struct worker {
	const char *name;		     /* as `ps` shows it */
	void (*run)(struct worker *worker);  /* returns soon after `stopping` is set */
	void (*wake)(struct worker *worker); /* ends any sleep of `run` */
	pthread_t thread;
	void *stack; /* mapped while it runs */
	size_t stack_size;
	bool running;  /* it was started in this process, and has not been joined */
	bool stopping; /* set by worker_stop(), and read by the thread */
};

/* Each does nothing if the worker is already in that state. The first returns 0 or an errno. */
int worker_start(struct worker *worker);
void worker_stop(struct worker *worker);

/* Whether the main thread has ended, and no thread but ours is left. */
bool only_our_threads_remain(void);

/* In a forked child. */
void threads_forget(void);
