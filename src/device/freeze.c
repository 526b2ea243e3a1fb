/* fork() takes every lane's lock, and lends the locks to whoever must revoke a region meanwhile. */
#include "device/freeze.h"

#include "device/lanes.h"
#include "device/run.h"
#include "device/wiring.h"
#include "engine/gate/gate.h"
#include "link/shm/references.h"

#define QUIESCE_NAP (20 * MICROSECOND)

/* Whether a freeze has all the lanes' locks, and whether it has lent them: see quiesce_frozen(). */
enum freeze {
	NOT_FROZEN,
	FROZEN,
	LENT,
};

static uint32_t freeze; /* enum freeze; atomic */

static bool change_freeze(uint32_t from, uint32_t to)
{
	return __atomic_compare_exchange_n(&freeze, &from, to, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_RELAXED);
}

static void lock_lanes(void)
{
	for_each_lane(lane, &card.table, ALL_LANES)
		lane_lock(lane);
	store_fenced(&freeze, FROZEN);
}

static void unlock_lanes(void)
{
	while (!change_freeze(FROZEN, NOT_FROZEN))
		sys_sleep(QUIESCE_NAP);
	for_each_lane(lane, &card.table, ALL_LANES)
		lane_unlock(lane);
}

/* The parent's QPs stay the parent's. The child's contexts and regions work, with new QPs. */
static void abandon_lanes(void)
{
	freeze = FROZEN;
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_abandon(lane);
		lane->lock.waiters = 0;
	}
}

const struct fork_hooks lane_fork_hooks = { lock_lanes, unlock_lanes, abandon_lanes };

/*
 * fork() freezes the lanes, and then waits for the allocator's locks. An allocator that is
 * unmapping a region holds one of those, so it borrows the frozen lanes instead of waiting for
 * them.
 */
static bool quiesce_frozen(struct lane *lane, struct revocation revocation)
{
	if (load_relaxed(&freeze) != FROZEN || !change_freeze(FROZEN, LENT))
		return false;

	bool quiet = references_revoke(&lane->local.link, revocation);

	store_fenced(&freeze, FROZEN);
	return quiet;
}

static bool quiesce(struct lane *lane, struct revocation revocation)
{
	if (!lock_take_unless(&lane->lock, RANK_LANE, &freeze))
		return quiesce_frozen(lane, revocation);
	/* Bytes that --hostile keeps back could not be put off a second time. */
	if (lane->hostile && !lane->dead) {
		gates_settle(&lane->engine);
		lane_kick(lane);
	}

	bool quiet = references_revoke(&lane->local.link, revocation);

	lane_unlock(lane);
	return quiet;
}

void card_quiesce(struct key_table *keys, uint32_t key)
{
	(void)keys;
	for_each_lane(lane, &card.table, ALL_LANES)
		while (!quiesce(lane, (struct revocation){ .what = REVOKE_REGION, .number = key }))
			sys_sleep(QUIESCE_NAP);
}
