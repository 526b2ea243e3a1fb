/* Who copies which part of a payload by reference, and how its owner takes it back. */
#include "link/shm/references.h"

#include "base/invariant.h"
#include "memory/remote.h"

/* Shares meet at a page's edge, so that the two calls pin no page in common. */
#define SHARE_UNIT 4096
/* How long the consumer looks for the end of a share that is being copied. */
#define SHARE_SPIN (300 * MICROSECOND)

#define local_of(its_link) container_of(its_link, struct local_link, link)

/* Finds out, once, whether we can copy from this peer's memory, and tells it. */
static void probe(struct local_link *local, struct peer *peer)
{
	peer->probed = true;
	if (!local->owner.own.mailbox || !remote_probe(&peer->record->memory))
		return;
	for (int role = 0; role < RING_ROLES; role++)
		if (!remote_prepare(&peer->in[role].ring->fetch) ||
		    !remote_prepare(&peer->out[role].ring->share.call))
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
	uint64_t address = load_relaxed(source);

	return address &&
	       !remote_copy(&(struct remote_copy){ .memory = &fetch->peer->record->memory,
						   .call = &fetch->ring->fetch,
						   .permit = source,
						   .subject = address,
						   .address = address + fetch->offset + start,
						   .buffer = fetch->to + start,
						   .length = length });
}

static uint64_t in_state(uint64_t offer, enum share_state state)
{
	return offer - offer % SHARE_STATES + state;
}

static bool change_state(struct copy_share *share, uint64_t from, enum share_state to)
{
	return __atomic_compare_exchange_n(&share->state, &from, in_state(from, to), false,
					   __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE);
}

/* Offers the first `length` bytes of the range. Returns the offer's state. */
static uint64_t offer(const struct fetch *fetch, uint32_t length)
{
	struct copy_share *share = &fetch->ring->share;
	uint64_t state = ++fetch->peer->offers * SHARE_STATES + SHARE_OFFERED;

	invariant(length && !fetch->peer->writing.call);
	store_relaxed(&share->address, (uintptr_t)fetch->to);
	store_relaxed(&share->length, length);
	store_relaxed(&share->position, fetch->position);
	store_relaxed(&share->offset, fetch->offset);
	store_release(&share->state, state);
	peer_notify(&fetch->local->peers, fetch->peer);
	return state;
}

/* Ends the offer. Returns whether the producer has copied its share. */
static bool collect(const struct fetch *fetch, uint64_t offered)
{
	struct copy_share *share = &fetch->ring->share;
	struct peer *peer = fetch->peer;
	uint64_t claimed = in_state(offered, SHARE_CLAIMED);

	if (change_state(share, offered, SHARE_NONE))
		return false;
	sys_spin_while(&share->state, claimed, SHARE_SPIN);

	uint64_t state = atomic_swap(&share->state, in_state(offered, SHARE_NONE));

	if (state == in_state(offered, SHARE_DONE) || state == in_state(offered, SHARE_FAILED))
		return state == in_state(offered, SHARE_DONE);
	peer->writing = remote_cancel(&fetch->local->owner, &share->call, peer->lane_id);
	return false;
}

/* The producer's part: a little under half, since it starts later. */
static uint32_t share_of(const struct fetch *fetch, uint32_t length)
{
	uintptr_t start = (uintptr_t)fetch->to;

	if (length < 2 * fetch->local->min_share || fetch->peer->record == fetch->local->record ||
	    fetch->peer->writing.call)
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
	for (uint32_t share; (share = share_of(&fetch, length)); length = share) {
		uint64_t offered = offer(&fetch, share);
		bool done = read_part(&fetch, share, length - share);

		if (collect(&fetch, offered) || !done)
			return done;
	}
	return read_part(&fetch, 0, length);
}

uint32_t references_help(struct local_link *local, struct peer *peer, enum ring_role role)
{
	const struct ring_producer *producer = &peer->out[role];
	struct copy_share *share = &producer->ring->share;
	uint64_t state = load_relaxed(&share->state);

	if (state % SHARE_STATES != SHARE_OFFERED || !change_state(share, state, SHARE_CLAIMED))
		return 0;

	uint32_t length = load_relaxed(&share->length);
	struct remote_copy copy = {
		.memory = &peer->record->memory,
		.call = &share->call,
		/* A lane copies one share at a time, so its id is its place in the mailbox. */
		.place = local->peers.lane_id,
		.permit = &share->state,
		.subject = in_state(state, SHARE_CLAIMED),
		.address = load_relaxed(&share->address),
		.buffer = (void *)ring_referred(producer, load_relaxed(&share->position),
						load_relaxed(&share->offset), length),
		.length = length,
		.writing = true,
	};
	bool done = copy.buffer && !remote_copy(&copy);

	/* The consumer has given up on it, and may have gone to sleep until this call is over. */
	if (!change_state(share, copy.subject, done ? SHARE_DONE : SHARE_FAILED))
		peer_notify(&local->peers, peer);
	return done ? length : 0;
}

struct list *references_await(struct link *link, uint32_t src_qp, uint32_t dest_qp, uint32_t psn,
			      uint32_t count)
{
	struct peer *peer = local_of(link)->peers.by_lane_id[qpn_lane_id(dest_qp)];

	if (!peer || !ring_refers_outside(&peer->out[RING_RESPONSES], src_qp, psn, count))
		return NULL;
	if (!load_relaxed(&peer->ours->starved))
		store_relaxed(&peer->ours->starved, 1);
	return &peer->out[RING_RESPONSES].waiters;
}

/* An earlier doubt is about the same call, or about one that has ended. */
static void revoke_in(struct local_link *local, struct peer *peer, enum ring_role role,
		      struct revocation revocation)
{
	struct ring_producer *producer = &peer->out[role];

	if (producer->references && ring_revoke(producer, revocation))
		peer->reading[role] =
			remote_cancel(&local->owner, &producer->ring->fetch, peer->lane_id);
}

static bool revoke_from(struct local_link *local, struct peer *peer, struct revocation revocation)
{
	revoke_in(local, peer, RING_REQUESTS, revocation);
	if (revocation.what != REVOKE_REQUESTS)
		revoke_in(local, peer, RING_RESPONSES, revocation);

	bool quiet = !references_delay(local, peer);

	for (int role = 0; role < RING_ROLES; role++)
		quiet &= remote_has_ended(&local->owner, &peer->reading[role]);
	return quiet;
}

bool references_end(struct local_link *local, struct peer *peer)
{
	return revoke_from(local, peer, (struct revocation){ .what = REVOKE_ALL });
}

bool references_revoke(struct link *link, struct revocation revocation)
{
	struct local_link *local = local_of(link);
	struct peer *own = local->peers.by_lane_id[qpn_lane_id(revocation.dest_qp)];
	bool quiet = true;

	if (revocation.what == REVOKE_REQUESTS || revocation.what == REVOKE_QP)
		return !own || revoke_from(local, own, revocation);
	list_for_each(peer, &local->peers.active, struct peer, active_node)
		quiet &= revoke_from(local, peer, revocation);
	return quiet;
}
