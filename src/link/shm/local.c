#include "link/shm/local.h"

#include "base/log.h"

/* How long a consumer index may go unread, in the hope that an answer brings it for free. */
#define HOLD (2500)
#define PATIENT_HOLD (40 * MICROSECOND)
#define MIN_IMPATIENCE (100 * MICROSECOND)
#define MAX_IMPATIENCE (20 * MILLISECOND)
#define KICK_DELAY (5 * MICROSECOND)
#define BYTES_PER_NANOSECOND 4
/* A peer that takes nothing for this long loses its datagrams, so that others get theirs. */
#define STALL_LIMIT (500 * MILLISECOND)
#define BULK 4096
#define EXACT_WINDOW (128 * 1024)

static void touch(struct local_link *local, struct peer *peer)
{
	peer_used(&local->peers, peer);
	if (!list_linked(&peer->dirty_node))
		list_append(&local->peers.dirty, &peer->dirty_node);
}

static enum ring_role role_of(const struct packet *packet)
{
	return packet_traits(packet) & IS_RESPONSE ? RING_RESPONSES : RING_REQUESTS;
}

static bool worth_timing(const struct local_link *local, const struct peer *peer,
			 const struct packet *packet)
{
	return packet->length >= STORE_CHOICE_MIN_LENGTH && peer->lane_id != local->peers.lane_id;
}

static void ring_is_full(struct local_link *local, struct peer *peer, const struct packet *packet,
			 struct tx_buffer *buffer)
{
	if (peer->stalled && (packet->opcode & SERVICE_MASK) == SERVICE_UD) {
		explain("QP %#x: dropped a datagram for QP %#x: that process has taken nothing for 0.5 s",
			packet->src_qp, packet->dest_qp);
		local->reserved_for = NULL;
		buffer->payload = local->nowhere;
		return;
	}
	buffer->waiters = &peer->out[role_of(packet)].waiters;
	if (role_of(packet) == RING_RESPONSES && !load_relaxed(&peer->ours->starved))
		store_relaxed(&peer->ours->starved, 1);
}

int local_connect(struct local_link *local, uint32_t lane_id)
{
	return local->peers.by_lane_id[lane_id] || peer_connect(&local->peers, lane_id, true) ||
			       errno == ENOENT
		       ? 0
		       : errno;
}

void local_reserve_for(struct local_link *local, uint32_t lane_id, const struct packet *packet,
		       struct tx_buffer *buffer)
{
	struct peer *peer =
		local->peers.by_lane_id[lane_id] ?: peer_connect(&local->peers, lane_id, true);

	local->reserved_for = peer;
	buffer->mode = COPY_PLAIN;
	if (unlikely(!peer)) {
		explain("QP %#x: dropped %s: no process on this host has a QP %#x", packet->src_qp,
			packet_name(packet), packet->dest_qp);
		buffer->payload = local->nowhere;
		return;
	}
	buffer->payload =
		ring_reserve(&peer->out[role_of(packet)], packet, local->peers.data_limit);
	if (unlikely(!buffer->payload))
		ring_is_full(local, peer, packet, buffer);
	else if (worth_timing(local, peer, packet))
		buffer->mode = store_choice_begin(&peer->stores);
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	local_reserve_for(container_of(link, struct local_link, link), qpn_lane_id(packet->dest_qp),
			  packet, buffer);
}

static void note_request(struct peer *peer, bool awaits_response)
{
	peer->answers = peer->has_asked && !awaits_response;
	peer->has_asked = false;
}

static FLATTEN bool send_small(struct link *link, const struct packet *packet)
{
	struct local_link *local = container_of(link, struct local_link, link);
	struct peer *peer = local->peers.by_lane_id[qpn_lane_id(packet->dest_qp)];

	if (unlikely(!peer))
		return false;
	if (ring_idle(&peer->out[RING_REQUESTS]))
		peer->waiting_since = 0;
	if (!ring_send_small(&peer->out[RING_REQUESTS], packet,
			     ring_consumer_index(&peer->in[RING_REQUESTS])))
		return false;
	note_request(peer, false);
	peer_used(&local->peers, peer);
	peer_notify(&local->peers, peer);
	return true;
}

