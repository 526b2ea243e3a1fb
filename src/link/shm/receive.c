/* Taking packets and consumer indexes from the peers' rings, and what a dead peer left there. */
#include "base/log.h"
#include "base/trace.h"
#include "link/shm/references.h"
#include "link/shm/small.h"

/* In a long stream of small packets, the consumer index is published after every so many. */
#define PACKETS_PER_INDEX 32

static unsigned int reclaim(struct local_link *local, struct peer *peer, enum ring_role role,
			    uint32_t consumer_index)
{
	struct ring_producer *producer = &peer->out[role];
	uint32_t freed = ring_reclaim(producer, consumer_index, local->sink, local->peers.lane_id);

	if (!freed)
		return 0;
	peer->waiting_since = 0;
	peer->stalled = false;
	if (role == RING_REQUESTS && ring_idle(producer) && list_empty(&producer->waiters) &&
	    unlikely(load_relaxed(&peer->ours->awaits_index)))
		store_relaxed(&peer->ours->awaits_index, 0);
	if (!list_empty(&producer->waiters))
		local->sink->resume(local->sink, &producer->waiters);
	else if (role == RING_RESPONSES && ring_idle(producer) &&
		 load_relaxed(&peer->ours->starved))
		store_relaxed(&peer->ours->starved, 0);
	return freed;
}

unsigned int local_read_index(struct local_link *local, struct peer *peer, enum ring_role role)
{
	if (ring_idle(&peer->out[role]))
		return 0;
	return reclaim(local, peer, role, load_acquire(&peer->out[role].ring->consumer_index));
}

void local_await_index(struct local_link *local, struct peer *peer)
{
	peer_await_index(peer);
	/* It may have taken them already, and woken nobody. */
	if (load_relaxed(&local->record->attention) != ATTENTION_POLLED)
		local_read_index(local, peer, RING_REQUESTS);
}

/* So that the sender can refill the ring while we empty it. */
static void publish_early(struct peer *peer, enum ring_role role, uint32_t length)
{
	struct ring_consumer *consumer = &peer->in[role];

	if ((length < LOCAL_BULK && consumer->next - consumer->published < PACKETS_PER_INDEX) ||
	    consumer->has_refused || (length < RING_SEGMENT && !ring_peek(consumer)))
		return;
	ring_publish(consumer);
	if (role == RING_REQUESTS)
		peer_index_left(peer);
	else
		peer->has_news |= load_relaxed(&peer->theirs->starved);
}

/* A packet may answer a send of ours, which must complete first. */
static void take_index(struct local_link *local, struct peer *peer, const struct ring_slot *slot)
{
	uint32_t consumer_index = slot->consumer_index;

	if (ring_index_news(&peer->out[RING_REQUESTS], consumer_index))
		reclaim(local, peer, RING_REQUESTS, consumer_index);
}

/* Hands a slot's packet to the engine. Returns its length. */
static uint32_t take_slot(struct local_link *local, struct peer *peer, enum ring_role role,
			  const struct ring_slot *slot)
{
	struct ring_consumer *consumer = &peer->in[role];
	struct packet packet;
	struct route route;
	bool executed = false;

	take_index(local, peer, slot);
	local->receiving = consumer;
	local->receiving_from = peer;
	if (likely(ring_read(consumer, slot, peer->lane_id, &packet, &route)))
		executed = local->sink->packet(local->sink, &packet);
	else
		(void)drop(local->counters, COUNT_RCV_ERRORS,
			   "dropped a packet from QP %#x: its ring is damaged", packet.src_qp);
	ring_advance(consumer, !executed && role == RING_REQUESTS &&
				       ((packet.opcode & SERVICE_MASK) == SERVICE_RC ||
					packet.opcode == OPCODE_INQUIRY));
	if (role == RING_REQUESTS) {
		peer_note_wakes(peer, executed || packet.wakes == WAKE_NOBODY ? packet.wakes
									      : WAKE_THREAD);
		peer->has_asked = peer->took_requests = true;
	}
	publish_early(peer, role, packet.length);
	if (unlikely(packet.length >= RING_SEGMENT))
		references_weigh(local, peer, packet.length, packet.by_reference);
	return packet.length;
}

