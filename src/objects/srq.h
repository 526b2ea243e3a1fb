/* Shared receive queues. */
#pragma once

#include "device/srqs.h"
#include "objects/cq.h"
#include "objects/xrc.h"

struct srq_plan {
	enum ibv_srq_type type;
	struct pd *pd;
	uint32_t max_wr, max_sge;
	struct cq_object *cq;	/* unless it is a basic one */
	struct xrcd *xrcd;	/* of an XRC one */
	struct ibv_tm_cap tags; /* of one that matches tags */
};

struct srq_object {
	struct object object;
	struct srq ring __attribute__((aligned(CACHE_LINE))); /* what the engines take from */
	enum ibv_srq_type type;
	struct pd *pd;
	struct cq_object *cq;  /* NULL for a basic one */
	struct lane_srq place; /* of one with a CQ */
	struct buffer buffer;  /* holds the ring's entries */
	struct watch *watch;   /* see check/watch/watch.h; may be NULL */
	struct event events[2];
};

struct srq_object *srq_object_create(struct builder builder, const struct srq_plan *plan);
/* `mask` has IBV_SRQ_ flags. A new max_wr is replaced by what the SRQ has got. */
int srq_object_modify(struct srq_object *srq, struct ibv_srq_attr *attr, int mask);
int srq_object_query(struct srq_object *srq, struct ibv_srq_attr *attr);
