/* Gets lanes from the agent, and gives them back. */
#include "device/lanes.h"

#include "base/log.h"
#include "client/session.h"
#include "device/run.h"
#include "device/wiring.h"
#include "engine/completion.h"

struct card_state card = { .mutex = MUTEX_INIT(RANK_CARD),
			   .all_lanes = LIST_INIT(card.all_lanes),
			   .commons = { .memory_fd = -1, .waker.fd = -1, .epoll_fd = -1 },
			   .listeners = LIST_INIT(card.listeners) };

void card_lock(void)
{
	mutex_lock(&card.mutex);
}

void card_unlock(void)
{
	mutex_unlock_and_wake(&card.mutex, &card.wakeups);
}

int card_call(struct message *message)
{
	return session_call_in(card.session, message, NULL);
}

struct port_state card_port(uint32_t device)
{
	return port_state_of(&card.info, device, card.down >> device & 1);
}

static void close_lane_id(uint32_t lane_id)
{
	card_call(&(struct message){ .type = MESSAGE_CLOSE_LANE, .lane.lane_id = lane_id });
}

struct lane *card_open_lane(uint32_t device, bool optional)
{
	struct message message = { .type = MESSAGE_OPEN_LANE,
				   .lane = { .device = device,
					     .optional = optional,
					     .wake_name = card.commons.waker.name } };
	struct fd_list sockets;

	if (card.table.live == ALL_LANES)
		return null_with(ENOMEM);

	/* In a lab, even a lane with no connection answers inquiries. */
	if (lab && udp_senders_open(&card.commons.senders, true))
		return NULL;

	int err = session_call_in(card.session, &message, &sockets);
	struct lane_plan plan = { &card.commons,
				  settings_get(),
				  session_capture(),
				  .index = (uint32_t)__builtin_ctz(~card.table.live),
				  .device = device,
				  .lane_id = message.lane.lane_id,
				  .port = card_port(device) };
	struct lane *lane = err ? null_with(err) : lane_new(&plan, &sockets);

	if (!lane) {
		int cause = errno;

		/* With EMFILE, only the reply's descriptors were lost. */
		if (!err || (err == EMFILE && message.lane.lane_id))
			close_lane_id(message.lane.lane_id);
		return null_with(cause);
	}
	list_append(&card.all_lanes, &lane->node);
	store_release(&card.table.lanes[lane->index], lane);
	store_release(&card.table.live, card.table.live | 1U << lane->index);
	return lane;
}

void card_fail_lane(struct lane *lane)
{
	lane_lock(lane);
	lane_drain(lane);
	lane_kick(lane);
	lane_revoke(lane, (struct revocation){ .what = REVOKE_ALL });
	lane_await_copies(lane);
	lane_abandon(lane);
	for (uint32_t i = 0; i < QPS_PER_LANE && lane->occupants; i++)
		if (lane->engine.qps[i])
			qp_enter_error(lane->engine.qps[i]);
	lane_unlock(lane);
	lane->failed_in = getpid();
	store_release(&card.table.live, card.table.live & ~(1U << lane->index));
}

void card_fail_lanes(uint32_t devices)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		if (devices >> lane->device & 1) {
			card_fail_lane(lane);
			close_lane_id(lane->engine.lane_id);
		}
	}
}
