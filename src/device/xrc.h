/*
 * XRC on a lane: the domains and receive QPs that it holds, and its SRQs. The calls that return an
 * int return 0 or an errno.
 */
#pragma once

#include "abi/protocol.h"
#include "device/lane.h"

/* One of the program's handles to a receive QP. Under the lane's lock. */
struct xrc_handle {
	struct list node;
	struct qp *qp; /* stays in RESET, and only raises the events */
	uint32_t domain, target;
	uint32_t life, told; /* the events of that life that it has raised */
};

/* The lanes that have had a domain. More domains on the same lane cost least. */
lane_set xrc_lanes(void);

/* `request` has the file and the flags, and gets the domain's number. */
int lane_open_domain(struct lane *lane, struct message_xrc *request);
void lane_close_domain(struct lane *lane, uint32_t domain);

/* `handle` has its QP and its domain. With `create`, it gets the number of a new target. */
int lane_open_target(struct lane *lane, struct xrc_handle *handle, bool create);
void lane_close_target(struct lane *lane, struct xrc_handle *handle);

/* The SRQ takes the number of `qp`, which has its CQ, and gets the requests that name it. */
void lane_add_xrc_srq(struct lane *lane, struct qp *qp, struct srq *srq, uint32_t domain);
void lane_remove_xrc_srq(struct lane *lane, struct qp *qp);

/* The rest are for this folder. */

int lane_modify_target(struct lane *lane, const struct qp *qp, const struct qp_change *change,
		       const struct route *route);
/* These three need the lock. */
/* For `urnic fault qp`. Returns whether the lane holds a receive QP of that number. */
bool lane_fail_target(struct lane *lane, uint32_t number);
void lane_query_target(const struct lane *lane, const struct qp *qp, struct ibv_qp_attr *attr);
/* Returns whether there was any. */
bool lane_take_xrc_news(struct lane *lane);

void lane_free_xrc(struct lane *lane);
