/* Keeps the process's lanes, and follows the agent, the ports and the process's own life. */
#include "device/card.h"

#include "base/log.h"
#include "client/component.h"
#include "client/fork.h"
#include "client/plugs.h"
#include "client/session.h"
#include "device/commands.h"
#include "device/placement.h"
#include "device/progress.h"
#include "device/wiring.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "engine/qp.h"
#include "host/interfaces.h"
#include "link/shm/references.h"

/* How long exit() waits for a lane's lock: 0.1 s in all. */
#define EXIT_LOCK_TRIES 2000
#define EXIT_LOCK_NAP (50 * MICROSECOND)
#define QUIESCE_NAP (20 * MICROSECOND)

/* Whether a freeze has all the lanes' locks, and whether it has lent them: see quiesce_frozen(). */
enum freeze {
	NOT_FROZEN,
	FROZEN,
	LENT,
};

/*
 * Pollers hold no lock on the way to a lane, so none is freed while a context is open. One that
 * dies leaves `live`, and stays behind for the QPs that it had.
 */
static struct {
	struct mutex mutex;
	struct lane_table table;
	struct list all_lanes;
	struct lane_commons commons;
	uint32_t session; /* whose shared state `commons` has; 0 for none */
	struct progress progress;
	struct list listeners;
	struct port_info info;	     /* as the listeners know it */
	uint32_t down;		     /* a bit for each device whose port is held down */
	uint32_t lives[MAX_DEVICES]; /* those of the devices when their lanes were opened */
	uint32_t next_serial;	     /* for a listener */
	uint8_t epoch; /* for the next QP, so that it differs from the last with its number */
	struct wakeups wakeups; /* for the events that the listeners raise */
	uint32_t freeze;	/* enum freeze; atomic */
} card = { MUTEX_INIT(RANK_CARD), .all_lanes = LIST_INIT(card.all_lanes),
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

static struct port_state port_of(uint32_t device)
{
	return port_state_of(&card.info, device, card.down >> device & 1);
}

/* Cuts the lane off from its peers, and ends its QPs. */
static void fail_lane(struct lane *lane)
{
	lane_lock(lane);
	lane_drain(lane);
	lane_kick(lane);
	lane_revoke(lane, (struct revocation){ .what = REVOKE_ALL });
	lane_abandon(lane);
	for (uint32_t i = 0; i < QPS_PER_LANE && lane->occupants; i++)
		if (lane->engine.qps[i])
			qp_enter_error(lane->engine.qps[i]);
	lane_unlock(lane);
	store_release(&card.table.live, card.table.live & ~(1U << lane->index));
}

int card_call(struct message *message)
{
	return session_call_in(card.session, message, NULL);
}

static void close_lane_id(uint32_t lane_id)
{
	card_call(&(struct message){ .type = MESSAGE_CLOSE_LANE, .lane.lane_id = lane_id });
}

static void fail_lanes(uint32_t devices)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		if (devices >> lane->device & 1) {
			fail_lane(lane);
			close_lane_id(lane->engine.lane_id);
		}
	}
}

static void remove_unplugged(void)
{
	uint32_t devices = 0;

	for (uint32_t device = 0; device < MAX_DEVICES; device++) {
		uint32_t life = plugs_life(device);

		devices |= (uint32_t)(card.lives[device] != life) << device;
		card.lives[device] = life;
	}
	fail_lanes(devices);
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (listener->removed || listener->life == card.lives[listener->device])
			continue;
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
		fail_lane(lane);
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

/* Makes sure that `commons` has the present session's shared state. Returns 0 or an errno. */
static int follow_session(void)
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

static bool change_freeze(uint32_t from, uint32_t to)
{
	return __atomic_compare_exchange_n(&card.freeze, &from, to, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_RELAXED);
}

static void lock_lanes(void)
{
	for_each_lane(lane, &card.table, ALL_LANES)
		lane_lock(lane);
	store_fenced(&card.freeze, FROZEN);
}

static void unlock_lanes(void)
{
	while (!change_freeze(FROZEN, NOT_FROZEN))
		sys_sleep(QUIESCE_NAP);
	for_each_lane(lane, &card.table, ALL_LANES)
		lane_unlock(lane);
}

/* The parent's QPs stay the parent's. The child's contexts and regions work, with new QPs. */
static void abandon_lanes(void)
{
	card.freeze = FROZEN;
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_abandon(lane);
		lane->lock.waiters = 0;
	}
}

