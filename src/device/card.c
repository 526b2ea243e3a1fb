#include "device/card.h"

#include <sched.h>

#include "base/log.h"
#include "client/session.h"
#include "device/orders.h"
#include "device/placement.h"
#include "device/progress.h"
#include "device/tapping.h"
#include "device/wiring.h"
#include "engine/completion.h"
#include "engine/qp.h"
#include "host/interfaces.h"

#define EXIT_LOCK_TRIES 2000

/*
 * A lane is never freed, since pollers hold no lock on the way to it. One that dies is replaced
 * in `lanes`, and stays behind for the QPs that it had.
 */
static struct {
	pthread_mutex_t mutex; /* outside the lanes' locks; ibv_dereg_mr() does not take it */
	struct lane *lanes[MAX_LANES];
	lane_set live;
	struct board *board; /* NULL until the progress thread runs */
	struct session session;
	struct progress progress;
	struct list listeners;
	uint32_t next_serial;

	struct view view; /* as the listeners know it */
	uint32_t down;
	uint8_t epoch;
} card = { .mutex = PTHREAD_MUTEX_INITIALIZER, .listeners = LIST_INIT(card.listeners) };

#define for_each_lane(lane, set)                                                                \
	for (lane_set left_ = (set)&load_acquire(&card.live); left_; left_ &= left_ - 1)        \
		for (struct lane *lane = load_acquire(&card.lanes[__builtin_ctz(left_)]); lane; \
		     lane = NULL)

#define ALL_LANES UINT32_MAX

static void fail_lane(struct lane *lane)
{
	lane_lock(lane);
	lane_drain(lane);
	lane_kick(lane);
	lane_abandon(lane, false);
	for (uint32_t i = 0; i < QPS_PER_LANE; i++)
		if (lane->engine.qps[i])
			qp_enter_error(lane->engine.qps[i]);
	lane_unlock(lane);
}

/* The next agent knows nothing of our QP numbers, and will give them to others. */
static void agent_lost(void)
{
	pthread_mutex_lock(&card.mutex);
	bool had_qps = false;
	for_each_lane(lane, ALL_LANES) {
		had_qps |= lane->qp_count;
		fail_lane(lane);
	}
	store_release(&card.live, 0);
	card.board = NULL;
	fd_close(card.progress.epoll_fd);
	fd_close(card.progress.orders_fd);
	session_end();
	if (had_qps) {
		complain("the agent has died, so this process's QPs have failed");
		list_for_each(listener, &card.listeners, struct card_listener, node)
			listener->notify(listener, CARD_LOST_AGENT);
	}
	pthread_mutex_unlock(&card.mutex);
	events_announce();
}

static void before_fork(void)
{
	pthread_mutex_lock(&card.mutex);
	for_each_lane(lane, ALL_LANES)
		lane_lock(lane);
}

static void in_parent(void)
{
	for_each_lane(lane, ALL_LANES)
		lane_unlock(lane);
	pthread_mutex_unlock(&card.mutex);
}

/* The parent's QPs stay the parent's. The child's contexts and regions work, with new QPs. */
static void in_child(void)
{
	for_each_lane(lane, ALL_LANES) {
		lane_abandon(lane, true);
		lane->lock = (struct lock){ 0 };
	}
	card.live = 0;
	card.board = NULL;
	pthread_mutex_unlock(&card.mutex);
}

/* A receiver may exit the moment that it has its message. Its ACK must still go out. */
static __attribute__((destructor)) void send_last_acks(void)
{
	if (explaining && load_relaxed(&card.board) && !session_is_borrowed())
		orders_await(card.progress.orders_fd);
	if (!load_acquire(&card.live) || session_is_borrowed())
		return;
	for_each_lane(lane, ALL_LANES) {
		/* Bounded: exit() may come from a signal handler that interrupted the lock's
		 * holder. */
		for (int try = 0; try < EXIT_LOCK_TRIES; try++) {
			if (lock_grab(&lane->lock)) {
				if (lane->taps.pool)
					lane_release_held(lane);
				lane_kick(lane);
				lane_unlock(lane);
				break;
			}
			sys_sleep(50 * MICROSECOND);
		}
	}
}