/* A payload by reference counts as the packets that it stands for. */
static unsigned int work_of(uint32_t bytes)
{
	return 1 + bytes / (2 * RING_SEGMENT);
}

/* Takes up to a ring's worth. Returns whether that was all. */
static bool take_responses(struct local_link *local, struct peer *peer, unsigned int *work)
{
	const struct ring_slot *slot;

	for (uint32_t bytes = 0, taken = 0; (slot = ring_peek(&peer->in[RING_RESPONSES]));
	     taken++) {
		if (taken == RING_SLOTS || bytes >= RING_DATA_SIZE || references_delay(local, peer))
			return false;

		uint32_t length = take_slot(local, peer, RING_RESPONSES, slot);

		bytes += length;
		*work += work_of(length);
	}
	return true;
}

/* How many small requests lie next in the ring, and say the same of deliveries as the first. */
static uint32_t count_small(const struct ring_consumer *consumer, const struct ring_slot *first)
{
	struct ring *ring = consumer->ring;
	uint32_t at = consumer->next, end = at + PACKETS_PER_INDEX;
	uint32_t consumer_index = first->consumer_index;
	uint8_t wakes = first->syndrome;

	for (const struct ring_slot *slot; at != end && (slot = small_peek(ring, at)) &&
					   slot->consumer_index == consumer_index &&
					   slot->syndrome == wakes;)
		at++;
	return at - consumer->next;
}

/* What the fast path declines takes the usual way. */
static inline __attribute__((always_inline)) void take_small(struct local_link *local,
							     struct peer *peer, uint32_t count)
{
	struct ring_consumer *consumer = &peer->in[RING_REQUESTS];
	const struct ring_slot *first = &consumer->ring->slots[consumer->next % RING_SLOTS];

	take_index(local, peer, first);
	peer_note_wakes(peer, first->syndrome);

	uint32_t taken = local->sink->small(local->sink, consumer, count, peer->lane_id);

	peer->has_asked = peer->took_requests = true;
	publish_early(peer, RING_REQUESTS, 0);
	for (const struct ring_slot *slot; unlikely(taken < count) && (slot = ring_peek(consumer));
	     taken++)
		take_slot(local, peer, RING_REQUESTS, slot);
}

static NOINLINE void take_small_traced(struct local_link *local, struct peer *peer, uint32_t count)
{
	trace_hold_clock(true);
	take_small(local, peer, count);
	trace_hold_clock(false);
}

/* Takes up to a ring's worth of requests, and the responses. Returns how much work that was. */
static unsigned int receive(struct local_link *local, struct peer *peer)
{
	unsigned int taken = 0;

	for (uint32_t bytes = 0; taken < 2 * RING_SLOTS && bytes < RING_DATA_SIZE;) {
		const struct ring_slot *request = ring_peek(&peer->in[RING_REQUESTS]);
		uint32_t small = request ? count_small(&peer->in[RING_REQUESTS], request) : 0;

		/* No request passes a response that was sent before it, since the request may
		 * answer a send which that response completes. */
		if (!take_responses(local, peer, &taken) || !request ||
		    references_delay(local, peer))
			break;
		if (small) {
			if (trace_is_on())
				take_small_traced(local, peer, small);
			else
				take_small(local, peer, small);
			taken += small;
			continue;
		}

		uint32_t length = take_slot(local, peer, RING_REQUESTS, request);

		bytes += length;
		taken += work_of(length);
	}
	if (taken)
		peer_touch(&local->peers, peer);
	return taken;
}

