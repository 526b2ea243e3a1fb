/* How a change to an XRC receive QP reaches every lane that has it open, in any process. */
#pragma once

#include "client/events.h"
#include "engine/state.h"

struct lane;

/* One of the program's handles to a receive QP. Under the lane's lock. */
struct xrc_handle {
	struct list node; /* linked while it is open */
	void (*raise)(struct xrc_handle *handle, enum ibv_event_type event,
		      struct wakeups *wakeups);
	uint32_t domain, target;
	uint32_t life, told; /* the events of that life that it has raised */
};

/* Both need the lane's lock. The second returns whether there was any news. */
void xrc_announce(struct engine *engine, uint32_t target);
bool lane_take_xrc_news(struct lane *lane);
