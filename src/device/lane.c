#include "device/lane.h"

#include <errno.h>
#include <sched.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "client/session.h"
#include "link/udp_socket.h"

#define RUNS_PER_CLOCK 8
#define DATAGRAMS_PER_RUN 16
#define DRAIN_RUNS 64
#define GRACE_POLLS 256
#define POLLS_PER_CHECK 128
#define NETWORK_POLLS_PER_YIELD 512

THREAD_LOCAL char this_thread;

static bool obtain_pair(uint32_t slot, uint32_t peer_slot, bool create, struct pair_grant *grant)
{
	struct message message = {
		.type = MESSAGE_PAIR,
		.lane = { .slot = slot, .peer_slot = peer_slot, .create = create }
	};
	struct fd_list fds = { 0 };
	int err = session_call(&message, &fds);

	if (!err) {
		grant->pair = sys_map(fds.fds[0], sizeof(struct pair));
		err = grant->pair ? 0 : errno;
	}
	if (!err) {
		grant->wake_fd = fds.count > 1 ? fds.fds[--fds.count] : -1;
		grant->generation = message.lane.generation;
		message.type = MESSAGE_PAIRED;
		session_call(&message, NULL);
	} else if (err != ENOENT && err != ECONNRESET) {
		complain("cannot share memory with another process: %s", strerrordesc_np(err));
	}
	fd_list_close(&fds);
	return !err;
}

void lane_init(struct lane *lane, struct board *board, uint32_t slot, const struct fd_list *sockets)
{
	struct engine *engine = &lane->engine;

	lane->record = &board->slots[slot];
	lane->user = &this_thread;
	lane->dormant = true;
	engine_init(engine, slot, &lane->record->counters);
	local_init(&lane->local, board, slot, &engine->sink);
	lane->local.peers.obtain = obtain_pair;
	udp_init(&lane->udp, &engine->sink, engine->counters,
		 sockets->count ? udp_socket_capacity(sockets->fds[0]) : 0);
	multicast_init(&lane->multicast, &lane->local, &lane->udp.link);
	engine->links[LINK_LOCAL] = &lane->local.link;
	engine->links[LINK_UDP] = &lane->udp.link;
	engine->links[LINK_MULTICAST] = &lane->multicast.link;

	for (uint32_t i = 0; i < sockets->count; i++)
		lane_add_socket(lane, sockets->fds[i], &in6addr_any);
	lane_set_attention(lane, ATTENTION_ARMED);
}

void lane_abandon(struct lane *lane, bool inherited)
{
	store_relaxed(&lane->dead, true);
	lane->dormant = false;
	lane->engine.counters = &lane->unreported;
	local_close(&lane->local, &lane->unreported);
	udp_close(&lane->udp, &lane->unreported, !inherited);
	while (lane->socket_count && !inherited)
		fd_close(lane->sockets[--lane->socket_count].fd);
	lane->socket_count = 0;
}

static int watch_socket(const struct lane *lane, int operation, int fd)
{
	struct epoll_event event = { .events = lane->sockets_watched ? EPOLLIN : 0,
				     .data.u32 = lane->index };

	return epoll_ctl(lane->epoll_fd, operation, fd, &event) ? errno : 0;
}

int lane_add_socket(struct lane *lane, int fd, const struct in6_addr *group)
{
	int err = lane->socket_count == MAX_LANE_SOCKETS ? ENOMEM
							 : watch_socket(lane, EPOLL_CTL_ADD, fd);

	if (err)
		fd_close(fd);
	else
		lane->sockets[lane->socket_count++] = (struct lane_socket){ fd, *group };
	return err;
}

void lane_remove_sockets(struct lane *lane, const struct in6_addr *group)
{
	for (uint32_t i = lane->socket_count; i--;) {
		if (gid_equal(&lane->sockets[i].group, group)) {
			fd_close(lane->sockets[i].fd);
			lane->sockets[i] = lane->sockets[--lane->socket_count];
		}
	}
}

void lane_set_attention(struct lane *lane, enum attention attention)
{
	/*
	 * A watched socket costs its sender a callback for each packet. Pollers leave the sockets
	 * alone while no QP uses them, but strays must still be counted.
	 */
	bool watch = attention >= ATTENTION_DROWSY || !lane->network_qps;

	uint32_t before = load_relaxed(&lane->record->attention);

	/* Senders did not fence until now, so the lane must not count as quiet yet. */
	lane->activity += before < ATTENTION_DROWSY && attention >= ATTENTION_DROWSY;
	if (before != attention)
		store_fenced(&lane->record->attention, attention);
	if (lane->sockets_watched == watch)
		return;
	lane->sockets_watched = watch;
	for (uint32_t i = 0; i < lane->socket_count; i++)
		watch_socket(lane, EPOLL_CTL_MOD, lane->sockets[i].fd);
}

/* A lone packet is handed on at once; a stream is read in runs, so that one ACK covers many. */
static unsigned int poll_sockets(struct lane *lane, unsigned int datagrams)
{
	unsigned int packets = 0;

	for (uint32_t i = 0; i < lane->socket_count; i++) {
		for (unsigned int n = 0, got = 1; n < datagrams && got; n++) {
			got = udp_receive(&lane->udp, lane->sockets[i].fd);
			packets += got;
			/* The sender's window should not close while we read. */
			if (got > 1) {
				engine_transmit(&lane->engine);
				udp_flush(&lane->udp);
			}
		}
	}
	lane->streaming = packets;
	return packets;
}

