/* Receives, keeps time and transmits, for whichever thread has the lane. */
#include "device/run.h"

#include <sched.h>
#include <sys/epoll.h>

#include "device/sockets.h"
#include "device/xrc_news.h"
#include "engine/completion.h"
#include "engine/fast_path.h"
#include "engine/gate/gate.h"
#include "engine/late_acks.h"
#include "engine/tracing.h"
#include "link/shm/references.h"

/* Reading the clock takes longer than the rest of an empty poll, so only some polls do. */
#define RUNS_PER_CLOCK 16
#define DATAGRAMS_PER_RUN 16
/* A peer that keeps sending must not keep a drain going for ever. */
#define DRAIN_RUNS 64
/* A datagram that is late, or not from a urnic, is in no mailbox. */
#define UNANNOUNCED_DELAY (200 * MICROSECOND)
#define MIN_REVOKE_NAP (10 * MICROSECOND)
#define MAX_REVOKE_NAP MILLISECOND

THREAD_LOCAL char this_thread;
static THREAD_LOCAL struct poller_policy poller;

void lane_set_attention(struct lane *lane, enum attention attention)
{
	/*
	 * An armed socket costs its sender a callback for each packet. Pollers leave the sockets
	 * alone while no QP uses them, but strays must still be counted.
	 */
	bool armed = attention >= ATTENTION_ARMING || !lane->network_qps;

	uint32_t before = load_relaxed(&lane->record->attention);

	/* Senders did not fence until now, so the lane must not count as quiet yet. */
	lane->activity += before < ATTENTION_ARMING && attention >= ATTENTION_ARMING;
	if (before != attention)
		store_fenced(&lane->record->attention, attention);
	if (lane->sockets_armed == armed)
		return;
	lane->sockets_armed = armed;
	for (uint32_t i = 0; i < lane->socket_count; i++)
		lane_epoll_socket(lane, EPOLL_CTL_MOD, lane->sockets[i].fd);
}

static unsigned int receive(struct lane *lane, const struct lane_socket *socket)
{
	if (likely(socket->kind == SOCKET_UDP))
		return udp_receive(&lane->udp, socket->fd);
	if (socket->kind == SOCKET_ROCE_FRAMES)
		return ethernet_receive_roce(&lane->ethernet, socket->fd);
	return ethernet_receive_frames(&lane->ethernet, socket->fd);
}

static void flush_network(struct lane *lane)
{
	udp_flush(&lane->udp);
	ethernet_flush(&lane->ethernet);
	late_acks_flushed(&lane->engine);
}

/* A lone packet is handed on at once; a stream is read in runs, so that one ACK covers many. */
static unsigned int poll_sockets(struct lane *lane, unsigned int datagrams)
{
	unsigned int packets = 0;

	for (uint32_t i = 0; i < lane->socket_count; i++) {
		for (unsigned int n = 0, got = 1; n < datagrams && got; n++) {
			got = receive(lane, &lane->sockets[i]);
			packets += got;
			/* The sender's window should not close while we read. */
			if (got > 1) {
				engine_transmit(&lane->engine);
				flush_network(lane);
			}
		}
	}
	lane->streaming = packets;
	return packets;
}

/* A group's datagrams and whole frames are not counted there. */
static bool has_mailbox(const struct lane *lane)
{
	return lane->udp.mailbox && lane->socket_count == 1 && lane->sockets->kind == SOCKET_UDP;
}

/* In a lab, senders count their datagrams. So there is one system call for each, and no other. */
static unsigned int poll_mailbox(struct lane *lane)
{
	uint32_t sent = load_acquire(lane->udp.mailbox), before = lane->udp.datagrams;
	uint32_t waiting = sent - lane->mail_read;

	if (!waiting && lane->engine.now < lane->next_look)
		return 0;
	lane->next_look = lane->engine.now + UNANNOUNCED_DELAY;

	uint32_t wanted = CLAMP(waiting, 1, DATAGRAMS_PER_RUN);
	unsigned int packets = poll_sockets(lane, wanted);
	uint32_t taken = lane->udp.datagrams - before;

	lane->mail_read = taken < wanted ? sent : lane->mail_read + taken;
	return packets;
}

static bool needs_fresh_time(const struct lane *lane)
{
	return lane->network_qps || lane->engine.paced_qps || lane->hostile;
}

static void transmit(struct lane *lane)
{
	if (engine_has_work(&lane->engine))
		engine_transmit(&lane->engine);
	flush_network(lane);
	local_flush(&lane->local);
}

