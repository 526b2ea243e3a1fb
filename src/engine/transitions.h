/* The rules of the QP state machine: which attributes each transition needs and allows. */
#pragma once

#include "engine/state.h"

const char *qp_state_name(enum ibv_qp_state state);

/* What the checks of a modification go by. */
struct qp_standing {
	uint32_t qpn;
	enum qp_kind kind;
	enum ibv_qp_state state;
	enum ibv_mtu path_mtu;
	bool draining;
	bool in_subnet; /* so it has a table of P_Keys, and may have several paths */
	bool has_alternate;
};

static inline struct qp_standing qp_standing(const struct qp *qp)
{
	return (struct qp_standing){ .qpn = qp_number(qp),
				     .kind = qp->kind,
				     .state = qp->state,
				     .path_mtu = qp->attr.path_mtu,
				     .draining = qp->req.draining,
				     .in_subnet = qp->engine->port.pkeys,
				     .has_alternate = qp->attr.alt_port_num };
}

/* The state that a modification leads to. */
static inline enum ibv_qp_state qp_target(enum ibv_qp_state from, const struct ibv_qp_attr *attr,
					  unsigned int mask)
{
	return mask & IBV_QP_STATE ? attr->qp_state : from;
}

/* Checks all of a modification but its address. Returns 0 or an errno. */
int qp_check_modify(const struct qp_standing *qp, const struct ibv_qp_attr *attr,
		    unsigned int mask);
