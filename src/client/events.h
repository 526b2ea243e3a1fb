/*
 * Queues of events behind a descriptor that acts like the kernel's: readable exactly while an
 * event waits, and a wait that honours O_NONBLOCK, signals and cancellation.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

#include "abi/report.h"
#include "base/list.h"
#include "base/lock.h"
#include "client/bell.h"

/* Lives in the object that it is about, so raising it allocates nothing. Under the queue's mutex.
 */
struct event {
	struct list node;	 /* in the queue's `events`, while it is pending */
	uint32_t pending;	 /* times that it was raised and not yet taken */
	uint32_t unacknowledged; /* times that it was taken and not yet acknowledged */
	uint32_t generation;	 /* the queue's, when it was last taken */
	int type;		 /* the owner's, such as an enum ibv_event_type */
	uint32_t subject;	 /* for reports: see struct event_facts */
	void *object;		 /* what it is about */
};

/* Turns an alarm's rings into an event. Under the queue's mutex. */
struct alarm_listener {
	struct list node;
	struct alarm *alarm;
	struct event *event;
};

struct event_queue {
	struct list all_node; /* in the list of all queues, for fork() */
	struct bell bell;     /* the program's descriptor */
	struct mutex *mutex;  /* shared with other queues, so that fork() can take them all */
	pthread_cond_t acknowledged; /* event_retire() waits for it */
	sem_t arrival;		     /* event_wait() sleeps on it */
	struct list events;	     /* the pending ones, oldest first */
	struct list listeners;	     /* of struct alarm_listener */
	uint32_t rung, heard;	     /* our own last ring, and the last that was read */
	uint32_t stirs;		     /* see event_queue_stir(); atomic */
	uint32_t sleepers;	     /* threads in event_wait() */
	uint32_t readers;	     /* those of them that wait for the bell */
	uint32_t announcers;	     /* how often it is in some struct wakeups; atomic */
	uint32_t generation;	     /* counts the forks that led to this process */
	const void *owner;	     /* for event_queues_end(); may be NULL */
	/* These three are for reports. */
	const struct event *retiring; /* event_retire() waits for its acknowledgements */
	uint32_t taken;		      /* counts the events */
	uint8_t source; /* enum event_source; the owner sets it before event_queue_init() */
	bool ended;	/* nobody waits for it any more, and its bell rings for good */
	bool looking;	/* see event_begin_looking() */
	bool destroyed;
};

/* Returns 0 or an errno. */
int event_queue_init(struct event_queue *queue, const void *owner);
/* Their device is gone. Each still gives the events that it has. */
void event_queues_end(const void *owner);
/* Returns false if a thread still waits, and so the memory must stay: programs cancel such threads
 * later. */
bool event_queue_destroy(struct event_queue *queue);

static inline void event_init(struct event *event, int type, void *object)
{
	*event = (struct event){ .node = LIST_INIT(event->node), .type = type, .object = object };
}

#define MAX_WAKEUPS 8

/*
 * The queues on which events were raised under one lock, which also covers this. Their readers are
 * woken only once that lock is free, or they would run straight into it.
 */
struct wakeups {
	uint32_t count;
	struct event_queue *queues[MAX_WAKEUPS];
};

/* Queues the event, and notes its queue in `wakeups`. */
void event_raise(struct event_queue *queue, struct event *event, struct wakeups *wakeups);

/* The same for a caller that holds no lock, which wakes the readers at once. */
void event_raise_now(struct event_queue *queue, struct event *event);

/* Each releases the lock that covers `wakeups`, and then wakes the readers. */
void unlock_and_wake(struct lock *lock, enum lock_rank rank, struct wakeups *wakeups);
void mutex_unlock_and_wake(struct mutex *mutex, struct wakeups *wakeups);

/* The oldest event, which then awaits its acknowledgement; or NULL. */
struct event *event_try_take(struct event_queue *queue);

/* Waits until an event may be there. Returns 0, EAGAIN, EINTR, or EIO once it has ended. A
 * cancellation point. */
int event_wait(struct event_queue *queue);

/*
 * For a thread that would wait, and first runs the lanes for a moment. Meanwhile an event rings no
 * bell. Returns false if there is nothing to look for, or another thread is looking.
 */
bool event_begin_looking(struct event_queue *queue);
/* The caller then tries to take an event. */
void event_end_looking(struct event_queue *queue);

/* Changes `stirs`, as each event does, which tells a thread that is looking to stop. */
static inline void event_queue_stir(struct event_queue *queue)
{
	atomic_add(&queue->stirs, 1);
}

/* From now on the alarm's rings raise the event. Returns false if the bell is not a pipe. */
bool event_listen(struct event_queue *queue, struct alarm_listener *listener);
void event_stop_listening(struct event_queue *queue, struct alarm_listener *listener);
/* Reads the rings that have come, and queues their events. */
void event_queue_hear(struct event_queue *queue);

/* The program is done with the event, which it had taken that many times. */
void event_acknowledge(struct event_queue *queue, struct event *event, unsigned int times);

/* Takes the event out of the queue. */
void event_withdraw(struct event_queue *queue, struct event *event);
/* Also waits until each time that it was taken has been acknowledged, as libibverbs does. */
void event_retire(struct event_queue *queue, struct event *event);

/* Lists the process's events that wait, up to `room`. Returns how many. */
uint32_t event_queues_describe(struct event_facts *facts, uint32_t room);
/* Adds what concerns the channel and the events of a CQ. */
void event_describe_cq(struct event_queue *queue, const struct event *event,
		       struct cq_facts *facts);
