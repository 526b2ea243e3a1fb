/* What leads frames to raw packet QPs: flow rules, their counters, and the tables of RSS. */
#pragma once

#include "objects/qp_state.h"

struct flow {
	struct object object;
	struct qp_object *qp;
	struct steering_rule rule;
};

struct flow_counters {
	struct object object;
	struct flow_totals totals; /* of all the flows that it has served */
	bool was_bound;		   /* a flow has named it */
};

/* The work queues over which an RSS QP spreads its frames. */
struct rss_table {
	struct object object;
	uint32_t size;
	struct qp *queues[];
};

/* The rule's `totals` are those of a struct flow_counters, or NULL. */
struct flow *flow_create(struct builder builder, struct qp_object *qp,
			 const struct steering_rule *rule);
struct flow_counters *flow_counters_create(struct builder builder);

/* `size` is a power of two. `queue` gives each entry: a QP_WORK_QUEUE of the same context. */
struct rss_table *rss_table_create(struct builder builder, uint32_t size,
				   struct qp_object *(*queue)(const void *list, uint32_t index),
				   const void *list);
