/* An open device, in which objects live. */
#pragma once

#include "base/fd.h"
#include "base/pages.h"
#include "base/process.h"
#include "base/sys.h"
#include "device/card.h"
#include "host/interfaces.h"
#include "memory/share/table.h"
#include "objects/limits.h"

/* In the order in which closing a context destroys them. */
enum object_kind {
	OBJECT_FLOW,
	OBJECT_COUNTERS,
	OBJECT_QP,
	OBJECT_RSS_TABLE,
	OBJECT_WQ,
	OBJECT_MW,
	OBJECT_AH,
	OBJECT_SRQ,
	OBJECT_XRCD,
	OBJECT_MR,
	OBJECT_CQ,
	OBJECT_DM,
	OBJECT_UMEM, /* these two are DevX's */
	OBJECT_UAR,
	OBJECT_PARENT_DOMAIN,
	OBJECT_TD,
	OBJECT_PD,
	OBJECT_KINDS,
};

/* Its memory begins with a list's node, so valgrind finds it reachable. */
struct context {
	struct card_listener listener;	  /* hears of the port's and the device's events */
	struct event_queue async;	  /* behind async_fd */
	struct event events[CARD_EVENTS]; /* those that belong to no object */
	/* For a front end that has events of its own. May be NULL; atomic. */
	void (*on_port_change)(struct context *context, bool up, struct wakeups *wakeups);
	int command_fd;			   /* the public cmd_fd, until the program closes it */
	struct share share;		   /* what is behind that */
	struct opener opener;		   /* for a provider that `rings_by_write` */
	uint32_t doorbells;		   /* its queues that have one in a pinned page; atomic */
	bool failed;			   /* by `urnic fault`: it takes no new objects */
	struct lock lock;		   /* RANK_OBJECTS */
	struct list objects[OBJECT_KINDS]; /* of struct object */
	struct list node;		   /* among the open contexts, and later the closed ones */
	bool closing;			   /* from the start of context_close() on */
	struct list leftovers;		   /* objects that were still there then */
	bool pinned;	/* a thread still waits for an event, so the memory must stay */
	bool graveyard; /* it is no device's, and has the destroyed objects: see struct front_end */
};

/* Under `contexts_lock`, whose rank is RANK_CONTEXTS. */
extern struct list open_contexts;
extern struct lock contexts_lock;

/* A queue is also resized under this lock, so that a forked child never finds it half moved. */
void contexts_take_lock(void);
void contexts_release_lock(void);

void contexts_add(struct context *context);

/* Takes a leftover, or with NULL nothing, off a closed context, and frees that once it is empty. */
void context_shrink(struct context *context, struct list *leftover);

/* Frees memory that the program has had. With --strict or --check, only much later. */
void free_warily(void *memory);

/* Each check includes those before it, and returns 0 or an errno. */

/* With --strict or --check, EINVAL for the context of an object that has been destroyed. */
int context_check_alive(const struct context *context);

/* EIO if its device has been removed. */
int context_check_present(const struct context *context);
/* EDEADLK for a verb that interrupts another. */
int context_check_usable(const struct context *context);
/* EBADF once it is closed. */
int context_check_open(const struct context *context);

/* The host as this context's device sees it. */
static inline void context_port_info(const struct context *context, struct port_info *info)
{
	port_info_get(info, false);
	port_info_select(info, context->listener.device);
}
