/* What other verbs need of QPs. */
#pragma once

#include "verbs/objects.h"

/*
 * For attributes that are known to be sound. The PD and either CQ may be NULL. It joins one of
 * `lanes` if it can, or with 0 that of its CQs. The caller publishes it. Returns NULL with errno.
 */
struct verbs_qp *qp_new(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
			lane_set lanes);

/*
 * An inner QP gives another object a place in a lane, and a queue that completes into a CQ. The
 * program never sees it. If that CQ overruns, `fatal` is raised for `element`. `qp` is zeroed.
 * Returns false with errno.
 */
bool qp_open_inner(struct verbs_qp *qp, const struct object *owner,
		   struct ibv_qp_init_attr_ex *attr, lane_set lanes, enum ibv_event_type fatal,
		   void *element);
void qp_close_inner(struct verbs_qp *qp);
