/*
 * XRC on a lane: the domains and receive QPs that it holds. The calls that return an
 * int return 0 or an errno.
 */
#pragma once

#include "abi/protocol.h"
#include "device/lane.h"

/* One of the program's handles to a receive QP. Under the lane's lock. */
struct xrc_handle {
	struct list node; /* linked while it is open */
	void (*raise)(struct xrc_handle *handle, enum ibv_event_type event,
		      struct wakeups *wakeups);
	uint32_t domain, target;
	uint32_t life, told; /* the events of that life that it has raised */
};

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

/* The rest are for this folder. The first two need the lock. */

/* For `urnic fault qp`. Returns whether the lane holds a receive QP of that number. */
bool lane_fail_target(struct lane *lane, uint32_t number);
/* Returns whether there was any. */
bool lane_take_xrc_news(struct lane *lane);

void lane_free_xrc(struct lane *lane);
