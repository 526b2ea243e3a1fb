/*
 * One machine, for the seeds on the shared-memory link. Each host is then a process there, with a
 * real lane and real rings. Its progress thread is the real policy, stepped by the virtual clock.
 */
#pragma once

#include "device/lane.h"
#include "device/lane_state.h"
#include "world.h"

struct process {
	struct lane *lane;
	struct lane_table table;
	struct lane_commons commons;

	struct thread_policy policy;
	nanos thread_at; /* when the progress thread takes its next step */
	bool woken;	 /* a wake-up waits for that thread */

	nanos poll_at, polls_until; /* the program's next poll, and the end of its spell of them */
	nanos stopped_until;	    /* no core runs the thread or the polls before this */
	nanos unread_since;	    /* 0, or since when packets lie in its rings untouched */
	uint64_t packets_seen;	    /* how many it had taken at that time */
};

/* With `exact`, the rings carry ACKs. Otherwise they do in some seeds. */
void machine_begin(bool exact);
void machine_end(void);

/* Starts a process, whose lane gets the id `index` + 1, and whose rings call `sink`. */
void process_start(struct process *process, uint8_t index, struct link_sink *sink);
/* The lane ends as at SIGKILL, and its peers are told as the agent would. */
void process_kill(struct process *process);
void process_join(struct process *process, const struct in6_addr *group);

/* As ibv_modify_qp() once its checks have passed, but takes no packet first. */
void process_modify(struct process *process, struct qp *qp, const struct ibv_qp_attr *attr,
		    unsigned int mask, struct route route);
void process_doorbell(struct process *process, struct qp *qp);

/* The program has acted, and now polls, waits for an event, or does neither. */
void process_choose_habit(struct process *process);

/* Lets its thread and its program do what is due. Fails if packets have lain there too long. */
void process_run(struct process *process);
nanos process_next(const struct process *process);
bool process_has_unread(const struct process *process);
