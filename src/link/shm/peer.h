/* The lanes that the local link talks to: their rings, and when to poll, wake and drop them. */
#pragma once

#include "abi/shared_state.h"
#include "link/shm/alarms.h"
#include "link/shm/path_choice.h"
#include "link/shm/ring.h"
#include "link/shm/store_choice.h"
#include "link/shm/wake.h"
#include "memory/remote.h"

struct peer {
	struct list active_node; /* on peers.active while its rings are polled */
	struct list dirty_node;	 /* on peers.dirty until it is told of what we did */
	struct shared_lane *record;
	uint32_t lane_id;
	uint32_t generation; /* that `record` has for as long as this peer lives */
	struct pair *pair;   /* our mapping of the rings */
	struct pair_side *ours, *theirs;

	uint8_t idle_rounds; /* of peers_age(), since it was last used */
	bool has_news;	     /* we have published packets since the last flush */
	bool took_requests;  /* since then */
	uint8_t wakes;	     /* whom those concern */
	bool rung;	     /* its program was woken for our last packet, and its thread was not */
	bool has_asked;	     /* it sent a request since our last one */
	/* It tends to answer a request with its own, which carries the consumer index. */
	bool answers;
	bool stalled;	     /* it has taken nothing for so long that its datagrams are dropped */
	nanos waiting_since; /* for it to take a packet; 0 until the clock is next read */
	nanos kick_after;    /* how long a wait makes us wake it */
	struct store_choice stores;
	bool probed;	 /* we have tried to copy from its memory */
	uint64_t offers; /* counts the shares that we have offered it */
	/* Its copies that were cancelled, but may still be under way: see link/shm/references.h. */
	struct remote_doubt writing, reading[RING_ROLES];

	struct ring_consumer in[RING_ROLES];
	struct ring_producer out[RING_ROLES];
	struct path_choice path; /* for what it sends us */
	struct far_alarms alarms;
};

/* All the peers of one lane, whose lock covers them. */
struct peers {
	struct shared_state *shared;
	uint32_t lane_id;     /* our own */
	const int *memory_fd; /* the shared state's file; NULL once the link is closed */
	const struct waker *waker;
	uint32_t count;
	uint32_t data_limit; /* how many bytes of each ring's data area we use */
	struct list active, dirty;
	struct list
		waiters; /* senders for which peer_connect() has given EBUSY, until the next call */
	nanos next_aging; /* when peers_age() has work again */
	struct peer *by_lane_id[MAX_LANE_IDS];
};

void peers_init(struct peers *peers, struct shared_state *shared, uint32_t lane_id);

/*
 * Maps the rings shared with a lane: without `create`, only if that lane has begun to use them.
 * Returns NULL with errno, which is ENOENT if there is no such lane, and EBUSY if that lane has yet
 * to empty what it shared with an earlier owner of our lane id.
 */
struct peer *peer_connect(struct peers *peers, uint32_t lane_id, bool create);
/* For a peer that has ended, once its packets are taken: gives the pair's memory back. */
void peer_empty_pair(struct peers *peers, struct peer *peer);

/* Moves the senders that waited for it to `waiters`. */
void peer_forget(struct peers *peers, struct peer *peer, struct list *waiters);

static inline bool peer_alive(const struct peer *peer)
{
	return load_acquire(&peer->record->generation) == peer->generation;
}

/* Polls the peer's rings from now on, so that it need not call. */
void peer_activate(struct peers *peers, struct peer *peer);

/* Keeps the peer's rings polled. */
static inline void peer_used(struct peers *peers, struct peer *peer)
{
	if (unlikely(peer->idle_rounds))
		peer_activate(peers, peer);
}

/* The same, and has the next flush tell it what we did. */
static inline void peer_touch(struct peers *peers, struct peer *peer)
{
	peer_used(peers, peer);
	if (!list_linked(&peer->dirty_node))
		list_append(&peers->dirty, &peer->dirty_node);
}

static inline void peer_note_request(struct peer *peer, bool awaits_response)
{
	peer->answers = peer->has_asked && !awaits_response;
	peer->has_asked = false;
}

/* Stops polling the rings of peers that have been idle for a while. */
void peers_age(struct peers *peers, nanos now);

/*
 * Makes sure that the peer will see what we have published. There is no fence unless the peer is
 * close to sleep. One that arms or stops polling at this very moment looks again a little later.
 */
static inline void peer_notify(struct peers *peers, struct peer *peer)
{
	bool sleepy = load_relaxed(&peer->record->attention) >= ATTENTION_ARMING;

	if (unlikely(sleepy))
		full_fence();
	if (unlikely(!load_relaxed(&peer->theirs->polling)))
		shared_lane_call(peer->record, peers->lane_id);
	if (unlikely(sleepy))
		shared_lane_wake(peer->record, peers->waker);
}

/* The slow path of peer_announce(). */
bool peer_ring_for(struct peers *peers, struct peer *peer, const struct arrival *arrival);

/* Returns true if the peer's program will come for a message, which does for peer_notify(). */
static inline bool peer_announce(struct peers *peers, struct peer *peer,
				 const struct arrival *arrival)
{
	return unlikely(load_relaxed(&peer->record->attention) != ATTENTION_POLLED) &&
	       peer_ring_for(peers, peer, arrival);
}

/* Adds a request's wish to those of the others that we have taken. */
static inline void peer_note_wakes(struct peer *peer, uint8_t wakes)
{
	if (wakes != WAKE_NOBODY && wakes != peer->wakes)
		peer->wakes = peer->wakes == WAKE_NOBODY ? wakes : WAKE_THREAD;
}

/* The index has left early. The peer may have seen it, so its alarm is no longer ours to claim. */
static inline void peer_index_left(struct peer *peer)
{
	if (peer->wakes != WAKE_NOBODY)
		peer->wakes = WAKE_THREAD;
}

/* Publishes our consumer indexes, and wakes whom that and our packets concern. */
void peer_tell(struct peers *peers, struct peer *peer);

/* From now on the peer wakes us whenever it takes requests, until it has taken them all. */
static inline void peer_await_index(struct peer *peer)
{
	if (!load_relaxed(&peer->ours->awaits_index))
		store_fenced(&peer->ours->awaits_index, 1);
}

/* For a peer that leaves our packets lying: its program may have stopped polling. */
void peer_kick(struct peers *peers, struct peer *peer);