static unsigned int keep_time(struct lane *lane)
{
	struct engine *engine = &lane->engine;
	nanos now = engine->now = needs_fresh_time(lane) ? engine->now : sys_now();
	unsigned int work = local_check_peers(&lane->local, now);

	if (unlikely(lane->xrc))
		work += lane_take_xrc_news(lane);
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

	unsigned int work = local_poll(&lane->local);

	if (sockets && !thorough && has_mailbox(lane))
		work += poll_mailbox(lane);
	else if (sockets)
		work += poll_sockets(lane, lane->streaming ? DATAGRAMS_PER_RUN : 1);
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

/* After any work, timers and peers need the progress thread to come by again. */
static void rouse(struct lane *lane)
{
	if (unlikely(lane->dormant)) {
		lane->dormant = false;
		waker_wake(&lane->commons->waker, lane->commons->waker.name);
	}
}

void lane_drain(struct lane *lane)
{
	for (int i = 0; i < DRAIN_RUNS && run(lane, true, true); i++)
		rouse(lane);
	if (unlikely(lane->hostile)) {
		gates_settle(&lane->engine);
		lane_kick(lane);
	}
}

void lane_revoke(struct lane *lane, struct revocation revocation)
{
	for (nanos nap = MIN_REVOKE_NAP; !references_revoke(&lane->local.link, revocation);
	     nap = MIN(2 * nap, MAX_REVOKE_NAP)) {
		lane_unlock(lane);
		sys_sleep(nap);
		lane_lock(lane);
	}
}

/* The QP, or with NULL every QP, begins no more of them until gates_drain() says otherwise. */
static void await_copies(struct lane *lane, struct qp *qp)
{
	for (nanos nap = MIN_REVOKE_NAP; !lane->dead && !gates_drain(&lane->engine, qp, true);
	     nap = MIN(2 * nap, MAX_REVOKE_NAP)) {
		lane_end_change(lane);
		sys_sleep(nap);
		lane_lock(lane);
	}
	lane_kick(lane);
}

void lane_await_copies(struct lane *lane)
{
	if (likely(!lane->engine.gates))
		return;
	await_copies(lane, NULL);
	gates_drain(&lane->engine, NULL, false);
}

void lane_revoke_qp(struct lane *lane, struct qp *qp)
{
	if (qp->gated)
		await_copies(lane, qp);
	if (qp->has_referred && !lane->dead)
		lane_revoke(lane, (struct revocation){ .what = REVOKE_QP,
						       .number = qp_number(qp),
						       .dest_qp = qp->dest_qp });
	if (qp->gated)
		gates_drain(&lane->engine, qp, false);
}

void lane_count_network(struct lane *lane, int change)
{
	lane->network_qps += (uint32_t)change;
	uint32_t attention = load_relaxed(&lane->record->attention);

	if (change && !lane->dead && attention < ATTENTION_ARMING)
		lane_set_attention(lane, attention);
}

void lane_kick(struct lane *lane)
{
	bool timed = !list_empty(&lane->engine.timers.fresh);

	if (lane->dead || (!timed && !engine_has_work(&lane->engine) && !lane->udp.batch.packets &&
			   !lane->ethernet.count && list_empty(&lane->local.peers.dirty)))
		return;
	transmit(lane);
	lane->activity++;
	rouse(lane);
}

void lane_end_change(struct lane *lane)
{
	lane_kick(lane);
	lane_unlock(lane);
}

bool lane_is_dead(const struct lane *lane)
{
	return load_relaxed(&lane->dead);
}

void lane_begin_post(struct lane *lane)
{
	lane_lock(lane);
}

void lane_take_arrivals(struct lane *lane)
{
	for (int i = 0; i < DRAIN_RUNS && lane_run(lane, true); i++)
		rouse(lane);
}

/* Returns whether that was all that the QP had to send. */
static bool send_small(struct lane *lane, struct qp *qp)
{
	struct peer *peer = lane->local.peers.by_lane_id[qpn_lane_id(qp->dest_qp)];

	if (unlikely(!qp->fast_path_open || !peer))
		return false;
	while (fast_path_send(qp, &peer->out[RING_REQUESTS],
			      ring_consumer_index(&peer->in[RING_REQUESTS]))) {
		local_sent_small(&lane->local, peer);
		if (likely(qp->req.next == qp->sq.head))
			return true;
	}
	return false;
}

static NOINLINE void ring_doorbell(struct lane *lane, struct qp *qp)
{
	if (needs_fresh_time(lane))
		lane->engine.now = sys_now();
	engine_doorbell(qp);

	struct peer *peer = lane->local.peers.by_lane_id[qpn_lane_id(qp->dest_qp)];

	if (unlikely(qp->req.next != qp->sq.head) && peer && qp->link && qp->link->is_ring)
		local_await_index(&lane->local, peer);
	transmit(lane);
}

/* The events are written while the packet is on its way. */
static NOINLINE FLATTEN bool send_small_traced(struct lane *lane, struct qp *qp)
{
	uint64_t now = trace_ticks();
	uint32_t first = qp->req.next;
	bool all_sent = send_small(lane, qp);

	trace_posts(qp, now, qp->req.next - first);
	return all_sent;
}

void lane_end_post_send(struct lane *lane, struct qp *qp, bool posted)
{
	if (likely(posted)) {
		lane_claim(lane);
		if (!(trace_is_on() ? send_small_traced(lane, qp) : send_small(lane, qp)))
			ring_doorbell(lane, qp);
		lane->activity++;
		rouse(lane);
	}
	lane_unlock(lane);
}

void lane_end_post_recv(struct lane *lane, struct qp *qp)
{
	if (unlikely(qp->state == IBV_QPS_ERR))
		qp_flush(qp);
	fast_path_promise(qp);
	lane_unlock(lane);
}

/* Whether another of a lab's threads has waited on this core since we last did. */
static bool lab_core_is_shared(uint32_t cpu)
{
	uint32_t *last = &lab->cores[cpu % LAB_CORES].value;
	bool shared = load_relaxed(last) != own_thread_id;

	if (shared)
		store_relaxed(last, own_thread_id);
	return shared;
}

/* The lock is held. */
static NOINLINE bool should_yield(struct lane *lane)
{
	uint32_t cpu = (uint32_t)sched_getcpu();

	rouse(lane);
	return !lane->dead &&
	       poller_yields(&poller, &(struct poller_event){
					      .shares_core = local_shares_core(&lane->local, cpu) ||
							     (lab && lab_core_is_shared(cpu)),
					      .uses_network = lane->network_qps,
					      .has_mailbox = has_mailbox(lane) });
}

/* Whether a poll can skip its run. Those that read the clock never do. */
static bool is_quiet(struct lane *lane)
{
	bool quiet = !lane->dead && !needs_fresh_time(lane) &&
		     (lane->untimed_runs + 1) % RUNS_PER_CLOCK && !engine_has_work(&lane->engine) &&
		     local_is_quiet(&lane->local);

	lane->untimed_runs += quiet;
	return quiet;
}

static NOINLINE unsigned int run_for_poll(struct lane *lane, bool thorough)
{
	const uint64_t *sent = &lane->engine.counters->value[COUNT_XMIT_PACKETS];
	uint64_t sent_before = *sent;
	unsigned int work = lane_run(lane, thorough);

	if (work)
		rouse(lane);
	/* One poll that sends a whole window stands for the many that would fit in its time. */
	return work + (unsigned int)(*sent - sent_before);
}

bool lane_poll(struct lane *lane, bool *yield)
{
	uint32_t idle_polls = load_relaxed(&lane->idle_polls) + 1;
	uint32_t arming_polls = load_relaxed(&lane->arming_polls);
	bool check = poller_checks(&poller);
	unsigned int work = 0;

	if (lock_try(&lane->lock, RANK_LANE)) {
		/* After arming, a program polls once more and sleeps: that poll must miss nothing.
		 */
		if (arming_polls || !is_quiet(lane))
			work = run_for_poll(lane, arming_polls);
		if (!work && check)
			*yield |= should_yield(lane);
		lane_unlock(lane);
	} else {
		cpu_relax();
		*yield |= check &&
			  poller_yields(&poller, &(struct poller_event){ .locked_out = true });
	}

	store_relaxed(&lane->polls, load_relaxed(&lane->polls) + 1 + work);
	store_relaxed(&lane->idle_polls, work ? 0 : idle_polls);
	if (work)
		poller_has_worked(&poller);
	if (arming_polls && !work)
		store_relaxed(&lane->arming_polls, arming_polls - 1);
	return work;
}

void lane_hand_over(struct lane *lane)
{
	store_relaxed(&lane->arming_polls, POLLS_TO_FORGET_ARMING);
	lane_lock(lane);
	if (!lane->dead && load_relaxed(&lane->record->attention) == ATTENTION_POLLED) {
		lane_set_attention(lane, ATTENTION_ARMED);
		lane_run(lane, true);
	}
	lane_unlock(lane);
}

bool lane_catch_up(struct lane *lane)
{
	lane_lock(lane);
	/* A program that waits for events is not one that spins on memory. */
	lane->local.patient = false;

	bool unread = !lane->dead && !local_is_quiet(&lane->local);

	if (unread && run(lane, false, false))
		rouse(lane);
	lane_unlock(lane);
	return unread;
}

void lane_take_over(struct lane *lane)
{
	store_relaxed(&lane->arming_polls, 0);
	lane_lock(lane);
	if (!lane->dead && load_relaxed(&lane->record->attention) != ATTENTION_POLLED) {
		lane_set_attention(lane, ATTENTION_POLLED);
		rouse(lane);
	}
	lane_unlock(lane);
}
