/*
 * A lane, as the verbs see it: what runs a QP. A lane is an engine with its links, under one lock.
 * It is a card of its own to its peers, with its own QP numbers, rings and sockets, so threads on
 * different lanes share nothing. Each function here takes that lock itself.
 */
#pragma once

#include "device/lane_set.h"
#include "device/run.h"
#include "engine/steering.h"
#include "engine/transitions.h"

/* The set that has only this lane. */
lane_set lane_as_set(const struct lane *lane);

/* The arguments of ibv_modify_qp(), with what had to be found out before the lock was taken. */
struct qp_change {
	const struct ibv_qp_attr *attr;
	unsigned int mask;
	struct route route;	/* IBV_QP_AV's */
	struct route alternate; /* IBV_QP_ALT_PATH's */
	int route_err;		/* why there is none; a wrong mask is reported before this */
	uint8_t local_mtu;	/* the most that a card would carry to a QP of this host */
	uint8_t port_mtu;	/* as the program would see it now, as enum ibv_mtu */
};

/* The rest that return an int return 0 or an errno. */

/* Checks the change and makes it. What has arrived is first dealt with in the old state. */
int lane_modify_qp(struct lane *lane, struct qp *qp, const struct qp_change *change);
/* Gives its requests and its READ responses these elements of engine/schedule.h. */
int lane_schedule_qp(struct lane *lane, struct qp *qp, uint32_t requests, uint32_t responses);
int lane_limit_rate(struct lane *lane, struct qp *qp, const struct ibv_qp_rate_limit_attr *attr);
/* See qp_give_resources(). */
void lane_give_resources(struct lane *lane, struct qp *qp, struct resource *resources,
			 uint32_t count);
/* Takes what has arrived first, so that the answer is up to date. */
void lane_query_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr);
/* For another thread than the QP's user. Returns false if the QP is gone, or the lane is dead. */
bool lane_peek_qp(struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr);

/* Add and remove a raw packet QP's rule, and with the first and the last, the socket for them. */
int lane_add_rule(struct lane *lane, struct steering_rule *rule);
void lane_remove_rule(struct lane *lane, struct steering_rule *rule);

/* For a QP that has outlived its lane: returns a dead lane that is never freed. */
struct lane *lane_adopt_orphan(struct qp *qp);

/* For this folder, under the lock: the checks of lane_modify_qp(). */
int lane_check_change(const struct lane *lane, const struct qp_standing *qp,
		      const struct qp_change *change);
