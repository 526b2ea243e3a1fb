/* The objects behind the program's handles. */
#pragma once

#include "base/log.h"
#include "base/process.h"
#include "base/sys.h"
#include "client/events.h"
#include "device/card.h"
#include "device/srqs.h"
#include "device/xrc.h"
#include "host/gid_holds.h"
#include "host/interfaces.h"
#include "memory/pin/memlock.h"
#include "memory/share/table.h"
#include "queue/cq.h"
#include "verbs/check/destroyed.h"
#include "verbs/failures.h"
#include "verbs/providers/provider.h"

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
	OBJECT_PARENT_DOMAIN,
	OBJECT_TD,
	OBJECT_PD,
	OBJECT_KINDS,
};

/* What every object has. */
struct object {
	struct list node;	 /* under the context's lock */
	struct context *context; /* that it was created on */
	enum object_kind kind;
	uint32_t users;			       /* objects that depend on this one; atomic */
	uint32_t offset;		       /* of this member, in what object_new() returned */
	int (*destroy)(struct object *object); /* returns 0 or an errno */
	bool published;			       /* see object_publish() */
	bool imported;			       /* another context has made it */
	bool unimported;		       /* it is being destroyed for this context alone */
	uint32_t number; /* of a PD or a region, for `rdma resource`, whose handle is a context's
			    own */
	/* For --check: the call that created it, and the process that made that call. */
	char *origin;
	pid_t creator;
};

/* An open device. */
struct context {
	struct card_listener listener;	   /* hears of the port's and the device's events */
	struct event_queue async;	   /* behind async_fd */
	struct event events[CARD_EVENTS];  /* those that belong to no object */
	int command_fd;			   /* the public cmd_fd, until the program closes it */
	struct share share;		   /* what is behind that */
	struct opener opener;		   /* for a provider that `rings_by_write` */
	uint32_t doorbells;		   /* its queues that have one in a pinned page; atomic */
	bool failed;			   /* by `urnic fault`: it takes no new objects */
	struct lock lock;		   /* RANK_OBJECTS */
	struct list objects[OBJECT_KINDS]; /* of struct object */
	struct list node;		   /* among the open contexts, and later the closed ones */
	bool closing;			   /* from the start of ibv_close_device() on */
	struct list leftovers; /* objects that were still there then: see objects_close() */
	bool pinned;	       /* a thread still waits for an event, so the memory must stay */
	/* Newer libibverbs have more operations in front. Theirs read as absent. */
	void *newer_ops[32];
	struct verbs_context verbs; /* ends with the program's ibv_context */
};

/* In each of the following, `ibv` is the part that the program sees. */

/* A thread domain. */
struct td {
	struct ibv_td ibv;
	struct object object;
	lane_set lanes; /* of its QPs */
};

/* A protection domain, or a parent domain. */
struct pd {
	struct ibv_pd ibv;
	struct object object;
	struct pd *protection;			   /* itself, or a parent domain's PD */
	struct td *td;				   /* a parent domain's; may be NULL */
	struct ibv_parent_domain_init_attr parent; /* its allocators, if any */
};

/* A block of device memory. */
struct dm {
	struct ibv_dm ibv;
	uint64_t newer_fields[4]; /* of struct ibv_dm in later headers; they read as 0 */
	struct object object;
	char *memory;  /* pages of our own */
	size_t length; /* in bytes */
};

/* A memory region. */
struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct region region; /* what the key table points to */
	struct dm *dm;	      /* that it lies in, or NULL */
	void *mapping;	      /* our own, of the descriptor that it was made from; or NULL */
	size_t mapping_size;
};

/* A memory window. */
struct mw {
	struct ibv_mw ibv;
	struct object object;
	struct region region; /* what the key table points to */
};

/* An address handle. */
struct ah {
	struct ibv_ah ibv;
	struct object object;
	struct route route;   /* copied into each request that names the handle */
	uint32_t static_kbps; /* 0 for the port's own rate */
	struct gid_hold gid;
};

/* A queue's memory, which a parent domain's allocator may have supplied. */
struct buffer {
	void *memory;
	struct pd *allocator;	  /* that parent domain, or NULL */
	uint64_t resource;	  /* what its allocator was told that the memory is for */
	struct charge charge;	  /* on a card that pins its queues */
	struct context *doorbell; /* which counts its doorbell; may be NULL */
};

/* A completion channel. */
struct channel {
	struct ibv_comp_channel ibv;
	struct event_queue events; /* behind its descriptor */
	lane_set lanes;		   /* of its CQs */
};