static void in_child(void)
{
	card.table.live = 0;
	card.session = 0;
}

static int start(void)
{
	card_lock();
	udp_senders_init(&card.commons.senders);

	int err = waker_open(&card.commons.waker)
			  ?: progress_init(&card.progress, &card.table, &card.commons);

	if (!err)
		err = follow_session();
	port_info_get(&card.info, false);
	card_unlock();
	return err;
}

static void stop(void)
{
	struct lane_commons *commons = &card.commons;

	card_lock();
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		lane_release_held(lane);
		lane_unlock(lane);
		fail_lane(lane);
		close_lane_id(lane->engine.lane_id);
	}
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

	uint32_t down = follow_session() ? card.down : load_acquire(&card.commons.shared->down);

	card_unlock();
	/* Nobody has watched the interfaces meanwhile. */
	card_rescan(down);
}

static void renumbered(void)
{
	progress_watch_afresh(&card.progress);
}

static struct component component = { MESSAGE_OPEN_COMMANDS, start,  stop,
				      commands_take,	     resume, renumbered,
				      &card.progress.worker };

/* A receiver may exit the moment that it has its message, while another thread has yet to send the
 * ACK. */
static __attribute__((destructor)) void finish_at_exit(void)
{
	if (memory_is_borrowed() || reentered())
		return;
	if (explaining)
		component_await_feed(COMPONENT_CARD);
	for_each_lane(lane, &card.table, ALL_LANES) {
		/* Bounded, since the holder may be a thread that a debugger has stopped. */
		for (int try = 0; try < EXIT_LOCK_TRIES; try++) {
			if (lock_try_now(&lane->lock, RANK_LANE)) {
				lane_release_held(lane);
				lane_kick(lane);
				lane_unlock(lane);
				break;
			}
			sys_sleep(EXIT_LOCK_NAP);
		}
	}
}

int card_open(struct card_listener *listener)
{
	static const struct fork_hooks card_hooks = { card_lock, card_unlock, in_child };
	static const struct fork_hooks lane_hooks = { lock_lanes, unlock_lanes, abandon_lanes };

	on_fork(FORK_CARD, &card_hooks);
	on_fork(FORK_LANES, &lane_hooks);

	int err = component_get(COMPONENT_CARD, &component);

	if (err)
		return err;
	/* Only now that the feed is open, so that no removal is missed. */
	plugs_refresh();
	card_lock();
	remove_unplugged();

	bool is_there = listener->life == card.lives[listener->device];

	listener->serial = card.next_serial++;
	if (is_there)
		list_append(&card.listeners, &listener->node);
	card_unlock();
	if (!is_there)
		card_close();
	return is_there ? 0 : ENODEV;
}

void card_stop_listening(struct card_listener *listener)
{
	card_lock();
	list_remove(&listener->node);
	card_unlock();
}

void card_close(void)
{
	component_put(COMPONENT_CARD);
}

void card_list(struct object_listing *listing)
{
	card_lock();
	list_for_each(listener, &card.listeners, struct card_listener, node)
		if (!listener->removed)
			listener->list(listener, listing);
	card_unlock();
}

/* The agent grants an `optional` lane only while it has plenty. Returns NULL with errno. */
static struct lane *open_lane(uint32_t device, bool optional)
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
	struct lane_plan plan = {
		&card.commons,		settings_get(),
		session_capture(),	.index = (uint32_t)__builtin_ctz(~card.table.live),
		.device = device,	.lane_id = message.lane.lane_id,
		.port = port_of(device)
	};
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

static struct lane *choose_lane(uint32_t device, lane_set preferred, bool raw)
{
	struct placement choice =
		placement_choose(card.table.lanes, card.table.live, device, preferred, raw);
	struct lane *fresh = choice.wants_new ? open_lane(device, choice.lane) : NULL;

	if (fresh || choice.lane)
		return fresh ?: choice.lane;
	return refuse(NULL, "create_qp refused: this process cannot have another lane: %s",
		      strerrordesc_np(errno));
}

uint32_t card_fail(uint32_t devices)
{
	uint32_t contexts = 0;

	card_lock();
	fail_lanes(devices);
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (devices >> listener->device & 1 && !listener->removed) {
			explain("the device fails, as `urnic fault` asks");
			listener->notify(listener, CARD_FAILED, &card.wakeups);
			contexts++;
		}
	}
	card_unlock();
	return contexts;
}

