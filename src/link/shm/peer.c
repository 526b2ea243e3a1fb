/* A peer's life: mapping its rings, polling them only while they are used, and letting go. */
#include "link/shm/peer.h"

#include <sys/mman.h>

#include "base/log.h"

/* After so many idle periods a peer is told to call, and after one more it is no longer polled. */
#define AGING_PERIOD (2 * MILLISECOND)
#define ROUNDS_TO_STOP_POLLING 3
#define ROUNDS_TO_DROP 4

/* A lane with many peers uses less of each ring, so that memory grows slowly with their number. */
#define DATA_BUDGET (2 * 1024 * 1024)
#define MIN_DATA_LIMIT (3 * RING_SEGMENT)

void peers_init(struct peers *peers, struct shared_state *shared, uint32_t lane_id)
{
	peers->shared = shared;
	peers->lane_id = lane_id;
	list_init(&peers->active);
	list_init(&peers->dirty);
	list_init(&peers->waiters);
}

static void count_peers(struct peers *peers, int change)
{
	peers->count += change;
	peers->data_limit =
		CLAMP(DATA_BUDGET / MAX(peers->count, 1), MIN_DATA_LIMIT, RING_DATA_SIZE);
}

static void set_up(struct peers *peers, struct peer *peer, uint32_t lane_id)
{
	peer->lane_id = lane_id;
	peer->record = &peers->shared->lanes[lane_id];
	peer->ours = &peer->pair->sides[peers->lane_id > lane_id];
	peer->theirs = &peer->pair->sides[lane_id > peers->lane_id];
	for (int role = 0; role < RING_ROLES; role++) {
		peer->out[role].ring = &peer->ours->rings[role];
		peer->in[role].ring = &peer->theirs->rings[role];
		list_init(&peer->out[role].waiters);
	}
	peer->wakes = WAKE_NOBODY;
	peer->alarms.shared = &peers->shared->alarms[lane_id];
	peer->alarms.lane_id = lane_id;
	list_init(&peer->active_node);
	list_init(&peer->dirty_node);
	peers->by_lane_id[lane_id] = peer;
	count_peers(peers, 1);
	peer_activate(peers, peer);
}

struct peer *peer_connect(struct peers *peers, uint32_t lane_id, bool create)
{
	struct shared_lane *own = &peers->shared->lanes[peers->lane_id],
			   *theirs = &peers->shared->lanes[lane_id];

	if (!peers->memory_fd)
		return null_with(ENOENT);

	bool has_pair =
		lane_id_set_has(&own->paired, lane_id) || lane_id_set_has(&own->outdated, lane_id);

	if (!has_pair && !(create && shared_lane_in_use(theirs)))
		return null_with(ENOENT);
	if (shared_lane_in_use(theirs) && lane_id_set_has(&theirs->outdated, peers->lane_id)) {
		shared_lane_call(theirs, peers->lane_id);
		shared_lane_wake(theirs, peers->waker);
		return null_with(EBUSY);
	}

	struct peer *peer = sys_pages(sizeof(*peer));
	struct pair *pair = peer ? sys_map_part(*peers->memory_fd,
						pair_offset(peers->lane_id, lane_id), sizeof(*pair))
				 : NULL;

	if (!pair) {
		sys_unmap(peer, sizeof(*peer));
		complain("cannot map the memory that is shared with another process");
		return null_with(ENOMEM);
	}
	/* From now on the lane id is marked as outdated before it is given out again. */
	lane_id_set_add(&own->paired, lane_id);

	uint32_t generation = __atomic_load_n(&theirs->generation, __ATOMIC_SEQ_CST);

	/* The pair is that of an earlier lane, which has ended. */
	if (lane_id_set_has(&own->outdated, lane_id))
		generation = (generation - 2) & ~1U;
	if (generation % 2)
		lane_id_set_add(&theirs->paired, peers->lane_id);
	peer->generation = (generation - 1) | 1;
	peer->pair = pair;
	set_up(peers, peer, lane_id);
	return peer;
}

void peer_empty_pair(struct peers *peers, struct peer *peer)
{
	struct shared_lane *own = &peers->shared->lanes[peers->lane_id];

	syscall(SYS_madvise, peer->pair, sizeof(*peer->pair), MADV_REMOVE);
	lane_id_set_remove(&own->paired, peer->lane_id);
	if (!lane_id_set_has(&own->outdated, peer->lane_id))
		return;
	lane_id_set_remove(&own->outdated, peer->lane_id);
	shared_lane_call(peer->record, peers->lane_id);
	shared_lane_wake(peer->record, peers->waker);
}

