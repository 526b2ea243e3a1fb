/* Starts the card with the first context, and stops it with the last, at fork and at exit. */
#include "device/card.h"

#include "base/log.h"
#include "base/trace.h"
#include "client/component.h"
#include "client/exit.h"
#include "device/commands.h"
#include "device/freeze.h"
#include "device/lanes.h"
#include "device/progress.h"
#include "device/wiring.h"
#include "host/interfaces.h"

/* How long exit() waits for a lane's lock: 0.1 s in all. */
#define EXIT_LOCK_TRIES 2000
#define EXIT_LOCK_NAP (50 * MICROSECOND)

static void in_child(void)
{
	card.table.live = 0;
	card.session = 0;
}

static int start(void)
{
	trace_open(settings_get()->trace, (uint32_t)settings_get()->trace_buffer);
	card_lock();
	udp_senders_init(&card.commons.senders);

	int err = waker_open(&card.commons.waker) ?: progress_init();

	if (!err)
		err = card_follow_session();
	port_info_get(&card.info, false);
	card_note_ports();
	card_unlock();
	return err;
}

static void stop(void)
{
	struct lane_commons *commons = &card.commons;

	card_lock();
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		lane_send_delayed(lane);
		lane_unlock(lane);
	}
	card_fail_lanes(UINT32_MAX);
	/* A forked child that failed to start the card still has its parent's contexts. */
	if (list_empty(&card.listeners)) {
		list_for_each_safe(lane, &card.all_lanes, struct lane, node)
			lane_free(lane);
		sys_unmap(commons->shared, sizeof(*commons->shared));
		commons->shared = NULL;
	}
	udp_senders_close(&commons->senders);
	fd_drop(&commons->memory_fd);
	fd_drop(&commons->waker.fd);
	fd_drop(&commons->epoll_fd);
	card.session = 0;
	card_unlock();
}

static void resume(void)
{
	card_lock();

	uint32_t down =
		card_follow_session() ? card.down : load_acquire(&card.commons.shared->down);

	card_unlock();
	/* Nobody has followed the interfaces meanwhile. */
	card_rescan(down);
}

static void renumbered(void)
{
	progress_rebuild_epoll();
}

static struct component component = { MESSAGE_OPEN_COMMANDS, start,  stop,
				      commands_take,	     resume, renumbered,
				      &progress_worker };

/* A receiver may exit as soon as it has its message, before the ACK has left. */
static void finish_at_exit(void)
{
	if (explaining)
		component_await_feed(COMPONENT_CARD);
	for_each_lane(lane, &card.table, ALL_LANES) {
		/* Bounded, since the holder may be a thread that a debugger has stopped. */
		for (int try = 0; try < EXIT_LOCK_TRIES; try++) {
			if (lock_try_now(&lane->lock, RANK_LANE)) {
				lane_send_delayed(lane);
				lane_end_change(lane);
				break;
			}
			sys_sleep(EXIT_LOCK_NAP);
		}
	}
}

int card_open(struct card_listener *listener)
{
	static const struct fork_hooks card_hooks = { card_lock, card_unlock, in_child };

	on_fork(FORK_CARD, &card_hooks);
	on_fork(FORK_LANES, &lane_fork_hooks);
	on_process_end(EXIT_CARD, finish_at_exit);

	int err = component_get(COMPONENT_CARD, &component);

	if (err)
		return err;
	/* Only now that the feed is open, so that no removal is missed. */
	if (card_start_listening(listener))
		return 0;
	card_close();
	return ENODEV;
}

void card_close(void)
{
	component_put(COMPONENT_CARD);
}

int card_open_senders(bool ipv4)
{
	card_lock();

	int err = udp_senders_open(&card.commons.senders, ipv4);

	card_unlock();
	return err;
}

int card_open_all_senders(void)
{
	int err = settings_get()->netdev_count ? card_open_senders(true) ?: card_open_senders(false)
					       : 0;

	return err == EAFNOSUPPORT ? 0 : err;
}
