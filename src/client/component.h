/*
 * The parts of the library that need the agent and a thread for as long as the program uses them:
 * the card, and the device files. The control thread hands them what the agent says unasked. When
 * the last user of the last one is gone, so is every thread and descriptor of ours.
 */
#pragma once
#include "abi/protocol.h"
#include "base/list.h"
#include "client/thread.h"

struct component {
	/* The request whose reply is the feed: the socket on which the agent speaks to this
	 * component. */
	enum message_type feed_request;
	/* May be NULL. `start` returns 0 or an errno. */
	int (*start)(void);
	void (*stop)(void);
	/* On the control thread: a message from the feed. */
	void (*take)(struct message *message, const struct fd_list *fds);
	/* On the control thread: the feed is open again, since a new agent has taken over. If it
	 * could not keep the session, session_number() has changed. */
	void (*resume)(void);
	/* While the library is frozen: a kept descriptor has another number. May be NULL. */
	void (*renumbered)(void);
	struct worker *worker; /* the component's own thread; may be NULL */
	uint64_t sequence; /* of the last message taken, if the feed numbers them; a successor goes
			      on from there */

	/* Under RANK_LIFE. */
	uint32_t users; /* open contexts, or open device files */
	bool started;	/* in this process: a forked child has its parent's users, but not this */
	struct worker *helper; /* see component_add_helper() */
	int feed;	       /* -1 between a dead agent and the next */
};

/* In the order in which their feeds are read: the agent's reasons come before the events that they
 * explain. */
enum component_id {
	COMPONENT_CARD,
	COMPONENT_DEVFS,
	COMPONENTS,
};

/* Counts a user, and starts the component for the first. Returns 0, or an errno after a line on
 * stderr. */
int component_get(enum component_id id, struct component *component);
/* Gives a started component a second thread, until it stops. Returns 0 or an errno. */
int component_add_helper(enum component_id id, struct worker *helper);
void component_put(enum component_id id);

/* A forked child has its parent's users, but must start the component for itself. Returns 0 or an
 * errno. */
int component_ensure(enum component_id id);

/* Gives the control thread a moment to take what is in a feed. */
void component_await_feed(enum component_id id);

/* Between these, no thread uses a descriptor that we keep, so fd_renumber() may be called. */
void components_pause(void);
void components_resume(void);

/* Between these, no thread gets or closes a descriptor that we keep. That costs less. */
void components_lock(void);
void components_unlock(void);

/* The main thread has ended, but not the process. */
void components_note_main_exit(void);
/* Whether its other threads have ended too, so that only ours keep the process alive. */
bool program_has_ended(void);
