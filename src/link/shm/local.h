/* The local link: packets between the lanes of one host, through rings in shared memory. */
#pragma once

#include "link/shm/peer.h"

/* From this many bytes on, a packet is worth telling the peer of before the next flush. */
#define LOCAL_BULK 4096

struct local_link {
	struct link link;
	struct link exact;     /* the same rings, for LINK_EXACT */
	struct link_caps caps; /* of `link` */
	struct link_sink *sink;
	struct counters *counters;
	struct shared_lane *record;	       /* our own */
	struct peer *reserved_for;	       /* NULL if the reserved packet goes nowhere */
	const struct ring_consumer *receiving; /* whose packet the sink has now */
	struct peer *receiving_from;	       /* and the peer that this ring belongs to */
	struct remote_owner owner;	       /* zeroed if peers may not reach our memory */
	uint32_t min_share; /* the fewest bytes of a copy that are worth offering to the peer */
	/* While set, a completion waits longer for the peer's answer: see local_expect_answers().
	 */
	bool patient;
	nanos impatient_until; /* `patient` is not set before this time */
	nanos impatience;      /* how long that last lasted */
	struct peers peers;
	uint8_t nowhere[RING_SEGMENT]; /* takes the payload of a packet that is dropped */
};

/* `local` is zeroed. The owner then sets peers.memory_fd and peers.waker. */
void local_init(struct local_link *local, struct shared_state *shared, uint32_t lane_id,
		struct link_sink *sink);

/* Lets large payloads go by reference, to and from the peers that the host lets us reach. */
void local_allow_references(struct local_link *local);

/* Lets go of all shared memory, and writes none of it. Later packets go nowhere. */
void local_close(struct local_link *local, struct counters *counters);

/* Takes packets and consumer indexes, and returns how many. */
unsigned int local_poll(struct local_link *local);

/* Whether that would find nothing, but perhaps a peer's death. */
bool local_is_quiet(const struct local_link *local);

/* Frees what the peer has taken from one of our rings. Returns how many packets. */
unsigned int local_read_index(struct local_link *local, struct peer *peer, enum ring_role role);

/* The part of polling that needs the time. Returns how many consumer indexes it took. */
unsigned int local_check_peers(struct local_link *local, nanos now);

void local_flush_dirty(struct local_link *local);

/* Publishes consumer indexes, and wakes the peers that sleep. */
static inline void local_flush(struct local_link *local)
{
	if (!list_empty(&local->peers.dirty))
		local_flush_dirty(local);
}

/*
 * For a program that polls for its send's completion, and then spins on memory for the answer.
 * Delaying that completion until the answer comes lets the poll itself deliver the answer.
 */
void local_expect_answers(struct local_link *local, nanos now);

/* Whether the peer's consumer index is left unread for that reason. */
static inline bool local_awaits_answer(const struct local_link *local, const struct peer *peer)
{
	return local->patient && peer->answers;
}

/* When a sender that waits for a stalled peer must be looked at again. */
nanos local_deadline(const struct local_link *local, nanos now);

/* Notes where the thread that runs this lane waits. Needs no lock. */
static inline void local_note_core(struct local_link *local, uint32_t cpu)
{
	if (load_relaxed(&local->record->cpu) != cpu + 1)
		store_relaxed(&local->record->cpu, cpu + 1);
}

/* Does that too. Returns whether a peer's program waits on the same core. */
bool local_shares_core(struct local_link *local, uint32_t cpu);

/* Maps the rings shared with a lane now, where a failure can be reported. Returns 0 or an errno. */
int local_connect(struct local_link *local, uint32_t lane_id);

/* The slow path of local_sent_small(). */
void local_notify_of_small(struct local_link *local, struct peer *peer);

/* The fast path has put a small packet in the peer's ring of requests. */
static inline void local_sent_small(struct local_link *local, struct peer *peer)
{
	const struct ring_producer *requests = &peer->out[RING_REQUESTS];

	if (requests->head - requests->tail == 1)
		peer->waiting_since = 0;
	peer_note_request(peer, false);
	peer_used(&local->peers, peer);
	peer->rung = false;
	if (unlikely(load_relaxed(&peer->record->attention) != ATTENTION_POLLED ||
		     !load_relaxed(&peer->theirs->polling)))
		local_notify_of_small(local, peer);
}

/* For a QP that cannot go on until the peer has taken its packets. */
void local_await_index(struct local_link *local, struct peer *peer);

/* link_reserve(), for a caller that names the lane itself. */
void local_reserve_for(struct local_link *local, uint32_t lane_id, const struct packet *packet,
		       struct tx_buffer *buffer);
