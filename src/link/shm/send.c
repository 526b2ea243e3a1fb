/* The local link's operations: putting packets into a peer's rings, and telling the peer. */
#include "base/log.h"
#include "base/valgrind.h"
#include "link/shm/references.h"

/* In bytes. Below the first, two copies through the ring are faster once the data is used. */
#define MIN_REFERENCE (512 * 1024)
#define MAX_REFERENCE (2 * 1024 * 1024)
#define MIN_SHARE (64 * 1024)

/* What a QP on LINK_EXACT may have in flight, in bytes. */
#define EXACT_WINDOW (128 * 1024)

static enum ring_role role_of(const struct packet *packet)
{
	return packet_traits(packet) & IS_RESPONSE ? RING_RESPONSES : RING_REQUESTS;
}

static bool worth_timing(const struct local_link *local, const struct peer *peer,
			 const struct packet *packet)
{
	return packet->length >= STORE_CHOICE_MIN_LENGTH && !packet->by_reference &&
	       peer->lane_id != local->peers.lane_id;
}

static void ring_is_full(struct local_link *local, struct peer *peer, const struct packet *packet,
			 struct tx_buffer *buffer)
{
	if (peer->stalled && (packet->opcode & SERVICE_MASK) == SERVICE_UD) {
		explain("QP %#x: dropped a datagram for QP %#x: that process has taken nothing for 0.5 s",
			packet->src_qp, packet_destination(packet));
		local->reserved_for = NULL;
		buffer->payload = local->nowhere;
		return;
	}
	buffer->waiters = &peer->out[role_of(packet)].waiters;
	if (role_of(packet) == RING_REQUESTS)
		peer_await_index(peer);
	else if (!load_relaxed(&peer->ours->starved))
		store_relaxed(&peer->ours->starved, 1);
}

/* `err` is that of peer_connect(). */
static void has_no_ring(struct local_link *local, int err, const struct packet *packet,
			struct tx_buffer *buffer)
{
	if (err == EBUSY && (packet->opcode & SERVICE_MASK) != SERVICE_UD) {
		buffer->waiters = &local->peers.waiters;
		return;
	}
	buffer->payload = local->nowhere;
	/* Either end of DC may go first. An initiator that cannot connect says so itself. */
	if (packet_traits(packet) & IS_DC_CONTROL)
		return;
	explain("QP %#x: dropped %s: %s QP %#x", packet->src_qp, packet_name(packet),
		err == EBUSY ? "nothing is taken by the process that has"
			     : "no process on this host has a",
		packet_destination(packet));
}

int local_connect(struct local_link *local, uint32_t lane_id)
{
	if (local->peers.by_lane_id[lane_id] || peer_connect(&local->peers, lane_id, true))
		return 0;
	/* A QP may be connected to one that does not exist. Its sends will time out. */
	return errno == ENOENT || errno == EBUSY ? 0 : errno;
}

void local_reserve_for(struct local_link *local, uint32_t lane_id, const struct packet *packet,
		       struct tx_buffer *buffer)
{
	struct peer *peer =
		local->peers.by_lane_id[lane_id] ?: peer_connect(&local->peers, lane_id, true);