void peer_forget(struct peers *peers, struct peer *peer, struct list *waiters)
{
	for (int role = 0; role < RING_ROLES; role++)
		while (!list_empty(&peer->out[role].waiters))
			list_move(waiters, peer->out[role].waiters.next);
	list_remove(&peer->active_node);
	list_remove(&peer->dirty_node);
	alarms_close(&peer->alarms);
	peers->by_lane_id[peer->lane_id] = NULL;
	count_peers(peers, -1);
	sys_unmap(peer->pair, sizeof(struct pair));
	sys_unmap(peer, sizeof(*peer));
}

void peer_activate(struct peers *peers, struct peer *peer)
{
	peer->idle_rounds = 0;
	if (!load_relaxed(&peer->ours->polling))
		store_relaxed(&peer->ours->polling, 1);
	if (!list_linked(&peer->active_node))
		list_append(&peers->active, &peer->active_node);
}

/*
 * A peer is polled for one more round after it is told to call. That covers a sender that read
 * the old flag, and spares every sender a fence.
 */
void peers_age(struct peers *peers, nanos now)
{
	if (now < peers->next_aging)
		return;
	peers->next_aging = now + AGING_PERIOD;

	list_for_each_safe(peer, &peers->active, struct peer, active_node) {
		if (!ring_idle(&peer->out[RING_REQUESTS]) ||
		    !ring_idle(&peer->out[RING_RESPONSES]) || ring_peek(&peer->in[RING_REQUESTS]) ||
		    ring_peek(&peer->in[RING_RESPONSES]) || peer->writing.call)
			peer_used(peers, peer);
		else if (++peer->idle_rounds == ROUNDS_TO_STOP_POLLING)
			store_relaxed(&peer->ours->polling, 0);
		else if (peer->idle_rounds == ROUNDS_TO_DROP)
			list_remove(&peer->active_node);
	}
}

NOINLINE bool peer_ring_for(struct peers *peers, struct peer *peer, const struct arrival *arrival)
{
	if (!alarm_of_receiver(&peer->alarms, arrival->dest_qp))
		return false;
	full_fence();
	if (!load_relaxed(&peer->theirs->polling))
		shared_lane_call(peer->record, peers->lane_id);

	enum fetcher fetcher = alarms_ring_for(&peer->alarms, arrival);

	peer->rung = fetcher == FETCHER_RUNG;
	return fetcher != FETCHER_THREAD;
}

/* A program runs the lane after it has armed a CQ, so only one that is armed now needs waking. */
static NOINLINE void tell_alarm(struct peers *peers, struct peer *peer, uint8_t alarm)
{
	uint32_t claim = alarms_claim(&peer->alarms, alarm);

	ring_publish(&peer->in[RING_REQUESTS]);
	full_fence();
	if (claim ? !alarms_ring(&peer->alarms, alarm, claim)
		  : alarms_is_armed(&peer->alarms, alarm))
		peer_notify(peers, peer);
}

void peer_tell(struct peers *peers, struct peer *peer)
{
	bool made_room =
		ring_publish(&peer->in[RING_RESPONSES]) && load_relaxed(&peer->theirs->starved);
	bool wakes_thread = peer->has_news || made_room || peer->wakes == WAKE_THREAD;

	if (unlikely(peer->wakes != WAKE_NOBODY) && !wakes_thread &&
	    load_relaxed(&peer->record->attention) != ATTENTION_POLLED)
		tell_alarm(peers, peer, peer->wakes);
	else
		ring_publish(&peer->in[RING_REQUESTS]);
	if (wakes_thread || (peer->took_requests && load_relaxed(&peer->theirs->awaits_index)))
		peer_notify(peers, peer);
	peer->has_news = peer->took_requests = false;
	peer->wakes = WAKE_NOBODY;
}

void peer_kick(struct peers *peers, struct peer *peer)
{
	if (load_relaxed(&peer->record->attention) != ATTENTION_POLLED)
		shared_lane_wake(peer->record, peers->waker);
	else if (!atomic_swap(&peer->record->kicked, 1))
		waker_wake(peers->waker, peer->record->wake_name);
}
