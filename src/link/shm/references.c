/* Who copies which part of a payload by reference, and how its owner takes it back. */
#include "link/shm/references.h"

#include "link/shm/remote.h"

/* Shares meet at a page's edge, so that the two calls pin no page in common. */
#define SHARE_UNIT 4096

#define local_of(its_link) container_of(its_link, struct local_link, link)

/* Finds out, once, whether we can copy from this peer's memory, and tells it. */
static void probe(struct local_link *local, struct peer *peer)
{
	peer->probed = true;
	peer->memory = peer->record->memory;
	if (!local->memory.canary || !remote_probe(&peer->memory))
		return;
	for (int role = 0; role < RING_ROLES; role++)
		peer->in[role].takes_references = true;
	store_release(&peer->ours->reaches_peer, 1);
}

bool references_allowed(struct link *link, uint32_t dest_qp)
{
	struct local_link *local = local_of(link);
	struct peer *peer = local->peers.by_lane_id[qpn_lane_id(dest_qp)];

	if (!peer)
		return false;
	if (!peer->probed)
		probe(local, peer);
	return load_relaxed(&peer->ours->reaches_peer) &&
	       load_acquire(&peer->theirs->reaches_peer) &&
	       !load_relaxed(&peer->theirs->prefers_ring);
}

NOINLINE void references_weigh(struct local_link *local, struct peer *peer, uint32_t length,
			       bool by_reference)
{
	/* Only now, since the host may log each refusal, and most programs send nothing large. */
	if (unlikely(!peer->probed))
		probe(local, peer);
	if (unlikely(path_choice_count(&peer->path, length, by_reference))) {
		path_choice_lap(&peer->path, sys_now());
		store_relaxed(&peer->ours->prefers_ring, peer->path.ring);
	}
}

/* The packet that is being received, and a range of its payload. */
struct fetch {
	struct local_link *local;
	struct peer *peer;
	struct ring *ring;
	uint32_t position;
	char *to; /* where the range goes */
	uint32_t offset;
};

/* Copies `length` bytes from `start` of the range on. */
static bool read_part(const struct fetch *fetch, uint32_t start, uint32_t length)
{
	const uint64_t *source = &fetch->ring->slots[fetch->position % RING_SLOTS].source_address;
	struct remote_call *call = &fetch->ring->fetch;
	uint32_t serial = (uint32_t)load_relaxed(&call->caller);
	bool done = false, cancelled = true;

	/* The producer cancels whichever call it finds, which may not be for what it revokes. */
	while (!done && cancelled && load_relaxed(source)) {
		remote_aim(call, &fetch->peer->memory, load_relaxed(source) + fetch->offset + start,
			   length);
		/* Pairs with revoke_in(): either it sees this call, or we see its 0. */
		store_fenced(&call->caller, remote_caller(++serial));
		done = __atomic_load_n(source, __ATOMIC_SEQ_CST) &&
		       remote_read(&fetch->peer->memory, call, fetch->to + start, length);
		cancelled = !load_relaxed(&call->parts[1].iov_len);
		store_release(&call->caller, serial);
	}
	return done;
}

/* Offers the first `length` bytes of the range. Fails while the producer has an earlier share. */
static bool offer(const struct fetch *fetch, uint32_t length)
{
	struct copy_share *share = &fetch->ring->share;

	if ((uint32_t)load_acquire(&share->call.caller) == SHARE_CLAIMED)
		return false;
	remote_aim(&share->call, &fetch->local->memory, (uintptr_t)fetch->to, length);
	share->position = fetch->position;
	share->offset = fetch->offset;
	store_release(&share->call.caller, SHARE_OFFERED);
	peer_notify(&fetch->local->peers, fetch->peer);
	return true;
}

/* Ends the offer. Returns whether the producer has copied its share; it will not do so later. */
static bool collect(const struct fetch *fetch)
{
	struct remote_call *call = &fetch->ring->share.call;
	uint64_t state = SHARE_OFFERED;

	if (__atomic_compare_exchange_n(&call->caller, &state, SHARE_NONE, false, __ATOMIC_SEQ_CST,
					__ATOMIC_ACQUIRE))
		return false;
	if ((uint32_t)state == SHARE_CLAIMED)
		remote_cancel(call, &fetch->peer->memory);
	return load_acquire(&call->caller) == SHARE_DONE;
}

/* The producer's part: a little under half, since it starts later. */
static uint32_t share_of(const struct fetch *fetch, uint32_t length)
{
	uintptr_t start = (uintptr_t)fetch->to;

	if (length < 2 * fetch->local->min_share || fetch->peer->record == fetch->local->record)
		return 0;

	uintptr_t middle = (start + length / 2) / SHARE_UNIT * SHARE_UNIT;

	return middle > start ? (uint32_t)(middle - start) : 0;
}

bool references_fetch(struct link *link, void *to, uint32_t offset, uint32_t length)
{
	struct local_link *local = local_of(link);
	const struct ring_consumer *consumer = local->receiving;
	struct fetch fetch = { local, local->receiving_from, consumer->ring, consumer->next, to,
			       offset };

	/* A producer that is busy now may be free for half of what is left. */
	for (uint32_t share; (share = share_of(&fetch, length)) && offer(&fetch, share);
	     length = share) {
		bool done = read_part(&fetch, share, length - share);

		if (collect(&fetch) || !done)
			return done;
	}
	return read_part(&fetch, 0, length);
}

uint32_t references_help(struct peer *peer, enum ring_role role)
{
	const struct ring_producer *producer = &peer->out[role];
	struct copy_share *share = &producer->ring->share;
	uint64_t state = SHARE_OFFERED;

	if (load_relaxed(&share->call.caller) != state ||
	    !__atomic_compare_exchange_n(&share->call.caller, &state, remote_caller(SHARE_CLAIMED),
					 false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		return 0;

	uint64_t length = load_relaxed(&share->call.parts[1].iov_len);
	const void *from = ring_referred(producer, load_relaxed(&share->position),
					 load_relaxed(&share->offset), length);
	bool done =
		from && length && remote_write(&peer->memory, &share->call, from, (uint32_t)length);

	store_release(&share->call.caller, done ? SHARE_DONE : SHARE_FAILED);
	return done ? (uint32_t)length : 0;
}

static void revoke_in(struct peer *peer, enum ring_role role, struct revocation revocation)
{
	if (peer->out[role].references && ring_revoke(&peer->out[role], revocation))
		remote_cancel(&peer->out[role].ring->fetch, &peer->memory);
}

void references_revoke(struct link *link, struct revocation revocation)
{
	list_for_each(peer, &local_of(link)->peers.active, struct peer, active_node) {
		if (revocation.what != REVOKE_RESPONSES)
			revoke_in(peer, RING_REQUESTS, revocation);
		if (revocation.what != REVOKE_REQUESTS)
			revoke_in(peer, RING_RESPONSES, revocation);
	}
}
