/* What the card allows of a QP. */
#pragma once

#include "objects/qp_plan.h"
#include "objects/srq.h"

/* Whether the plan is sound, and within the card's limits. */
int qp_check_plan(const struct context *context, const struct qp_plan *plan);

/* Whether this kind of QP fills in checksums, and has TSO. */
bool has_ip_offload(enum qp_kind kind);

/* A bit for each enum wqe_op that the card lacks, and for each that this kind can send on it. */
uint32_t lacking_ops(void);
uint32_t ops_of_kind(enum qp_kind kind);

static inline bool plan_matches_tags(const struct qp_plan *plan)
{
	return plan->srq && plan->srq->type == IBV_SRQT_TM;
}
