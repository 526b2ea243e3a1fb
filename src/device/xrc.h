/*
 * XRC on a lane: the domains and receive QPs that it has open. The calls that return an
 * int return 0 or an errno.
 */
#pragma once

#include "abi/protocol.h"
#include "device/lane.h"
#include "device/xrc_news.h"

/* The lanes that have had a domain. More domains on the same lane cost least. */
lane_set xrc_lanes(void);

/* `request` has the file and the flags, and gets the domain's number. */
int lane_open_domain(struct lane *lane, struct message_xrc *request);
void lane_close_domain(struct lane *lane, uint32_t domain);

/* `handle` has its `raise` and its domain. With `create`, it gets the number of a new target. */
int lane_open_target(struct lane *lane, struct xrc_handle *handle, bool create);
void lane_close_target(struct lane *lane, struct xrc_handle *handle);

/* As lane_modify_qp(), lane_query_qp() and lane_peek_qp(). */
int lane_modify_target(struct lane *lane, const struct xrc_handle *handle,
		       const struct qp_change *change);
void lane_query_target(struct lane *lane, const struct xrc_handle *handle,
		       struct ibv_qp_attr *attr);
bool lane_peek_target(struct lane *lane, const struct xrc_handle *handle, struct ibv_qp_attr *attr);

/* For `urnic fault qp`, under the lock. Returns whether the lane has a receive QP of that number.
 */
bool lane_fail_target(struct lane *lane, uint32_t number);
