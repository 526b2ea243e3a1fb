/* The program's handles. Each lies in front of its object, `own`, in one block of memory. */
#pragma once

#include "objects/ah.h"
#include "objects/flow.h"
#include "objects/mr.h"

struct verbs_device {
	struct context own;
	/* Newer libibverbs have more operations in front. Theirs read as absent. */
	void *newer_ops[32];
	struct verbs_context verbs; /* ends with the program's ibv_context */
};

struct verbs_channel {
	struct ibv_comp_channel ibv;
	struct channel own;
};

struct verbs_pd {
	struct ibv_pd ibv;
	struct ibv_parent_domain_init_attr parent; /* a parent domain's allocators, if any */
	struct pd own;
};

struct verbs_dm {
	struct ibv_dm ibv;
	uint64_t newer_fields[4]; /* of struct ibv_dm in later headers; they read as 0 */
	struct dm own;
};

struct verbs_counters {
	struct ibv_counters ibv;
	/* How often each total is attached at each index. They add up there. */
	struct {
		uint32_t packets, bytes;
	} points[MAX_FLOW_COUNTERS];
	struct flow_counters own;
};

struct verbs_cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	void *newer_ops[8];	/* of struct ibv_cq_ex in later headers; they read as absent */
	struct lock batch_lock; /* covers `current`, and the fields of `ex` that show it */
	struct cqe current;	/* between ibv_start_poll() and ibv_end_poll() */
	bool wide_entries;	/* with --mlx5dv, its CQEs have 128 bytes */
	struct cq_object own;
};

/* The requests between ibv_wr_start() and ibv_wr_complete(), which lie past the queue's head. */
struct batch {
	struct lock lock;		/* outside the lane's */
	uint32_t count;			/* so far */
	int err;			/* the first, which ibv_wr_complete() returns */
	struct send_wqe *wqe;		/* the newest */
	bool needs_data, needs_address; /* the calls that must still follow for it */
	uint64_t send_ops_flags;	/* which ibv_wr_*() the program asked for */
};

struct verbs_qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	void *newer_ops[8];  /* of struct ibv_qp_ex in later headers; they read as absent */
	uint64_t direct[16]; /* the same for mlx5dv_wr_*(): see mlx5/batch.c */
	struct batch batch;
	struct qp_object own;
};

/* Verbs return their error, and some programs read errno instead. */
static inline int verb_result(int err)
{
	if (err)
		errno = err;
	return err;
}

/* Defines to_NAME(), which gives the object behind a struct ibv_NAME or NULL, and destroy_NAME().
 */
#define HANDLE(name, type)                                                                         \
	static inline struct type *to_##name(struct ibv_##name *ibv)                               \
	{                                                                                          \
		return ibv ? &container_of(ibv, struct verbs_##name, ibv)->own : NULL;             \
	}                                                                                          \
	static inline int destroy_##name(struct ibv_##name *ibv)                                   \
	{                                                                                          \
		return verb_result(                                                                \
			object_destroy(&container_of(ibv, struct verbs_##name, ibv)->own.object)); \
	}

/* The same, with the struct, for a handle that has nothing else. */
#define PLAIN_HANDLE(name, type)       \
	struct verbs_##name {          \
		struct ibv_##name ibv; \
		struct type own;       \
	};                             \
	HANDLE(name, type)

HANDLE(pd, pd)
HANDLE(dm, dm)
HANDLE(counters, flow_counters)
HANDLE(cq, cq_object)
PLAIN_HANDLE(td, td)
PLAIN_HANDLE(mr, mr)
PLAIN_HANDLE(mw, mw)
PLAIN_HANDLE(ah, ah)
PLAIN_HANDLE(xrcd, xrcd)
PLAIN_HANDLE(srq, srq_object)
PLAIN_HANDLE(wq, qp_object)
PLAIN_HANDLE(flow, flow)
PLAIN_HANDLE(rwq_ind_table, rss_table)

#define to_qp(handle) (&container_of(handle, struct verbs_qp, ibv)->own)
#define to_channel(handle) (&container_of(handle, struct verbs_channel, ibv)->own)
#define to_context(handle) (&container_of(handle, struct verbs_device, verbs.context)->own)
#define device_of(handle) (to_context(handle)->listener.device)
#define to_verbs_cq(handle) container_of(handle, struct verbs_cq, ex)
#define batch_of(qp) (&container_of(qp, struct verbs_qp, own)->batch)

/* The handle of any object, or NULL for NULL. */
#define handle_of(own) object_handle(OBJECT_OF(own))

/* Fills in a new object's handle, a `type`, and gives that; NULL for NULL. Its locks start zeroed.
 */
#define SHOW(own, type, ...) \
	((own) ? (type *)memcpy(handle_of(own), &(type){ __VA_ARGS__ }, sizeof(type)) : NULL)

extern const struct front_end verbs_front_end;

static inline struct builder on(struct ibv_context *context)
{
	return (struct builder){ .front = &verbs_front_end, .context = to_context(context) };
}

/* Whether this thread has begun a batch under that lock, and not ended it. */
static inline bool batch_is_open_here(const struct lock *lock)
{
	return own_thread_id && load_relaxed(&lock->holder) == own_thread_id;
}

/* `size` is that of the CQEs that libmlx5 would make, or 0 for what the environment says. */
struct ibv_cq_ex *verbs_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				  long size);

/* With --strict or --check. Whenever a context is opened; the first one lends its verbs. */
void graveyard_init(const struct verbs_context *opened);
/* What a destroyed handle then has for its context. */
struct ibv_context *graveyard_context(void);