	local->reserved_for = peer;
	*buffer = (struct tx_buffer){ .mode = COPY_PLAIN };
	if (unlikely(!peer)) {
		has_no_ring(local, errno, packet, buffer);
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
	local_reserve_for(container_of(link, struct local_link, link),
			  qpn_lane_id(packet_destination(packet)), packet, buffer);
}

/* Returns whether the packet ends a message, for which the peer's program will come. */
static bool announce(struct local_link *local, struct peer *peer, const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	peer->rung = false;
	return traits & IS_LAST && traits & (IS_SEND | HAS_IMM) && packet->opcode < OPCODE_CNP &&
	       !peer->has_news &&
	       peer_announce(&local->peers, peer,
			     &(struct arrival){ .dest_qp = packet->dest_qp,
						.src_qp = packet->src_qp,
						.psn = packet->psn,
						.solicited = packet->solicited });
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
		peer_note_request(peer, packet_traits(packet) & (IS_READ | IS_ATOMIC | IS_FLUSH));
	peer_index_left(peer);
	if (announce(local, peer, packet)) {
		peer_used(&local->peers, peer);
		return;
	}
	/* A sleeping peer can start on the first part of a long message while we write the rest. */
	if (packet->length >= LOCAL_BULK)
		peer_notify(&local->peers, peer);
	peer->has_news = true;
	peer_touch(&local->peers, peer);
}

NOINLINE void local_notify_of_small(struct local_link *local, struct peer *peer)
{
	const struct ring_producer *requests = &peer->out[RING_REQUESTS];
	const struct ring_slot *slot = &requests->ring->slots[(requests->head - 1) % RING_SLOTS];
	struct arrival arrival = { .dest_qp = slot->dest_qp & QPN_MASK,
				   .src_qp =
					   local->peers.lane_id << QP_INDEX_BITS | slot->src_index,
				   .psn = slot->psn & PSN_MASK,
				   .solicited = slot->flags & SLOT_SOLICITED };

	if (slot->opcode == OP_WRITE_ONLY || !peer_announce(&local->peers, peer, &arrival))
		peer_notify(&local->peers, peer);
}

static bool peer_is_behind(struct link *link, uint32_t src_qp, uint32_t dest_qp)
{
	struct peers *peers = &container_of(link, struct local_link, link)->peers;
	struct peer *peer = peers->by_lane_id[qpn_lane_id(dest_qp)];

	if (!peer)
		return false;
	if (!ring_has_packets_of(&peer->out[RING_REQUESTS], src_qp))
		return ring_has_packet_for(&peer->in[RING_RESPONSES], src_qp);
	/* It may have had no memory for the rings when we first called. */
	peer_notify(peers, peer);
	return true;
}

static void confirm(struct link *link)
{
	ring_confirm(container_of(link, struct local_link, link)->receiving);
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

static bool peer_is_behind_exact(struct link *link, uint32_t src_qp, uint32_t dest_qp)
{
	return peer_is_behind(plain(link), src_qp, dest_qp);
}

void local_init(struct local_link *local, struct shared_state *shared, uint32_t lane_id,
		struct link_sink *sink)
{
	static const struct link_ops ops = { reserve,
					     commit,
					     .peer_is_behind = peer_is_behind,
					     .confirm = confirm,
					     .takes_reference = references_allowed,
					     .fetch = references_fetch,
					     .await_fetches = references_await,
					     .revoke = references_revoke };
	static const struct link_ops exact_ops = { reserve_exact, commit_exact,
						   .peer_is_behind = peer_is_behind_exact };
	static const struct link_caps exact_caps = { DELIVERY_BY_ACKS, .in_memory = true,
						     .like_network = true, .window = EXACT_WINDOW };

	local->caps =
		(struct link_caps){ DELIVERY_BY_INDEX, .in_memory = true, .segment = RING_SEGMENT };
	local->link = (struct link){ .ops = &ops, .caps = &local->caps, .is_ring = true };
	local->exact = (struct link){ &exact_ops, &exact_caps };
	local->sink = sink;
	local->record = &shared->lanes[lane_id];
	local->record->memory = (struct remote_memory){ 0 };
	local->counters = &local->record->counters;
	peers_init(&local->peers, shared, lane_id);
}

void local_allow_references(struct local_link *local)
{
	/* Valgrind would take what a peer has written for uninitialised. */
	if (valgrind_is_running() || !remote_open(&local->owner, &local->record->memory))
		return;
	local->caps.min_reference = MIN_REFERENCE;
	local->caps.max_reference = MAX_REFERENCE;
	local->min_share = MIN_SHARE;
}

void local_close(struct local_link *local, struct counters *counters)
{
	struct list waiters;

	list_take_all(&waiters, &local->peers.waiters);
	remote_close(&local->owner);
	local->peers.memory_fd = NULL;
	local->counters = counters;
	for (uint32_t lane_id = 0; lane_id < MAX_LANE_IDS && local->peers.count; lane_id++)
		if (local->peers.by_lane_id[lane_id])
			peer_forget(&local->peers, local->peers.by_lane_id[lane_id], &waiters);
	while (!list_empty(&waiters))
		list_remove(waiters.next);
}

void local_flush_dirty(struct local_link *local)
{
	list_for_each_safe(peer, &local->peers.dirty, struct peer, dirty_node) {
		peer_tell(&local->peers, peer);
		list_remove(&peer->dirty_node);
	}
}