static void commit(struct link *link, const struct packet *packet)
{
	struct local_link *local = container_of(link, struct local_link, link);
	struct peer *peer = local->reserved_for;
	enum ring_role role = role_of(packet);

	if (unlikely(!peer)) {
		count(local->counters, COUNT_XMIT_DISCARDS);
		return;
	}
	if (worth_timing(local, peer, packet))
		store_choice_end(&peer->stores, packet->length);
	if (ring_idle(&peer->out[RING_REQUESTS]))
		peer->waiting_since = 0;
	ring_commit(&peer->out[role], packet, ring_consumer_index(&peer->in[RING_REQUESTS]));

	if (role == RING_REQUESTS)
		note_request(peer, packet_traits(packet) & (IS_READ | IS_ATOMIC));
	/* A sleeping peer can start on the first part of a long message while we write the rest. */
	if (packet->length >= BULK)
		peer_notify(&local->peers, peer);
	peer->has_news = true;
	touch(local, peer);
}

static bool holding(struct link *link, uint32_t src_qp, uint32_t dest_qp, bool awaits_response)
{
	struct peers *peers = &container_of(link, struct local_link, link)->peers;
	struct peer *peer = peers->by_lane_id[qpn_lane_id(dest_qp)];

	if (!peer)
		return false;
	if (!ring_holds(&peer->out[RING_REQUESTS], src_qp))
		return awaits_response && ring_peek(&peer->in[RING_RESPONSES]);
	/* It may have had no memory for the rings when we first called. */
	peer_notify(peers, peer);
	return true;
}

static struct link *plain(struct link *exact)
{
	return &container_of(exact, struct local_link, exact)->link;
}

static void reserve_exact(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	reserve(plain(link), packet, buffer);
}

static void commit_exact(struct link *link, const struct packet *packet)
{
	commit(plain(link), packet);
}

static bool holding_exact(struct link *link, uint32_t src_qp, uint32_t dest_qp,
			  bool awaits_response)
{
	return holding(plain(link), src_qp, dest_qp, awaits_response);
}

void local_init(struct local_link *local, struct shared_state *shared, uint32_t lane_id,
		struct link_sink *sink)
{
	local->link =
		(struct link){ reserve, commit, holding, send_small, .segment = RING_SEGMENT };
	local->exact =
		(struct link){ reserve_exact, commit_exact, holding_exact, .window = EXACT_WINDOW };
	local->sink = sink;
	local->record = &shared->lanes[lane_id];
	local->counters = &local->record->counters;
	peers_init(&local->peers, shared, lane_id);
}

void local_close(struct local_link *local, struct counters *counters)
{
	struct list waiters = LIST_INIT(waiters);

	local->peers.memory_fd = NULL;
	local->counters = counters;
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS && local->peers.count; lane_id++)
		if (local->peers.by_lane_id[lane_id])
			peer_forget(&local->peers, local->peers.by_lane_id[lane_id], &waiters);
	while (!list_empty(&waiters))
		list_remove(waiters.next);
}

static unsigned int reclaim(struct local_link *local, struct peer *peer, enum ring_role role,
			    uint32_t consumer_index)
{
	struct ring_producer *producer = &peer->out[role];
	uint32_t freed = ring_reclaim(producer, consumer_index, local->sink, local->peers.lane_id);

	if (!freed)
		return 0;
	peer->waiting_since = 0;
	peer->stalled = false;
	if (!list_empty(&producer->waiters))
		local->sink->resume(local->sink, &producer->waiters);
	else if (role == RING_RESPONSES && ring_idle(producer) &&
		 load_relaxed(&peer->ours->starved))
		store_relaxed(&peer->ours->starved, 0);
	return freed;
}

static unsigned int read_consumer_index(struct local_link *local, struct peer *peer,
					enum ring_role role)
{
	if (ring_idle(&peer->out[role]))
		return 0;
	return reclaim(local, peer, role, load_acquire(&peer->out[role].ring->consumer_index));
}

