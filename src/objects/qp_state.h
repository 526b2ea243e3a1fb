/* A QP of any kind. */
#pragma once

#include "device/xrc.h"
#include "engine/dc_state.h"
#include "host/gid_uses.h"
#include "objects/srq.h"

#define QP_EVENTS 8

struct qp_object {
	struct object object; /* an OBJECT_WQ for QP_WORK_QUEUE, and otherwise an OBJECT_QP */
	/* As in its plan. */
	struct pd *pd;
	struct srq_object *srq;
	bool blocks_own_multicast;

	struct ibv_qp_cap cap; /* as the program is told */
	uint16_t most_inline;  /* in bytes, with what is forgiven */
	uint32_t groups;       /* how many multicast groups it is attached to; atomic */
	struct gid_use gid;    /* that of its address vector */
	struct buffer buffer;  /* holds both queues' entries */
	struct watch *send_watch, *recv_watch; /* see check/watch/watch.h; may be NULL */
	struct event events[QP_EVENTS];

	/* All else that a post reads lies in this one line. The lane's lock covers `engine`. */
	struct lane *lane __attribute__((aligned(CACHE_LINE)));
	uint32_t max_message;	 /* in bytes */
	uint16_t max_inline;	 /* in bytes; more is a mistake, or does not fit */
	uint16_t inline_room;	 /* what an entry has room for, which may be more */
	uint16_t max_tso_header; /* in bytes */
	uint32_t ops;		 /* a bit for each enum wqe_op that it can send */
	uint8_t kind;		 /* enum qp_kind */
	uint8_t max_read_sge;	 /* the most scatter entries in a READ */
	uint8_t send_flags;	 /* those that its kind has */
	uint8_t always_flags;	 /* WQE_SIGNALLED if it signals all */
	bool checks_atomics;	 /* see struct provider */
	bool locks_batches;	 /* the front end's: a post must wait for another thread's batch */

	union {
		struct qp engine __attribute__((aligned(CACHE_LINE)));
		struct xrc_handle target; /* of QP_XRC_RECV, which runs in its domain's lanes */
	};

	/* Only an RSS QP, a DC initiator, and one with a tag matching SRQ is allocated with this.
	 */
	union {
		struct rss rss;
		struct tagged_message tagged;
		struct dc_initiator initiator;
	} extra[];
};

static inline bool qp_has_queues(const struct qp_object *qp)
{
	return qp->kind != QP_XRC_RECV;
}
