/* From the attributes of ibv_create_qp_ex() to a plan. */
#pragma once

#include "objects/qp_plan.h"

/* Returns 0, or an errno for what only this API can get wrong. qp_check_plan() does the rest. */
int plan_from_attr(struct qp_plan *plan, const struct ibv_context *context,
		   const struct ibv_qp_init_attr_ex *attr);
