/* Wakes the lanes of a domain, which then raise the events of their handles. */
#include "device/xrc_news.h"

#include "device/lane_state.h"
#include "engine/xrc_responder.h"

/* Every lane with a handle or a responder has the domain open. */
void xrc_announce(struct engine *engine, uint32_t target)
{
	struct lane *lane = container_of(engine, struct lane, engine);
	struct shared_state *shared = lane->xrc->shared;
	uint32_t domain = load_relaxed(&shared->xrc.targets[target].domain) % MAX_XRC_DOMAINS;

	for (uint32_t lane_id = 0; !lane->dead && lane_id < MAX_LANE_IDS; lane_id++) {
		if (lane_id_set_has(&shared->xrc.domains[domain].users, lane_id)) {
			store_fenced(&shared->lanes[lane_id].xrc_news, 1);
			shared_lane_wake(&shared->lanes[lane_id], &lane->commons->waker);
		}
	}
}

static void raise_events(struct lane *lane, struct xrc_handle *handle)
{
	const struct xrc_target *target = &lane->xrc->engine.targets[handle->target];
	uint32_t life = xrc_progress(target).life, events = load_acquire(&target->events);
	uint32_t fresh = events & ~(life == handle->life ? handle->told : 0);

	handle->life = life;
	handle->told = events;
	for (; fresh; fresh &= fresh - 1)
		handle->raise(handle, (enum ibv_event_type)__builtin_ctz(fresh), &lane->wakeups);
}

bool lane_take_xrc_news(struct lane *lane)
{
	if (!load_relaxed(&lane->record->xrc_news) || !atomic_swap(&lane->record->xrc_news, 0))
		return false;
	xrc_follow_all(&lane->engine);
	list_for_each(handle, &lane->xrc->handles, struct xrc_handle, node)
		raise_events(lane, handle);
	return true;
}
