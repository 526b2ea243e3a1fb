/* Fails the lanes of what has gone, and tells the listeners of each change. */
#include "device/listeners.h"

#include "base/log.h"
#include "base/trace.h"
#include "client/plugs.h"
#include "client/session.h"
#include "device/lanes.h"
#include "device/rules.h"
#include "device/wiring.h"
#include "host/interfaces.h"

/* Those of the devices when their lanes were opened. Under the card's mutex. */
static uint32_t lives[MAX_DEVICES];

static void remove_unplugged(void)
{
	uint32_t devices = 0;

	for (uint32_t device = 0; device < MAX_DEVICES; device++) {
		uint32_t life = plugs_life(device);

		devices |= (uint32_t)(lives[device] != life) << device;
		lives[device] = life;
	}
	card_fail_lanes(devices);
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (listener->removed || listener->life == lives[listener->device])
			continue;
		trace_mark(TRACE_ORDER, .detail = ORDER_REMOVE_DEVICE);
		explain("the device is removed: `urnic fault` has unplugged it, or its interface is deleted");
		store_release(&listener->removed, true);
		listener->notify(listener, CARD_REMOVED, &card.wakeups);
	}
}

/* This agent knows nothing of our QP numbers, and will give them to others. */
static void lose_session(void)
{
	bool had_qps = false;

	for_each_lane(lane, &card.table, ALL_LANES) {
		had_qps |= lane->occupants;
		card_fail_lane(lane);
	}
	card.session = 0;
	if (!had_qps)
		return;
	complain(
		"the agent has died, and the next could not take over, so this process's QPs have failed");
	list_for_each(listener, &card.listeners, struct card_listener, node)
		if (!listener->removed)
			listener->notify(listener, CARD_LOST_AGENT, &card.wakeups);
}

int card_follow_session(void)
{
	struct lane_commons *commons = &card.commons;
	uint32_t session = session_number();
	struct fd_list fds = { 0 };

	if (card.session && card.session == session)
		return 0;
	lose_session();

	int err = session_call_in(session, &(struct message){ .type = MESSAGE_SHARED_STATE }, &fds);
	/* The old one stays mapped, since dead lanes point into it. */
	struct shared_state *shared =
		err ? null_with(err) : sys_map_part(fds.fds[0], 0, sizeof(*shared));

	if (!shared) {
		err = errno;
		fd_list_close(&fds);
		return err;
	}
	fd_drop(&commons->memory_fd);
	fd_keep(&commons->memory_fd, fds.fds[0]);
	commons->shared = shared;
	waker_set_key(&commons->waker, shared->wake_key);
	card.session = session;
	card.down = load_acquire(&shared->down);
	return 0;
}

bool card_start_listening(struct card_listener *listener)
{
	static uint32_t next_serial;

	plugs_refresh();
	card_lock();
	remove_unplugged();

	bool is_there = listener->life == lives[listener->device];

	listener->serial = next_serial++;
	if (is_there)
		list_append(&card.listeners, &listener->node);
	card_unlock();
	return is_there;
}

void card_stop_listening(struct card_listener *listener)
{
	card_lock();
	list_remove(&listener->node);
	card_unlock();
}

void card_list(struct object_listing *listing)
{
	card_lock();
	list_for_each(listener, &card.listeners, struct card_listener, node)
		if (!listener->removed)
			listener->list(listener, listing);
	card_unlock();
}

uint32_t card_fail(uint32_t devices)
{
	uint32_t contexts = 0;

	card_lock();
	card_fail_lanes(devices);
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (devices >> listener->device & 1 && !listener->removed) {
			trace_mark(TRACE_ORDER, .detail = ORDER_FAIL_DEVICE);
			explain("the device fails, as `urnic fault` asks");
			listener->notify(listener, CARD_FAILED, &card.wakeups);
			contexts++;
		}
	}
	card_unlock();
	return contexts;
}

void card_note_ports(void)
{
	for (uint32_t device = 0; device < card.info.devices; device++)
		port_view_of(&card.views[device], &card.info, device, card.down >> device & 1);
}

static void tell_of_state(struct card_listener *listener, bool active)
{
	trace_mark(TRACE_ORDER, .detail = active ? ORDER_PORT_UP : ORDER_PORT_DOWN);
	listener->notify(listener, active ? CARD_PORT_UP : CARD_PORT_DOWN, &card.wakeups);
	if (!active)
		explain("the port is down: %s", card.down >> listener->device & 1
							? "`urnic fault` holds it"
						: in_subnet() ? "so is its link"
							      : "so is its interface");
}

/* A subnet's link may have gone down and come up again between two looks. */
static void tell_of_port(struct card_listener *listener, const struct port_view *old)
{
	const struct port_view *new = &card.views[listener->device];
	bool was_active = old->state == IBV_PORT_ACTIVE, active = new->state == IBV_PORT_ACTIVE;
	bool has_dropped = old->downs != new->downs;
	const bool changes[CARD_EVENTS] = {
		[CARD_LID_CHANGED] = old->lid != new->lid || old->lmc != new->lmc,
		[CARD_PKEYS_CHANGED] = memcmp(old->pkeys, new->pkeys, sizeof(new->pkeys)) != 0,
		[CARD_MANAGER_CHANGED] =
			old->manager_lid != new->manager_lid || old->manager_sl != new->manager_sl,
		[CARD_REREGISTER] = old->reregistrations != new->reregistrations,
	};

	if (was_active && (!active || has_dropped))
		tell_of_state(listener, false);
	for (int event = 0; event < CARD_EVENTS; event++)
		if (changes[event])
			listener->notify(listener, event, &card.wakeups);
	if (active && (!was_active || has_dropped))
		tell_of_state(listener, true);
}

static bool gids_differ(const struct port_info *one, const struct port_info *other, uint32_t device)
{
	size_t each = (size_t)port_info_gids_each(one), first = port_info_rail(one, device) * each;

	return memcmp(one->gids + first, other->gids + first, each * sizeof(*one->gids)) != 0;
}

void card_rescan(uint32_t down)
{
	struct port_info info;
	struct port_view views[MAX_DEVICES];
	bool new_gids[MAX_DEVICES];

	port_info_get(&info, true);
	/* Second, or a deleted interface could show as a port that is down. */
	plugs_refresh();
	/* As on Linux, an id has its DEVICE_REMOVAL before its context fails. */
	plugs_announce();
	card_lock();
	remove_unplugged();

	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		new_gids[device] = gids_differ(&info, &card.info, device);
	memcpy(views, card.views, sizeof(views));
	card.info = info;
	card.down = down;
	card_note_ports();
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		lane_read_rules(lane);
		lane_set_port(lane, card_port(lane->device));
		lane_expose_connections(lane);
		lane_read_interfaces(lane, settings_get());
		lane_unlock(lane);
	}
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (listener->removed)
			continue;
		tell_of_port(listener, &views[listener->device]);
		if (new_gids[listener->device])
			listener->notify(listener, CARD_GIDS_CHANGED, &card.wakeups);
	}
	card_unlock();
}
