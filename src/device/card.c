#include "device/card.h"

#include <sched.h>

#include "base/log.h"
#include "client/session.h"
#include "device/progress.h"
#include "engine/completion.h"
#include "engine/qp.h"

#define MIN_SPREAD 4
#define MAX_SPREAD 16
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
	session_end();
	if (had_qps) {
		complain("the agent has died, so this process's QPs have failed");
		list_for_each(listener, &card.listeners, struct card_listener, node)
			listener->failed(listener);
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
	if (!load_acquire(&card.live) || session_is_borrowed())
		return;
	for_each_lane(lane, ALL_LANES) {
		/* Bounded: exit() may come from a signal handler that interrupted the lock's
		 * holder. */
		for (int try = 0; try < EXIT_LOCK_TRIES; try++) {
			if (lock_grab(&lane->lock)) {
				if (lane->network_qps)
					engine_hurry(&lane->engine);
				lane_kick(lane);
				lane_unlock(lane);
				break;
			}
			sys_sleep(50 * MICROSECOND);
		}
	}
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
	list_append(&card.listeners, &listener->node);
	pthread_mutex_unlock(&card.mutex);
	return 0;
}

void card_close(struct card_listener *listener)
{
	pthread_mutex_lock(&card.mutex);
	list_remove(&listener->node);
	pthread_mutex_unlock(&card.mutex);
}

static int power_up(void)
{
	int err = session_claim(&card.session);

	if (err)
		return err;

	struct board *board = sys_map(card.session.board_fd, sizeof(*board));

	card.progress = (struct progress){ .lanes = card.lanes,
					   .lane_mask = &card.live,
					   .agent_lost = agent_lost };
	err = board ? progress_start(&card.progress, card.session.wake_fd, card.session.socket)
		    : errno;
	if (err) {
		sys_unmap(board, sizeof(*board));
		return err;
	}
	card.board = board;

	return 0;
}

static int open_lane(uint32_t index)
{
	struct message message = { .type = MESSAGE_OPEN_LANE };
	struct lane *lane = sys_pages(sizeof(*lane));
	struct fd_list sockets;
	int err = lane ? session_call(&message, &sockets) : ENOMEM;

	if (err) {
		sys_unmap(lane, sizeof(*lane));
		return refuse(err, "create_qp refused: the agent has no lane for this process: %s",
			      strerrordesc_np(err));
	}
	lane->index = index;
	lane->wake_fd = card.session.wake_fd;
	lane->epoll_fd = card.progress.epoll_fd;
	lane_init(lane, card.board, message.lane.slot, &sockets);
	store_release(&card.lanes[index], lane);
	store_release(&card.live, card.live | 1U << index);
	return 0;
}

static uint32_t load_of(uint32_t index)
{
	return card.live >> index & 1 ? card.lanes[index]->qp_count : 0;
}

/* Returns the index of the lane with the fewest QPs, or -1 if all are full. */
static int emptiest(lane_set candidates)
{
	int best = -1;

	for (int i = 0; i < MAX_LANES; i++)
		if (candidates >> i & 1 && load_of(i) < (best < 0 ? QPS_PER_LANE : load_of(best)))
			best = i;
	return best;
}

static struct lane *choose_lane(lane_set preferred)
{
	int index = emptiest(preferred & card.live);

	if (index < 0) {
		static long cores;

		cores = cores ?: sysconf(_SC_NPROCESSORS_CONF);
		index = emptiest((1U << CLAMP(2 * cores, MIN_SPREAD, MAX_SPREAD)) - 1);
	}
	if (index < 0)
		index = emptiest(ALL_LANES);

	int err = index < 0 ? ENOMEM : card.live >> index & 1 ? 0 : open_lane((uint32_t)index);

	/* More lanes are only faster: if the host has none left, ours will do. */
	if (err && (index = emptiest(card.live)) < 0)
		return null_with(err);
	return card.lanes[index];
}

struct lane *card_add_qp(struct qp *qp, lane_set preferred)
{
	pthread_mutex_lock(&card.mutex);
	int err = card.board ? 0 : power_up();
	struct lane *lane = err ? null_with(err) : choose_lane(preferred);

	if (lane) {
		lane_lock(lane);
		/* Numbers go round, so that a late packet does not find a new QP under an old
		 * number. */
		while (lane->engine.qps[++lane->next_qp_index % QPS_PER_LANE])
			;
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

void card_drain(void)
{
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