/* What a lane wrote before it ended still counts. */
static COLD unsigned int bury(struct local_link *local, struct peer *peer)
{
	struct list waiters = LIST_INIT(waiters);

	while (receive(local, peer))
		;
	/* The agent's word is no proof that none of its threads is still in a copy. */
	if (!references_end(local, peer)) {
		peer_activate(&local->peers, peer);
		return 0;
	}
	local_read_index(local, peer, RING_REQUESTS);
	reclaim(local, peer, RING_REQUESTS,
		load_acquire(&peer->out[RING_REQUESTS].ring->last_index));
	peer_empty_pair(&local->peers, peer);
	peer_forget(&local->peers, peer, &waiters);
	local->sink->resume(local->sink, &waiters);
	return 1;
}

static void answer_call(struct local_link *local, uint32_t lane_id)
{
	struct peer *peer = local->peers.by_lane_id[lane_id];

	if (peer && peer_alive(peer)) {
		peer_activate(&local->peers, peer);
		return;
	}
	if (peer)
		bury(local, peer);
	if (!local->peers.by_lane_id[lane_id])
		peer_connect(&local->peers, lane_id, false);
}

static void answer_calls(struct local_link *local)
{
	struct lane_id_set *callers = &local->record->callers;

	store_fenced(&local->record->called, 0);
	/* Second, or it could stay set with no call to answer. Pairs with call() in the agent. */
	store_fenced(&local->record->woken_by_agent, 0);
	for (uint32_t word = 0; word < ARRAY_SIZE(callers->words); word++) {
		uint64_t bits = load_relaxed(&callers->words[word])
					? atomic_swap(&callers->words[word], 0)
					: 0;

		for (; bits; bits &= bits - 1)
			answer_call(local, word * 64 + (uint32_t)__builtin_ctzll(bits));
	}

	struct list waiters;

	list_take_all(&waiters, &local->peers.waiters);
	local->sink->resume(local->sink, &waiters);
}

static NOINLINE unsigned int help(struct local_link *local, struct peer *peer)
{
	unsigned int work = 0;

	for (int role = 0; role < RING_ROLES; role++) {
		uint32_t copied =
			peer->out[role].references ? references_help(local, peer, role) : 0;

		if (copied) {
			work += work_of(copied);
			peer->waiting_since = 0;
		}
	}
	return work;
}

static unsigned int poll_peer(struct local_link *local, struct peer *peer)
{
	if (unlikely(!peer_alive(peer)))
		return bury(local, peer);

	unsigned int work = receive(local, peer);

	if (unlikely(peer->out[RING_REQUESTS].references | peer->out[RING_RESPONSES].references))
		work += help(local, peer);
	if (unlikely(peer->writing.call))
		work += !references_delay(local, peer);
	if (!local_awaits_answer(local, peer) || !list_empty(&peer->out[RING_REQUESTS].waiters))
		work += local_read_index(local, peer, RING_REQUESTS);
	if (!list_empty(&peer->out[RING_RESPONSES].waiters))
		work += local_read_index(local, peer, RING_RESPONSES);
	return work;
}

unsigned int local_poll(struct local_link *local)
{
	unsigned int work = 0;

	if (unlikely(load_relaxed(&local->record->called)))
		answer_calls(local);
	list_for_each_safe(peer, &local->peers.active, struct peer, active_node)
		work += poll_peer(local, peer);
	return work;
}

bool local_is_quiet(const struct local_link *local)
{
	list_for_each(peer, &local->peers.active, struct peer, active_node) {
		const struct ring_producer *requests = &peer->out[RING_REQUESTS];

		if (ring_peek(&peer->in[RING_REQUESTS]) || ring_peek(&peer->in[RING_RESPONSES]) ||
		    !ring_idle(&peer->out[RING_RESPONSES]))
			return false;
		if (ring_idle(requests))
			continue;
		if (requests->references || !list_empty(&requests->waiters) ||
		    (!local_awaits_answer(local, peer) &&
		     ring_index_news(requests, load_relaxed(&requests->ring->consumer_index))))
			return false;
	}
	return !load_relaxed(&local->record->called) && list_empty(&local->peers.dirty);
}