static void tell_of_port(struct card_listener *listener, bool was_active)
{
	struct port_state port = port_of(listener->device);

	if (port.active == was_active)
		return;
	listener->notify(listener, port.active ? CARD_PORT_UP : CARD_PORT_DOWN, &card.wakeups);
	if (!port.active)
		explain("the port is down: %s",
			port.held_down ? "`urnic fault` holds it" : "so is its interface");
}

static bool gids_differ(const struct port_info *one, const struct port_info *other, uint32_t device)
{
	size_t each = (size_t)port_info_gids_each(one), first = port_info_rail(one, device) * each;

	return memcmp(one->gids + first, other->gids + first, each * sizeof(*one->gids)) != 0;
}

void card_rescan(uint32_t down)
{
	struct port_info info;
	bool was_active[MAX_DEVICES], new_gids[MAX_DEVICES];

	port_info_get(&info, true);
	/* Second, or a deleted interface could show as a port that is down. */
	plugs_refresh();
	/* As on Linux, an id has its DEVICE_REMOVAL before its context fails. */
	plugs_announce();
	card_lock();
	remove_unplugged();

	for (uint32_t device = 0; device < MAX_DEVICES; device++) {
		was_active[device] = port_of(device).active;
		new_gids[device] = gids_differ(&info, &card.info, device);
	}
	card.info = info;
	card.down = down;
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		lane_set_port(lane, port_of(lane->device));
		lane_read_interfaces(lane, settings_get());
		lane_unlock(lane);
	}
	list_for_each(listener, &card.listeners, struct card_listener, node) {
		if (listener->removed)
			continue;
		tell_of_port(listener, was_active[listener->device]);
		if (new_gids[listener->device])
			listener->notify(listener, CARD_GIDS_CHANGED, &card.wakeups);
	}
	card_unlock();
}

struct lane *card_lane(uint32_t index)
{
	return load_acquire(&card.table.live) >> index & 1 ? load_acquire(&card.table.lanes[index])
							   : NULL;
}

static void attach(struct lane *lane, struct qp *qp)
{
	invariant(lane->occupants <= QPS_PER_LANE);
	/* Numbers go round, so that a late packet does not find a new QP under an old number. */
	while (lane->engine.qps[++lane->next_qp_index % QPS_PER_LANE])
		;
	qp->epoch = card.epoch++;
	qp_attach(&lane->engine, qp, lane->next_qp_index % QPS_PER_LANE);
}

/* `qp` may be NULL. */
static struct lane *join(struct qp *qp, uint32_t device, lane_set preferred)
{
	int err = component_ensure(COMPONENT_CARD) ?: session_keep();
	bool raw = qp && qp_has_frames(qp);

	if (err)
		return null_with(err);
	card_lock();
	err = follow_session();

	struct lane *lane = err ? null_with(err) : choose_lane(device, preferred, raw);

	if (lane) {
		lane_lock(lane);
		lane->has_raw_qps |= raw;
		store_relaxed(&lane->occupants, lane->occupants + 1);
		if (qp)
			attach(lane, qp);
		lane_unlock(lane);
	}
	card_unlock();
	return lane;
}

struct lane *card_add_qp(struct qp *qp, uint32_t device, lane_set preferred)
{
	return join(qp, device, preferred);
}

struct lane *card_join(uint32_t device, lane_set preferred)
{
	return join(NULL, device, preferred);
}

void card_leave(struct lane *lane)
{
	card_lock();
	lane_lock(lane);
	store_relaxed(&lane->occupants, lane->occupants - 1);
	lane_unlock(lane);
	card_unlock();
}