/* Hands a slot's packet to the engine. Returns its length. */
static uint32_t take_slot(struct local_link *local, struct peer *peer, enum ring_role role,
			  const struct ring_slot *slot)
{
	struct ring_consumer *consumer = &peer->in[role];
	uint32_t consumer_index = slot->consumer_index;
	struct packet packet;
	struct route route;
	bool executed = false;

	/* The packet may answer a send of ours, which must complete first. */
	if (ring_index_news(&peer->out[RING_REQUESTS], consumer_index))
		reclaim(local, peer, RING_REQUESTS, consumer_index);
	local->sink->proof_place = &consumer->ring->last_word;
	local->sink->proof = (consumer->next + 1) * 2 | INDEX_HAS_REFUSALS;
	if (likely(ring_read(consumer, slot, peer->lane_id, &packet, &route)))
		executed = local->sink->packet(local->sink, &packet);
	else
		(void)drop(local->counters, COUNT_RCV_ERRORS,
			   "dropped a packet from QP %#x: its ring is damaged", packet.src_qp);
	local->sink->proof_place = NULL;
	ring_advance(consumer, !executed && role == RING_REQUESTS &&
				       (packet.opcode & SERVICE_MASK) == SERVICE_RC);
	/* So that the sender can refill the ring while we empty it. */
	if (packet.length >= BULK && !consumer->has_refused) {
		ring_publish(consumer);
		peer->has_news |= role == RING_REQUESTS || load_relaxed(&peer->theirs->starved);
	}
	peer->has_asked |= role == RING_REQUESTS;
	return packet.length;
}

/* Takes up to a ring's worth, and returns how many. */
static unsigned int take_responses(struct local_link *local, struct peer *peer)
{
	const struct ring_slot *slot;
	unsigned int taken = 0;

	for (uint32_t bytes = 0; taken < RING_SLOTS && bytes < RING_DATA_SIZE &&
				 (slot = ring_peek(&peer->in[RING_RESPONSES]));
	     taken++)
		bytes += take_slot(local, peer, RING_RESPONSES, slot);
	return taken;
}

/* Takes up to a ring's worth of requests, and the responses. Returns how many packets. */
static unsigned int receive(struct local_link *local, struct peer *peer)
{
	unsigned int taken = 0;

	for (uint32_t bytes = 0; taken < 2 * RING_SLOTS && bytes < RING_DATA_SIZE; taken++) {
		const struct ring_slot *request = ring_peek(&peer->in[RING_REQUESTS]);

		/* No request passes a response that was sent before it, since the request may
		 * answer a send which that response completes. */
		taken += take_responses(local, peer);
		if (!request)
			break;
		bytes += take_slot(local, peer, RING_REQUESTS, request);
	}
	if (taken)
		touch(local, peer);
	return taken;
}

/* What a lane wrote before it ended still counts. */
static COLD unsigned int bury(struct local_link *local, struct peer *peer)
{
	struct list waiters = LIST_INIT(waiters);

	while (receive(local, peer))
		;
	read_consumer_index(local, peer, RING_REQUESTS);
	reclaim(local, peer, RING_REQUESTS,
		load_acquire(&peer->out[RING_REQUESTS].ring->last_word));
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
	for (uint32_t word = 0; word < ARRAY_SIZE(callers->words); word++) {
		uint64_t bits = load_relaxed(&callers->words[word])
					? atomic_swap(&callers->words[word], 0)
					: 0;

		for (; bits; bits &= bits - 1)
			answer_call(local, word * 64 + (uint32_t)__builtin_ctzll(bits));
	}
}

static unsigned int poll_peer(struct local_link *local, struct peer *peer, bool thorough)
{
	if (unlikely(!peer_alive(peer)))
		return bury(local, peer);

	unsigned int work = receive(local, peer);

	/* Each look at a consumer index costs its writer a cache miss, so none is taken without
	 * need. */
	if (!peer->answers || (thorough && !local->patient) ||
	    !list_empty(&peer->out[RING_REQUESTS].waiters))
		work += read_consumer_index(local, peer, RING_REQUESTS);
	if (!list_empty(&peer->out[RING_RESPONSES].waiters))
		work += read_consumer_index(local, peer, RING_RESPONSES);
	return work;
}