static int power_up(void)
{
	struct fd_list orders = { 0 };
	int err =
		session_claim(&card.session)
			?: session_call(&(struct message){ .type = MESSAGE_OPEN_ORDERS }, &orders);

	if (err) {
		/* So that the next try looks for a living agent. */
		if (err == ECONNRESET)
			session_end();
		return err;
	}

	struct board *board = sys_map(card.session.board_fd, sizeof(*board));

	card.progress = (struct progress){ .lanes = card.lanes,
					   .lane_mask = &card.live,
					   .orders_fd = orders.fds[0],
					   .take_orders = orders_take,
					   .agent_lost = agent_lost };
	err = board ? progress_start(&card.progress, card.session.wake_fd, card.session.socket)
		    : errno;
	if (err) {
		fd_list_close(&orders);
		sys_unmap(board, sizeof(*board));
		return err;
	}
	card.board = board;
	card.down = load_acquire(&board->down);
	view_get(&card.view, false);
	return 0;
}

int card_open(struct card_listener *listener)
{
	static const struct fork_hooks hooks = { before_fork, in_parent, in_child };
	int err = session_begin();

	if (err)
		return err;
	session_on_fork(FORK_CARD, &hooks);
	session_on_drain(card_drain);
	pthread_mutex_lock(&card.mutex);
	err = card.board ? 0 : power_up();
	if (!err) {
		listener->serial = card.next_serial++;
		list_append(&card.listeners, &listener->node);
	}
	pthread_mutex_unlock(&card.mutex);
	return err;
}

void card_close(struct card_listener *listener)
{
	pthread_mutex_lock(&card.mutex);
	list_remove(&listener->node);
	pthread_mutex_unlock(&card.mutex);
}

static void close_lane(struct lane *lane)
{
	session_call(
		&(struct message){ .type = MESSAGE_CLOSE_LANE, .lane.slot = lane->engine.slot },
		NULL);
}

static struct lane *open_lane(uint32_t device)
{
	struct message message = { .type = MESSAGE_OPEN_LANE, .lane.device = device };
	struct lane *lane = sys_pages(sizeof(*lane));
	struct fd_list sockets;
	int err = lane ? session_call(&message, &sockets) : ENOMEM;

	if (!err) {
		lane->index = (uint32_t)__builtin_ctz(~card.live);
		lane->device = device;
		lane->wake_fd = card.session.wake_fd;
		lane->epoll_fd = card.progress.epoll_fd;
		err = lane_init(lane, card.board, message.lane.slot, &sockets);
		if (err) {
			lane_abandon(lane, false);
			close_lane(lane);
		}
	}
	if (err) {
		sys_unmap(lane, sizeof(*lane));
		return null_with(
			refuse(err, "create_qp refused: this process cannot have another lane: %s",
			       strerrordesc_np(err)));
	}
	lane_set_down(lane, card.down >> device & 1);
	store_release(&card.lanes[lane->index], lane);
	store_release(&card.live, card.live | 1U << lane->index);
	return lane;
}

static struct lane *choose_lane(uint32_t device, lane_set preferred, bool raw)
{
	struct placement choice = placement_choose(card.lanes, card.live, device, preferred, raw);

	if (!choice.wants_new)
		return choice.lane;
	/* More lanes are only faster: if the host has none left, ours will do. */
	return (card.live == ALL_LANES
			? null_with(
				  refuse(ENOMEM,
					 "create_qp refused: all of this process's lanes are full"))
			: open_lane(device))
		       ?: choice.lane;
}

uint32_t card_fail(uint32_t devices)
{
	uint32_t contexts = 0;

	pthread_mutex_lock(&card.mutex);
	for_each_lane(lane, ALL_LANES) {
		if (devices >> lane->device & 1) {
			fail_lane(lane);
			store_release(&card.live, card.live & ~(1U << lane->index));
			close_lane(lane);
		}
	}
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (devices >> listener->device & 1) {
			explain("the device fails, as `urnic fault` asks");
			listener->notify(listener, CARD_FAILED);
			contexts++;
		}
	}
	pthread_mutex_unlock(&card.mutex);
	events_announce();
	return contexts;
}