void card_remove_qp(struct lane *lane, struct qp *qp)
{
	card_lock();
	lane_lock(lane);
	lane_drain(lane);
	lane_revoke_qp(lane, qp);
	lane_count_network(lane, -lane_uses_network(lane, qp));
	/* The next QP gets this number. */
	if (qp->gated && gate_reuses_number(qp))
		lane->next_qp_index = qpn_index(qp_number(qp)) - 1;
	qp_detach(qp);
	lane_kick(lane);
	store_relaxed(&lane->occupants, lane->occupants - 1);
	lane_unlock(lane);
	card_unlock();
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

/* One thread often drives both ends of a connection, and polls only one of them. */
static void help_another(lane_set others)
{
	static THREAD_LOCAL uint32_t last_helped;
	lane_set later = others & ~((2ULL << last_helped) - 1);

	last_helped = (uint32_t)__builtin_ctz(later ?: others);

	struct lane *lane = load_acquire(&card.table.lanes[last_helped]);

	if (load_relaxed(&lane->user) == &this_thread && load_relaxed(&lane->occupants))
		lane_poll(lane);
}

void card_poll(lane_set lanes, bool may_help)
{
	lane_set others = load_acquire(&card.table.live) & ~lanes;
	bool worked = false;

	for_each_lane(lane, &card.table, lanes) {
		lane_claim(lane);
		worked |= lane_poll(lane);
	}
	if (!worked && others && may_help)
		help_another(others);
}

void card_hand_over(lane_set lanes)
{
	for_each_lane(lane, &card.table, ALL_LANES)
		if (lanes >> lane->index & 1 || load_relaxed(&lane->user) == &this_thread)
			lane_hand_over(lane);
}

void card_drain_lanes(lane_set lanes)
{
	for_each_lane(lane, &card.table, lanes) {
		lane_lock(lane);
		lane_drain(lane);
		lane_unlock(lane);
	}
}

void card_drain(void)
{
	card_drain_lanes(ALL_LANES);
}

static void visit_qp(const struct qp *qp, void (*visit)(const struct qp *qp, const void *argument),
		     const void *argument)
{
	if (qp->srq)
		lock_take(&qp->srq->lock, RANK_SRQ);
	visit(qp, argument);
	if (qp->srq)
		lock_release(&qp->srq->lock, RANK_SRQ);
}

static void visit_lane(struct lane *lane, void (*visit)(const struct qp *qp, const void *argument),
		       const void *argument)
{
	for (uint32_t i = 0, left = lane->occupants; i < QPS_PER_LANE && left; i++) {
		struct qp *qp = lane->engine.qps[i];

		if (!qp)
			continue;
		left--;
		visit_qp(qp, visit, argument);
	}
}

void card_visit_qps(void (*visit)(const struct qp *qp, const void *argument), const void *argument)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		visit_lane(lane, visit, argument);
		lane_unlock(lane);
	}
}

void card_visit_qp(uint32_t qpn, void (*visit)(const struct qp *qp, const void *argument),
		   const void *argument)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);

		const struct qp *qp = engine_find_qp(&lane->engine, qpn);

		if (qp)
			visit_qp(qp, visit, argument);
		lane_unlock(lane);
	}
}

/*
 * fork() freezes the lanes, and then waits for the allocator's locks. An allocator that is
 * unmapping a region holds one of those, so it borrows the frozen lanes instead of waiting for
 * them.
 */
static bool quiesce_frozen(struct lane *lane, struct revocation revocation)
{
	if (load_relaxed(&card.freeze) != FROZEN || !change_freeze(FROZEN, LENT))
		return false;

	bool quiet = references_revoke(&lane->local.link, revocation);

	store_fenced(&card.freeze, FROZEN);
	return quiet;
}

static bool quiesce(struct lane *lane, struct revocation revocation)
{
	if (!lock_take_unless(&lane->lock, RANK_LANE, &card.freeze))
		return quiesce_frozen(lane, revocation);
	/* Bytes that --hostile keeps back could not be put off a second time. */
	if (lane->hostile && !lane->dead) {
		gates_settle(&lane->engine);
		lane_kick(lane);
	}

	bool quiet = references_revoke(&lane->local.link, revocation);

	lane_unlock(lane);
	return quiet;
}

void card_quiesce(uint32_t key)
{
	for_each_lane(lane, &card.table, ALL_LANES)
		while (!quiesce(lane, (struct revocation){ .what = REVOKE_REGION, .number = key }))
			sys_sleep(QUIESCE_NAP);
}

void card_take_requests(void (*answer)(void), uint64_t *name, uint32_t *key)
{
	if (component_ensure(COMPONENT_CARD))
		return;
	card_lock();
	store_release(&card.commons.answer_requests, answer);
	*name = card.commons.waker.name;
	*key = card.commons.waker.request_key;
	card_unlock();
}

bool card_make_request(uint64_t name, uint32_t key)
{
	card_lock();

	bool sent = waker_request(&card.commons.waker, name, key);

	card_unlock();
	return sent;
}
