/*
 * What a sender does while its packets lie in a ring: when it reads the consumer index, when it
 * wakes the peer, and when it stops waiting. The time is handed in.
 */
#include "link/shm/local.h"

/* How long a consumer index may go unread while an answer is awaited: see local_expect_answers().
 */
#define SILENT_WAIT (5 * MICROSECOND / 2) /* even a look at it would slow its writer */
#define PATIENT_WAIT (40 * MICROSECOND)
/* After such a wait was in vain, how long we do without it. That doubles if it goes on failing. */
#define MIN_IMPATIENCE (100 * MICROSECOND)
#define MAX_IMPATIENCE (20 * MILLISECOND)
/* A peer that takes nothing for this long, plus the time to copy what waits, is woken. */
#define KICK_DELAY (5 * MICROSECOND)
/* The same for a peer whose program was woken, and may have other events to deal with first. */
#define RUNG_KICK_DELAY (500 * MICROSECOND)
/* After this long a peer is to wake us for any index, since we may soon sleep for good. */
#define AWAIT_DELAY (200 * MICROSECOND)
#define COPIED_BYTES_PER_NANOSECOND 4
/* Each further wake-up comes after this many times the wait so far. */
#define KICK_BACKOFF 4
/* A peer that takes nothing for this long loses its datagrams, so that others get theirs. */
#define STALL_LIMIT (500 * MILLISECOND)

/* How often a peer is looked at whose copy holds up its packets, or its burial. */
#define DOUBT_INTERVAL MILLISECOND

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
	if (peer->rung && waited < RUNG_KICK_DELAY)
		return;
	if (waited >= peer->kick_after) {
		peer_kick(&local->peers, peer);
		peer->kick_after = KICK_BACKOFF * waited;
	}
	if (waited >= STALL_LIMIT && !peer->stalled) {
		struct list waiters;

		peer->stalled = true;
		list_take_all(&waiters, &peer->out[RING_REQUESTS].waiters);
		local->sink->resume(local->sink, &waiters);
	}
}

static unsigned int check_peer(struct local_link *local, struct peer *peer, nanos now)
{
	struct ring_producer *requests = &peer->out[RING_REQUESTS];

	if (!peer->waiting_since) {
		peer->waiting_since = now;
		peer->kick_after = KICK_DELAY +
				   (ring_bytes(requests) + ring_bytes(&peer->out[RING_RESPONSES])) /
					   COPIED_BYTES_PER_NANOSECOND;
	}

	nanos waited = now - peer->waiting_since;

	if (local_awaits_answer(local, peer) && waited < SILENT_WAIT)
		return 0;
	if (local_awaits_answer(local, peer) &&
	    ring_index_news(requests, load_relaxed(&requests->ring->consumer_index))) {
		if (waited < PATIENT_WAIT)
			return 0;
		stop_being_patient(local, now);
	}

	if (waited >= AWAIT_DELAY && !ring_idle(requests))
		peer_await_index(peer);

	unsigned int work = local_read_index(local, peer, RING_REQUESTS);

	if (!local_read_index(local, peer, RING_RESPONSES) && !work)
		prod(local, peer, waited);
	return work;
}

unsigned int local_check_peers(struct local_link *local, nanos now)
{
	unsigned int work = 0;

	list_for_each(peer, &local->peers.active, struct peer, active_node)
		if (!ring_idle(&peer->out[RING_REQUESTS]) || !ring_idle(&peer->out[RING_RESPONSES]))
			work += check_peer(local, peer, now);
	peers_age(&local->peers, now);
	return work;
}

void local_expect_answers(struct local_link *local, nanos now)
{
	local->patient = now >= local->impatient_until;
}

nanos local_deadline(const struct local_link *local, nanos now)
{
	nanos deadline = NEVER;

	list_for_each(peer, &local->peers.active, struct peer, active_node) {
		if (!list_empty(&peer->out[RING_REQUESTS].waiters) && !peer->stalled &&
		    peer->waiting_since)
			deadline = MIN(deadline, peer->waiting_since + STALL_LIMIT);
		if (peer->writing.call || !peer_alive(peer))
			deadline = MIN(deadline, now + DOUBT_INTERVAL);
	}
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
