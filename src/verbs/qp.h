/* Making a QP with a handle of libibverbs', for the front ends that hand out such handles. */
#pragma once
#include <infiniband/verbs.h>

#include "objects/qp_plan.h"

/* An XRC receive QP has no use for its `pd`, but librdmacm reads that back. */
struct ibv_qp *verbs_create_qp(struct ibv_context *context, const struct qp_plan *plan,
			       void *qp_context, struct ibv_pd *pd);