void card_survey(uint32_t down)
{
	struct view view;

	view_get(&view, true);
	pthread_mutex_lock(&card.mutex);

	uint32_t was_inactive = card.view.active ? card.down : UINT32_MAX,
		 inactive = view.active ? down : UINT32_MAX;
	bool new_gids = view.networked && memcmp(view.gids, card.view.gids, sizeof(view.gids)) != 0;

	card.view = view;
	card.down = down;
	for_each_lane(lane, ALL_LANES) {
		lane_lock(lane);
		lane_set_down(lane, down >> lane->device & 1);
		lane_read_interfaces(lane);
		lane_unlock(lane);
	}
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if ((was_inactive ^ inactive) >> listener->device & 1)
			listener->notify(listener, inactive >> listener->device & 1 ? CARD_PORT_DOWN
										    : CARD_PORT_UP);
		if ((~was_inactive & inactive) >> listener->device & 1)
			explain("the port is down: %s",
				view.active ? "`urnic fault` holds it" : "so is its interface");
		if (new_gids)
			listener->notify(listener, CARD_GIDS_CHANGED);
	}
	pthread_mutex_unlock(&card.mutex);
	events_announce();
}

void card_list(struct object_listing *listing)
{
	pthread_mutex_lock(&card.mutex);
	list_for_each(listener, &card.listeners, struct card_listener, node)
		listener->list(listener, listing);
	pthread_mutex_unlock(&card.mutex);
}

struct lane *card_lane(uint32_t index)
{
	return load_acquire(&card.live) >> index & 1 ? load_acquire(&card.lanes[index]) : NULL;
}

struct lane *card_add_qp(struct qp *qp, uint32_t device, lane_set preferred)
{
	pthread_mutex_lock(&card.mutex);
	int err = card.board ? 0 : power_up();
	struct lane *lane =
		err ? null_with(err) : choose_lane(device, preferred, qp->service == SERVICE_RAW);

	if (lane) {
		lane_lock(lane);
		/* Numbers go round, so that a late packet does not find a new QP under an old
		 * number. */
		while (lane->engine.qps[++lane->next_qp_index % QPS_PER_LANE])
			;
		lane->has_raw_qps |= qp->service == SERVICE_RAW;
		qp->epoch = card.epoch++;
		qp_attach(&lane->engine, qp, lane->next_qp_index % QPS_PER_LANE);
		store_relaxed(&lane->qp_count, lane->qp_count + 1);
		lane_unlock(lane);
	}
	pthread_mutex_unlock(&card.mutex);
	return lane;
}

void card_remove_qp(struct lane *lane, struct qp *qp)
{
	pthread_mutex_lock(&card.mutex);
	lane_lock(lane);
	lane_drain(lane);
	lane_count_network(lane, -lane_uses_network(lane, qp));
	qp_detach(qp);
	lane_kick(lane);
	store_relaxed(&lane->qp_count, lane->qp_count - 1);
	lane_unlock(lane);
	pthread_mutex_unlock(&card.mutex);
}

/* One thread often drives both ends of a connection, and polls only one of them. */
static void help_another(lane_set others)
{
	static THREAD_LOCAL uint32_t last_helped;
	lane_set later = others & ~((2ULL << last_helped) - 1);

	last_helped = (uint32_t)__builtin_ctz(later ?: others);

	struct lane *lane = load_acquire(&card.lanes[last_helped]);
	if (load_relaxed(&lane->user) == &this_thread && load_relaxed(&lane->qp_count))
		lane_poll(lane);
}

void card_poll(lane_set lanes, bool may_help)
{
	lane_set others = load_acquire(&card.live) & ~lanes;
	bool worked = false;

	for_each_lane(lane, lanes) {
		lane_claim(lane);
		worked |= lane_poll(lane);
	}
	if (!worked && others && may_help)
		help_another(others);
}

void card_hand_over(lane_set lanes)
{
	for_each_lane(lane, ALL_LANES)
		if (lanes >> lane->index & 1 || load_relaxed(&lane->user) == &this_thread)
			lane_hand_over(lane);
}

static void await_explanations(void)
{
	pthread_mutex_lock(&card.mutex);
	int fd = card.board ? card.progress.orders_fd : -1;
	pthread_mutex_unlock(&card.mutex);
	orders_await(fd);
}

void card_drain(void)
{
	if (explaining)
		await_explanations();
	for_each_lane(lane, ALL_LANES) {
		lane_lock(lane);
		lane_drain(lane);
		lane_unlock(lane);
	}
}

void card_quiesce(void)
{
	for_each_lane(lane, ALL_LANES) {
		lane_lock(lane);
		lane_unlock(lane);
	}
}
