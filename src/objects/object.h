/*
 * What every object has, and the life that they share. An object lies behind its front end's
 * handle, in one block of memory. In this folder, a function that returns a pointer returns NULL
 * with errno, and one that returns an int returns 0 or an errno.
 */
#pragma once

#include "objects/context.h"
#include "objects/failures.h"

#define MAX_USES 4

struct object;
struct qp_object;
struct srq_object;

/* An API through which programs make objects. */
struct front_end {
	struct {
		const char *verb; /* the call that makes one, for messages */
		size_t room;	  /* for its handle, in front of it; keeps the object aligned */
	} kinds[OBJECT_KINDS];
	/*
	 * With --strict or --check, a destroyed object keeps its memory for a while. This makes its
	 * handle refuse further calls, and returns a context that is a `graveyard`. May be NULL.
	 */
	struct context *(*bury)(struct object *object);
};

/* Who makes an object, and where. */
struct builder {
	const struct front_end *front;
	struct context *context;
	const void
		*draft; /* what the handle holds at first, in case an event comes; NULL for zeros */
};

/* What a front end has added to an object, which another may have made. It is that one's memory. */
struct addition {
	/* Takes the place of the object's stop(), and calls that. */
	int (*stop)(struct object *object);
	/* Around each modification of a QP. May be NULL. */
	void (*before_modify)(struct qp_object *qp);
	void (*after_reset)(struct qp_object *qp);
};

/* The first member of each object. */
struct object {
	struct list node;	 /* under the context's lock */
	struct context *context; /* that it was created on */
	const struct front_end *front;
	enum object_kind kind;
	uint32_t users;		       /* objects that depend on this one; atomic */
	struct object *uses[MAX_USES]; /* those that it depends on, in the order of their adding */
	int (*stop)(struct object *object); /* undoes what is its kind's, or refuses; may be NULL */
	struct addition *addition;	    /* may be NULL; atomic */
	struct event *events;		    /* its asynchronous ones */
	uint8_t event_count;
	bool imported;	 /* another context has made it */
	bool unimported; /* it is being destroyed for this context alone */
	uint32_t serial; /* tells it from this process's other objects */
	uint32_t number; /* a QP's, or a region's lkey */
	uint32_t shared; /* of a PD, a region or device memory: its handle in the context's share */
	/* For --check: the call that created it, and the process that made that call. */
	pid_t creator;
	char *origin;
};

/* What --check and the watch are told. Those that return a bool return false without memory. */
struct inspector {
	void (*allocated)(struct object *object);
	bool (*finished)(struct object *object);
	/* The card no longer works for it. It may never have been finished. */
	void (*stopped)(struct object *object);
	/* Its destruction is about to wait until the program has acknowledged this event. */
	void (*awaits)(const struct object *object, const struct event *event);
	/* The program has moved the QP to RESET or ERR. */
	void (*qp_flushed)(struct qp_object *qp, enum ibv_qp_state state);
	/* The SRQ is about to get this depth. */
	bool (*srq_grows)(struct srq_object *srq, uint32_t depth);
	/* The region is deregistered or changed, so its buffers are the program's again. */
	void (*region_ends)(const struct region *region);
};

/* Set before the first context is opened, or NULL. */
extern const struct inspector *inspector;

/* These two take a pointer to any kind of object, or NULL. */
#define OBJECT_OF(any) ((any) ? &(any)->object : NULL)
#define belongs_to(any, its_context) ((any) && (any)->object.context == (its_context))

/* NULL for NULL. */
static inline void *object_handle(const struct object *object)
{
	return object ? (char *)object - object->front->kinds[object->kind].room : NULL;
}

/* Allocates a zeroed object, if the context is open and within its limits. */
void *object_new(struct builder builder, enum object_kind kind, size_t size);

/*
 * Ends each creation. With an error, it destroys the object. Otherwise the context lists it from
 * now on, so what listing.c reads must change atomically.
 */
void *object_finish(struct object *object, int err);

/* `used`, which may be NULL, cannot be destroyed before `object`. */
void object_depend(struct object *object, struct object *used);

/* Gives it an event of each of these types. Each is about its handle. */
void object_add_events(struct object *object, struct event *events,
		       const enum ibv_event_type *types, uint8_t count);
/* NULL if it has no such event. */
struct event *object_event(const struct object *object, enum ibv_event_type type);
void object_raise(struct object *object, enum ibv_event_type type, struct wakeups *wakeups);

/* For stop(). Withdraws an event, and waits for its acknowledgements unless the context closes. */
void object_retire_event(struct object *object, struct event_queue *queue, struct event *event);
/* The same for all of its `events`. */
void object_retire_events(struct object *object);

/*
 * What each destroying verb does. In a signal handler that has interrupted another verb, which
 * means exit(), it leaves the object to the end of the process.
 */
int object_destroy(struct object *object);

/* Whether the environment has libibverbs take a removed device's EIO from a destroy for success. */
extern bool destroys_after_removal;

/*
 * Destroys all that the program left behind, but for the structs: libibverbs leaves those
 * allocated, and programs read them, or destroy them later.
 */
void objects_close(struct context *context);

/* Names the mistake, and returns EINVAL, if the object has been destroyed. */
int object_check_alive(const struct object *object, const char *action);

/* As in "memory region". */
const char *object_kind_name(const struct object *object);

static inline const char *object_verb(const struct object *object)
{
	return object->front->kinds[object->kind].verb;
}

/* What it is, and the call that created it. The text lasts to the end of the enclosing block. */
#define OBJECT_TEXT_SIZE 320
#define OBJECT_TEXT(object) object_format(object, (char[OBJECT_TEXT_SIZE]){ 0 })
const char *object_format(const struct object *object, char text[OBJECT_TEXT_SIZE]);

/* For an import. Fails if the context has no such object. */
int object_find_shared(struct context *context, uint32_t handle, enum share_kind kind,
		       struct share_facts *facts);

/* Destroys it for this context alone. One that is in use stays until the context is closed. */
void object_unimport(struct object *object);

/* For stop(): whether the object ends for the other contexts too. */
bool object_ends_for_all(const struct object *object);

/* The number by which DevX commands name a PD, an SRQ, user memory or a doorbell page. */
static inline uint32_t direct_number(const struct object *object)
{
	return object->serial % 0xffffff + 1;
}
