/*
 * The progress policy: which thread runs a lane, when the progress thread spins, and how long it
 * sleeps. Each decision is a pure function from a state, an event and the time to an action, so the
 * tests and the simulator run it without a thread. device/rounds.c and device/run.c carry the
 * actions out. docs/internals/architecture.md gives the reasons.
 */
#pragma once

#include "base/base.h"

/* The longest that the thread leaves a lane alone, unless that lane is dormant. */
#define POLICY_NAP MILLISECOND

/* What the progress thread knows of one lane. Its own. */
struct lane_policy {
	bool attended; /* the program polls the lane often enough to do without the thread */
	bool due;      /* it needs one run by the thread, even if attended */
	/* Above 0 while the program polls only in bursts, and spins on memory between them. */
	uint8_t stranded;
	nanos window_start;	/* since when the program's polls are being counted */
	uint32_t window_polls;	/* their count at that time */
	uint32_t served_polls;	/* their count when the thread last executed a one-sided request */
	uint32_t seen_activity; /* the lane's count when the thread last armed it */
	nanos quiet_since;	/* when that count last changed */
	uint32_t seen_yields;
	nanos crowded_until; /* the program has lately yielded, so it runs as often as it can */
	uint32_t seen_rings; /* how often senders had woken the program, at the last service */
	nanos rung_until;    /* until then it counts as coming for its messages by itself */
};

enum lane_event_kind {
	LANE_THREAD_WOKE, /* the progress thread has slept */
	LANE_READABLE,	  /* one of the lane's sockets has a packet */
	LANE_SEEN,	  /* the thread has come by, and not taken the lock */
	LANE_SERVED,	  /* it has run the lane */
	LANE_ARMED,	  /* it has asked to be woken, and then found nothing to do */
};

struct lane_event {
	enum lane_event_kind kind;

	/* What the program's threads have been doing. */
	uint32_t polls;	     /* a count that wraps */
	uint32_t yields;     /* of their cores; odd while one waits to get its core back */
	bool polled_in_vain; /* the last poll found nothing */
	bool awaits_event;   /* it has armed a CQ, and has not gone back to polling */

	bool kicked;	   /* LANE_SEEN: a peer says that its packets lie there */
	bool lock_held;	   /* LANE_SEEN */
	bool one_sided;	   /* LANE_SERVED: a request was executed that makes no completion */
	uint32_t rings;	   /* LANE_SERVED: how often senders have woken the program */
	uint32_t activity; /* LANE_ARMED: a count that grows with all work on the lane */
	nanos next_timer;  /* LANE_ARMED: when the engine must run, or NEVER */
	nanos next_stall;  /* LANE_ARMED: when a peer will count as stalled, or NEVER */
};

struct lane_action {
	bool serve;    /* the thread is in charge of the lane: it runs it, and arms it to sleep */
	bool run_once; /* it runs the lane in any case, and reads all its sockets */
	bool spin;     /* LANE_SERVED: any work that it has found is a reason to stay awake */
	bool expect_answers; /* see local_expect_answers() */
	bool dormant;	     /* LANE_ARMED: whoever next uses the lane must wake the thread */
	nanos sleep;	     /* LANE_ARMED: for how long the lane can do without it, or NEVER */
};

struct lane_action lane_policy_step(struct lane_policy *policy, const struct lane_event *event,
				    nanos now);

/* What the progress thread does. It begins with THREAD_SERVE. */
enum thread_step {
	THREAD_SERVE, /* runs the lanes once, with senders told that it may soon sleep */
	THREAD_SPIN,  /* the same, with senders told that it stays awake */
	THREAD_ARM,   /* has senders wake it from now on, and looks once more */
	THREAD_SLEEP, /* until it is woken, or for `duration` */
	THREAD_YIELD, /* for `duration` in any case, so that a lock's holder can have the core */
};

/* The progress thread's own. Zeroed, it is about to serve. */
struct thread_policy {
	enum thread_step step; /* the one at hand */
	nanos last_work;       /* in this spin */
	nanos last_check;      /* when this spin last looked for events */
	bool paid;	       /* this spin has found work */
	uint32_t misses;       /* spins in a row that found none */
	uint32_t skips;	       /* chances to spin that are to be passed up */
};

/* How the step at hand went, over all lanes. */
struct thread_event {
	bool worked;
	bool blocked; /* THREAD_ARM: a lane's lock could not be had */
	nanos sleep;  /* THREAD_ARM: the least that any lane allows */
};

struct thread_action {
	enum thread_step step;
	nanos duration;	   /* of a sleep or a yield */
	bool check_events; /* before a spin's round: look at the sockets that only wake the thread
			    */
};

struct thread_action thread_policy_step(struct thread_policy *policy,
					const struct thread_event *event, nanos now);

/* After a program arms a CQ, so many empty polls show that it is polling after all. */
#define POLLS_TO_FORGET_ARMING 256

/* So many empty polls in a row make a polling thread ask poller_yields(); fewer on a shared core.
 */
#define POLLS_PER_CHECK 128
#define POLLS_PER_CROWDED_CHECK 4

/* A polling thread's own, over all its lanes. It may start zeroed. */
struct poller_policy {
	uint32_t idle_polls; /* since the last check, or the last work */
	uint32_t checks;     /* since the last work or yield */
	uint32_t crowded;    /* for so many more checks its core counts as shared */
};

/* What a polling thread knows when its polls have been empty for a while. */
struct poller_event {
	bool locked_out;   /* another thread holds the lane's lock */
	bool shares_core;  /* a peer's program has lately waited on this same core */
	bool uses_network; /* the answer may have to come through the kernel */
	bool has_mailbox;  /* it learns of that without a system call */
};

/* For each poll. Returns whether an empty one is to ask poller_yields(). */
static inline bool poller_checks(struct poller_policy *policy)
{
	return ++policy->idle_polls >=
	       (policy->crowded ? POLLS_PER_CROWDED_CHECK : POLLS_PER_CHECK);
}

static inline void poller_has_worked(struct poller_policy *policy)
{
	policy->idle_polls = policy->checks = 0;
}

/* Whether it should give its core away for a moment. */
bool poller_yields(struct poller_policy *policy, const struct poller_event *event);

/* A thread that would wait for an event first polls for this long, which covers a peer's waking. */
#define LOOK_TIME (60 * MICROSECOND)

/* Whether that pays on one channel. Zeroed, it is about to try. */
struct look_policy {
	uint32_t misses; /* looks in a row that found nothing */
	uint32_t skips;	 /* waits that are to begin without one */
};

bool look_is_due(struct look_policy *policy);
void look_has_ended(struct look_policy *policy, bool paid);