unsigned int local_poll(struct local_link *local, bool thorough)
{
	unsigned int work = 0;

	if (unlikely(load_relaxed(&local->record->called)))
		answer_calls(local);
	list_for_each_safe(peer, &local->peers.active, struct peer, active_node)
		work += poll_peer(local, peer, thorough);
	return work;
}

/* A peer that has only lost its core for a moment is soon forgiven; one that keeps failing is not.
 */
static void stop_being_patient(struct local_link *local, nanos now)
{
	bool again = now < local->impatient_until + 4 * MIN_IMPATIENCE;

	local->impatience = again ? MIN(2 * local->impatience, MAX_IMPATIENCE) : MIN_IMPATIENCE;
	local->patient = false;
	local->impatient_until = now + local->impatience;
}

static void prod(struct local_link *local, struct peer *peer, nanos waited)
{
	if (waited >= peer->kick_after) {
		peer_kick(&local->peers, peer);
		peer->kick_after = 4 * waited;
	}
	if (waited >= STALL_LIMIT && !peer->stalled) {
		struct list waiters;

		peer->stalled = true;
		list_take_all(&waiters, &peer->out[RING_REQUESTS].waiters);
		local->sink->resume(local->sink, &waiters);
	}
}

static unsigned int watch_peer(struct local_link *local, struct peer *peer, nanos now)
{
	struct ring_producer *requests = &peer->out[RING_REQUESTS];

	if (!peer->waiting_since) {
		peer->waiting_since = now;
		peer->kick_after = KICK_DELAY +
				   (ring_bytes(requests) + ring_bytes(&peer->out[RING_RESPONSES])) /
					   BYTES_PER_NANOSECOND;
	}

	nanos waited = now - peer->waiting_since;
	if (waited < HOLD)
		return 0;
	if (local->patient && peer->answers &&
	    ring_index_news(requests, load_relaxed(&requests->ring->consumer_index))) {
		if (waited < PATIENT_HOLD)
			return 0;
		stop_being_patient(local, now);
	}

	unsigned int work = read_consumer_index(local, peer, RING_REQUESTS);
	if (!read_consumer_index(local, peer, RING_RESPONSES) && !work)
		prod(local, peer, waited);
	return work;
}

unsigned int local_watch(struct local_link *local, nanos now)
{
	unsigned int work = 0;

	list_for_each(peer, &local->peers.active, struct peer, active_node)
		if (!ring_idle(&peer->out[RING_REQUESTS]) || !ring_idle(&peer->out[RING_RESPONSES]))
			work += watch_peer(local, peer, now);
	peers_age(&local->peers, now);
	return work;
}

void local_flush_dirty(struct local_link *local)
{
	list_for_each_safe(peer, &local->peers.dirty, struct peer, dirty_node) {
		bool took_requests = ring_publish(&peer->in[RING_REQUESTS]);
		bool made_room = ring_publish(&peer->in[RING_RESPONSES]) &&
				 load_relaxed(&peer->theirs->starved);

		if (peer->has_news || took_requests || made_room)
			peer_notify(&local->peers, peer);
		peer->has_news = false;
		list_remove(&peer->dirty_node);
	}
}

void local_expect_answers(struct local_link *local, nanos now)
{
	local->patient = now >= local->impatient_until;
}

nanos local_deadline(const struct local_link *local)
{
	nanos deadline = NEVER;

	list_for_each(peer, &local->peers.active, struct peer, active_node)
		if (!list_empty(&peer->out[RING_REQUESTS].waiters) && !peer->stalled &&
		    peer->waiting_since)
			deadline = MIN(deadline, peer->waiting_since + STALL_LIMIT);
	return deadline;
}

bool local_shares_core(struct local_link *local, uint32_t cpu)
{
	local_note_core(local, cpu);
	list_for_each(peer, &local->peers.active, struct peer, active_node)
		if (peer->record != local->record && load_relaxed(&peer->record->cpu) == cpu + 1)
			return true;
	return false;
}
