#include "link/peer.h"

#include <sys/mman.h>

#include "base/log.h"

#define AGING_PERIOD (2 * MILLISECOND)
#define ROUNDS_TO_UNWATCH 3
#define ROUNDS_TO_DROP 4

/* A lane with many peers uses less of each ring, so that memory grows slowly with their number. */
#define DATA_BUDGET (2 * 1024 * 1024)
#define MIN_DATA_LIMIT (3 * RING_SEGMENT)

void peers_init(struct peers *peers, struct board *board, uint32_t slot)
{
	peers->board = board;
	peers->slot = slot;
	list_init(&peers->active);
	list_init(&peers->dirty);
}

static void count_peers(struct peers *peers, int change)
{
	peers->count += change;
	peers->data_limit =
		CLAMP(DATA_BUDGET / MAX(peers->count, 1), MIN_DATA_LIMIT, RING_DATA_SIZE);
}

static void set_up(struct peers *peers, struct peer *peer, uint32_t slot)
{
	peer->slot = slot;
	peer->record = &peers->board->slots[slot];
	peer->ours = &peer->pair->sides[peers->slot > slot];
	peer->theirs = &peer->pair->sides[slot > peers->slot];
	for (int role = 0; role < RING_ROLES; role++) {
		peer->out[role].ring = &peer->ours->rings[role];
		peer->in[role].ring = &peer->theirs->rings[role];
		list_init(&peer->out[role].waiters);
	}
	list_init(&peer->active_node);
	list_init(&peer->dirty_node);
	peers->by_slot[slot] = peer;
	count_peers(peers, 1);
	peer_activate(peers, peer);
}

struct peer *peer_connect(struct peers *peers, uint32_t slot, bool create)
{
	struct board_slot *own = &peers->board->slots[peers->slot],
			  *theirs = &peers->board->slots[slot];

	if (!peers->memory_fd ||
	    !(slot_set_has(&own->paired, slot) || (create && slot_in_use(theirs))))
		return null_with(ENOENT);

	struct peer *peer = sys_pages(sizeof(*peer));
	struct pair *pair = peer ? sys_map_part(*peers->memory_fd, pair_offset(peers->slot, slot),
						sizeof(*pair))
				 : NULL;

	if (!pair) {
		sys_unmap(peer, sizeof(*peer));
		complain("cannot map the memory that is shared with another process");
		return null_with(ENOMEM);
	}
	/* From now on the slot is not given out again, so an even generation means that its lane
	 * has ended. */
	slot_set_add(&own->paired, slot);

	uint32_t generation = __atomic_load_n(&theirs->generation, __ATOMIC_SEQ_CST);

	if (generation % 2)
		slot_set_add(&theirs->paired, peers->slot);
	peer->generation = (generation - 1) | 1;
	peer->pair = pair;
	set_up(peers, peer, slot);
	return peer;
}

void peer_empty_pair(struct peers *peers, struct peer *peer)
{
	syscall(SYS_madvise, peer->pair, sizeof(*peer->pair), MADV_REMOVE);
	slot_set_remove(&peers->board->slots[peers->slot].paired, peer->slot);
}

void peer_forget(struct peers *peers, struct peer *peer, struct list *waiters)
{
	for (int role = 0; role < RING_ROLES; role++)
		while (!list_empty(&peer->out[role].waiters))
			list_move(waiters, peer->out[role].waiters.next);
	list_remove(&peer->active_node);
	list_remove(&peer->dirty_node);
	peers->by_slot[peer->slot] = NULL;
	count_peers(peers, -1);
	sys_unmap(peer->pair, sizeof(struct pair));
	sys_unmap(peer, sizeof(*peer));
}

void peer_activate(struct peers *peers, struct peer *peer)
{
	peer->idle_rounds = 0;
	if (!load_relaxed(&peer->ours->watching))
		store_relaxed(&peer->ours->watching, 1);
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
		    ring_peek(&peer->in[RING_RESPONSES]))
			peer_used(peers, peer);
		else if (++peer->idle_rounds == ROUNDS_TO_UNWATCH)
			store_relaxed(&peer->ours->watching, 0);
		else if (peer->idle_rounds == ROUNDS_TO_DROP)
			list_remove(&peer->active_node);
	}
}

void peer_kick(struct peers *peers, struct peer *peer)
{
	if (load_relaxed(&peer->record->attention) != ATTENTION_POLLED)
		slot_wake(peer->record, peers->waker);
	else if (!atomic_swap(&peer->record->kicked, 1))
		waker_wake(peers->waker, peer->record->wake_name);
}