static bool needs_fresh_time(const struct lane *lane)
{
	return lane->network_qps || lane->engine.paced_qps;
}

static void transmit(struct lane *lane)
{
	if (engine_has_work(&lane->engine))
		engine_transmit(&lane->engine);
	udp_flush(&lane->udp);
	local_flush(&lane->local);
}

static unsigned int keep_time(struct lane *lane)
{
	struct engine *engine = &lane->engine;
	nanos now = engine->now = needs_fresh_time(lane) ? engine->now : sys_now();
	unsigned int work = local_watch(&lane->local, now);

	/* After a long time off the core, the awaited ACK may be waiting in the socket. */
	if (now >= engine->timers.next && lane->streaming)
		work += poll_sockets(lane, 4 * DATAGRAMS_PER_RUN);
	if (timers_due(&engine->timers, now))
		timers_run(&engine->timers, now);
	return work;
}

static unsigned int run(struct lane *lane, bool thorough, bool sockets)
{
	if (unlikely(lane->dead))
		return 0;
	if (needs_fresh_time(lane))
		lane->engine.now = sys_now();

	unsigned int work = local_poll(&lane->local, thorough);

	if (sockets)
		work += poll_sockets(lane, lane->streaming ? DATAGRAMS_PER_RUN : 1);
	/* Reading the clock takes as long as the rest of an empty poll. */
	if (thorough || ++lane->untimed_runs % RUNS_PER_CLOCK == 0 || (sockets && !work))
		work += keep_time(lane);
	work += engine_has_work(&lane->engine);
	transmit(lane);
	lane->activity += work;
	return work;
}

unsigned int lane_run(struct lane *lane, bool thorough)
{
	return run(lane, thorough, lane->network_qps);
}

unsigned int lane_run_sockets(struct lane *lane)
{
	return run(lane, true, true);
}

static void rouse(struct lane *lane)
{
	if (unlikely(lane->dormant)) {
		lane->dormant = false;
		sys_signal(lane->wake_fd);
	}
}

void lane_drain(struct lane *lane)
{
	for (int i = 0; i < DRAIN_RUNS && run(lane, true, true); i++)
		rouse(lane);
}

void lane_count_network(struct lane *lane, int change)
{
	lane->network_qps += (uint32_t)change;
	uint32_t attention = load_relaxed(&lane->record->attention);

	if (change && !lane->dead && attention < ATTENTION_DROWSY)
		lane_set_attention(lane, attention);
}

void lane_kick(struct lane *lane)
{
	bool timed = !list_empty(&lane->engine.timers.fresh);

	if (lane->dead || (!timed && !engine_has_work(&lane->engine) && !lane->udp.batch.packets &&
			   list_empty(&lane->local.peers.dirty)))
		return;
	transmit(lane);
	lane->activity++;
	rouse(lane);
}

void lane_doorbell(struct lane *lane, struct qp *qp)
{
	lane_claim(lane);
	if (needs_fresh_time(lane))
		lane->engine.now = sys_now();
	engine_doorbell(qp);
	transmit(lane);
	lane->activity++;
	rouse(lane);
}

/* A poller that shares its core with the peer that it waits for only delays the answer. */
static bool should_yield(struct lane *lane, uint32_t idle_polls)
{
	rouse(lane);
	if (lane->dead)
		return false;
	return local_shares_core(&lane->local, (uint32_t)sched_getcpu()) ||
	       (lane->network_qps && idle_polls % NETWORK_POLLS_PER_YIELD == 0);
}

bool lane_poll(struct lane *lane)
{
	uint32_t idle_polls = load_relaxed(&lane->idle_polls) + 1;
	uint32_t grace = load_relaxed(&lane->grace);
	unsigned int work = 0;
	bool yield = false;

	if (lock_try(&lane->lock)) {
		/* After arming, a program polls once more and sleeps: that poll must miss nothing.
		 */
		work = lane_run(lane, grace);
		if (work)
			rouse(lane);
		else if (idle_polls % POLLS_PER_CHECK == 0)
			yield = should_yield(lane, idle_polls);
		lane_unlock(lane);
	} else {
		cpu_relax();
		yield = idle_polls % (8 * POLLS_PER_CHECK) == 0;
	}

	store_relaxed(&lane->polls, load_relaxed(&lane->polls) + 1 + work);
	store_relaxed(&lane->idle_polls, work ? 0 : idle_polls);
	if (grace && !work)
		store_relaxed(&lane->grace, grace - 1);
	if (yield)
		sched_yield();
	return work;
}

void lane_hand_over(struct lane *lane)
{
	store_relaxed(&lane->grace, GRACE_POLLS);
	lane_lock(lane);
	if (!lane->dead && load_relaxed(&lane->record->attention) == ATTENTION_POLLED) {
		lane_set_attention(lane, ATTENTION_ARMED);
		lane_run(lane, true);
	}
	lane_unlock(lane);
}