struct verbs_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	void *newer_ops[8];   /* of struct ibv_cq_ex in later headers; they read as absent */
	struct cq ring;	      /* what the engines fill */
	lane_set lanes;	      /* of its QPs */
	uint32_t full_polls;  /* counts the polls that found it not empty */
	bool single_threaded; /* the program has promised that, so polls need no lock */
	bool armed_late; /* for --check: it was armed after a completion was due, and not polled
			    since */
	struct lock batch_lock; /* covers `current`, and the fields of `ex` that show it */
	struct cqe current;	/* between ibv_start_poll() and ibv_end_poll() */

	struct object object;
	struct buffer buffer;		  /* holds the ring's entries */
	struct pd *parent_domain;	  /* may be NULL */
	struct event completion, overrun; /* for its channel, and for its context */
};

struct verbs_srq {
	struct ibv_srq ibv;
	struct srq ring; /* what the engines take from */
	struct object object;
	struct buffer buffer; /* holds the ring's entries */
	struct watch *watch;  /* see verbs/watch/watch.h; may be NULL */
	struct event limit, fatal;
	struct ibv_cq *cq;     /* of one that is not basic */
	struct lane_srq place; /* likewise */
	struct xrcd *xrcd;     /* of an XRC SRQ */
	enum ibv_srq_type type;
	uint32_t cq_handle; /* unless it is a basic one */
};

enum qp_event {
	QP_EVENT_FATAL,
	QP_EVENT_REQ_ERR,
	QP_EVENT_ACCESS_ERR,
	QP_EVENT_COMM_EST,
	QP_EVENT_SQ_DRAINED,
	QP_EVENT_LAST_WQE,
	QP_EVENTS,
};

extern const enum ibv_event_type qp_event_types[QP_EVENTS];

/* The requests between ibv_wr_start() and ibv_wr_complete(), which lie past the queue's head. */
struct batch {
	struct lock lock;		/* outside the lane's */
	uint32_t count;			/* so far */
	int err;			/* the first, which ibv_wr_complete() returns */
	struct send_wqe *wqe;		/* the newest */
	bool needs_data, needs_address; /* the calls that must still follow for it */
};

struct verbs_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *newer_ops[8];	 /* of struct ibv_qp_ex in later headers; they read as absent */
	struct lane *lane;	 /* whose lock covers `engine` */
	uint32_t max_message;	 /* in bytes */
	uint16_t max_inline;	 /* in bytes; more is a mistake, or does not fit */
	uint16_t inline_room;	 /* what an entry has room for, which may be more */
	uint8_t max_read_sge;	 /* the most scatter entries in a READ */
	uint16_t max_tso_header; /* in bytes */
	uint8_t send_flags;	 /* those that the QP's type has */
	uint16_t ops;		 /* a bit for each enum wqe_op that the QP's type has */
	uint8_t always_flags;	 /* WQE_SIGNALLED for sq_sig_all */
	bool checks_atomics;	 /* see struct provider */
	bool locks_batches;	 /* has ibv_wr_*(), and no thread domain */
	struct qp engine;	 /* its transport; an XRC receive QP has only the kind here */

	struct batch batch;
	struct ibv_qp_cap cap;	  /* as the program was told */
	uint16_t most_inline;	  /* in bytes, with what is forgiven */
	uint64_t send_ops_flags;  /* which ibv_wr_*() the program asked for */
	bool extended;		  /* ibv_qp_to_qp_ex() works on it */
	bool was_modified;	  /* ibv_modify_qp() has been called on it */
	bool block_own_multicast; /* it does not get what it sends to a group */
	uint32_t groups;	  /* how many it is attached to */
	struct object object;
	struct buffer buffer;		       /* holds both queues' entries */
	struct watch *send_watch, *recv_watch; /* see verbs/watch/watch.h; may be NULL */
	struct resource *resources;	       /* its responder's */
	struct tagged_message *tagged;	       /* with a tag matching SRQ */
	struct rss *rss;		       /* of an RSS QP */
	struct object *rss_table;	       /* likewise */
	struct xrcd *xrcd;		       /* of an XRC receive QP */
	struct xrc_handle target;	       /* likewise */
	struct gid_hold gid;		       /* that of its address vector */
	struct event events[QP_EVENTS];	       /* indexed by enum qp_event */
};

/* A receive queue for RSS. */
struct verbs_wq {
	struct ibv_wq ibv;
	struct object object;
	struct verbs_qp inner; /* of the kind QP_WORK_QUEUE */
};

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline uint32_t device_of(struct ibv_context *context)
{
	return to_context(context)->listener.device;
}

/* The host as this context's device sees it. `refresh` asks the kernel first. */
static inline void context_port_info(struct ibv_context *context, struct port_info *info,
				     bool refresh)
{
	port_info_get(info, refresh);
	port_info_select(info, device_of(context));
}

#define to_pd(handle) container_of(handle, struct pd, ibv)
#define to_mr(handle) container_of(handle, struct mr, ibv)
#define to_cq(handle) container_of(handle, struct verbs_cq, ibv)
#define to_srq(handle) container_of(handle, struct verbs_srq, ibv)
#define to_wq(handle) container_of(handle, struct verbs_wq, ibv)
#define to_qp(handle) container_of(handle, struct verbs_qp, ibv)

