/* The rules of the QP state machine: which attributes each transition needs and allows. */
#pragma once

#include "engine/state.h"

const char *qp_state_name(enum ibv_qp_state state);

/* The state that a modification leads to. */
static inline enum ibv_qp_state qp_target(const struct qp *qp, const struct ibv_qp_attr *attr,
					  unsigned int mask)
{
	return mask & IBV_QP_STATE ? attr->qp_state : (enum ibv_qp_state)qp->state;
}

/* Checks all of a modification but its address. Returns 0 or an errno. */
int qp_check_modify(const struct qp *qp, const struct ibv_qp_attr *attr, unsigned int mask);