/* `cq` may be NULL. */
static inline lane_set cq_lanes(struct ibv_cq *cq)
{
	return cq ? load_relaxed(&to_cq(cq)->lanes) : 0;
}

/* Polls of the CQ run this lane from now on. `cq` may be NULL. */
static inline void cq_add_lane(struct ibv_cq *cq, const struct lane *lane)
{
	if (!cq)
		return;
	atomic_or(&to_cq(cq)->lanes, lane_as_set(lane));
	if (cq->channel)
		atomic_or(&container_of(cq->channel, struct channel, ibv)->lanes,
			  lane_as_set(lane));
}

/* Explains a refusal by a verb that returns a pointer. */
#define refuse_null(err, ...) null_with(refuse(err, __VA_ARGS__))

/*
 * A mistake() after which a card hangs or the program's memory is corrupt. It is reported by
 * --check even together with --strict.
 */
#define misuse(result, ...) \
	(checking ? forgiven(__VA_ARGS__) : explain(__VA_ARGS__), strict ? (result) : 0)

/* Whether this thread has begun a batch under that lock, and not ended it. */
static inline bool batch_is_open_here(const struct lock *lock)
{
	return own_thread_id && load_relaxed(&lock->holder) == own_thread_id;
}

/* Verbs return their error, and some programs read errno instead. */
static inline int verb_result(int err)
{
	if (err)
		errno = err;
	return err;
}

/* Allocates a zeroed object whose struct object lies at `offset`. NULL with errno past the limit.
 */
void *object_new(struct ibv_context *context, enum object_kind kind, size_t size, size_t offset,
		 int (*destroy)(struct object *object));
#define OBJECT_NEW(context, kind, type, destroy) \
	((type *)object_new(context, kind, sizeof(type), offsetof(type, object), destroy))

/* Shows a finished object to `rdma resource`. What listing.c reads must then change atomically. */
static inline void object_publish(struct object *object)
{
	store_release(&object->published, true);
}

/* Hides it again. This comes before it lets go of its PD, which a listing reads. */
static inline void object_unpublish(struct object *object)
{
	store_release(&object->published, false);
}

/* Ends an object's destroy function. Keeps errno. */
void object_free(struct object *object);

/*
 * What each destroying verb does. Returns 0 or an errno. In a signal handler that has interrupted
 * another verb, which means exit(), it leaves the object to the end of the process.
 */
int object_destroy(struct object *object);

/* With --strict or --check, EINVAL for the context of an object that has been destroyed. */
static inline int context_check_handle(struct ibv_context *context)
{
	return wary() ? destroyed_check_context(context) : 0;
}

/* The same; or EBADF after ibv_close_device(), and EDEADLK for a verb that interrupts another. */
int context_check_open(struct ibv_context *context);
/* A part of that: returns 0, or EIO if its device has been removed. */
int context_check_present(struct ibv_context *context);

/* What it is, and the call that created it. The text lasts to the end of the enclosing block. */
#define OBJECT_TEXT_SIZE 320
#define OBJECT_TEXT(object) object_format(object, (char[OBJECT_TEXT_SIZE]){ 0 })
const char *object_format(const struct object *object, char text[OBJECT_TEXT_SIZE]);

/* Returns EBUSY while another object depends on this one. */
int object_check_unused(const struct object *object);

static inline void object_use(struct object *object)
{
	atomic_add(&object->users, 1);
}

static inline void object_release(struct object *object)
{
	atomic_add(&object->users, -1);
}

/* For an import. Returns 0, or an errno if the context has no such object. */
int object_find_shared(struct ibv_context *context, uint32_t handle, enum share_kind kind,
		       struct share_facts *facts);

/* Destroys it for this context alone. One that is still in use stays until the context is closed.
 */
void object_unimport(struct object *object);

/* In a destroy function: whether the object ends for the other contexts too. */
bool object_ends_for_all(const struct object *object, uint32_t handle);

/* A number for the `handle` fields, which programs only compare. */
uint32_t object_handle(void);

/* Withdraws an object's event, and waits for its acknowledgements unless the context is closing. */
void object_retire_event(struct object *object, struct event_queue *queue, struct event *event);

/*
 * Destroys all that the program left behind, but for the structs: libibverbs leaves those
 * allocated, and programs read them, or destroy them later.
 */
void objects_close(struct context *context);

/* Frees a closed context, now or with the last of those structs. */
void context_free(struct context *context);

/*
 * For a queue of `owner`, for which a card would pin `pinned` bytes. `pd` may be NULL. The memory
 * is not cleared. Returns false with errno.
 */
bool buffer_allocate(struct buffer *buffer, const struct object *owner, struct pd *pd, size_t size,
		     uint64_t pinned);
void buffer_free(struct buffer *buffer);
