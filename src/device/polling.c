/* Polls and drains sets of lanes, and visits their QPs. */
#include "device/polling.h"

#include <sched.h>

#include "device/lanes.h"

/* One thread often drives both ends of a connection, and polls only one of them. */
static void help_another(lane_set others, bool *yield)
{
	static THREAD_LOCAL uint32_t last_helped;
	lane_set later = others & ~((2ULL << last_helped) - 1);

	last_helped = (uint32_t)__builtin_ctz(later ?: others);

	struct lane *lane = load_acquire(&card.table.lanes[last_helped]);

	if (load_relaxed(&lane->user) == &this_thread && load_relaxed(&lane->occupants))
		lane_poll(lane, yield);
}

/* The progress thread is to know that this one only waits for a core, and not to compete for it. */
static NOINLINE void give_way(void)
{
	lane_set own = 0;

	for_each_lane(lane, &card.table, ALL_LANES) {
		if (load_relaxed(&lane->user) == &this_thread) {
			own |= 1U << lane->index;
			store_relaxed(&lane->yields, load_relaxed(&lane->yields) | 1);
		}
	}
	sched_yield();
	for_each_lane(lane, &card.table, own)
		store_relaxed(&lane->yields, (load_relaxed(&lane->yields) | 1) + 1);
}

void card_poll(lane_set lanes, bool may_help)
{
	lane_set others = load_acquire(&card.table.live) & ~lanes;
	bool worked = false, yield = false;

	for_each_lane(lane, &card.table, lanes) {
		lane_claim(lane);
		worked |= lane_poll(lane, &yield);
	}
	if (!worked && others && may_help)
		help_another(others, &yield);
	if (unlikely(yield) && !worked)
		give_way();
}

void card_hand_over(lane_set lanes)
{
	for_each_lane(lane, &card.table, ALL_LANES)
		if (lanes >> lane->index & 1 || load_relaxed(&lane->user) == &this_thread)
			lane_hand_over(lane);
}

void card_take_over(lane_set lanes)
{
	for_each_lane(lane, &card.table, lanes)
		lane_take_over(lane);
}

bool card_catch_up(lane_set lanes)
{
	bool unread = false;

	for_each_lane(lane, &card.table, lanes)
		unread |= lane_catch_up(lane);
	return unread;
}

void card_note_awake(lane_set lanes)
{
	for_each_lane(lane, &card.table, lanes)
		lane_set_awake(lane, true);
}

uint32_t card_count_alarms(lane_set lanes)
{
	uint32_t count = 0;

	for_each_lane(lane, &card.table, lanes)
		count += (uint32_t)__builtin_popcountll(load_relaxed(&lane->alarms.taken));
	return count;
}

void card_drain_lanes(lane_set lanes)
{
	for_each_lane(lane, &card.table, lanes) {
		lane_lock(lane);
		lane_drain(lane);
		lane_unlock(lane);
	}
}

void card_drain(void)
{
	card_drain_lanes(ALL_LANES);
}

static void visit_qp(const struct qp *qp, void (*visit)(const struct qp *qp, const void *argument),
		     const void *argument)
{
	if (qp->srq)
		lock_take(&qp->srq->lock, RANK_SRQ);
	visit(qp, argument);
	if (qp->srq)
		lock_release(&qp->srq->lock, RANK_SRQ);
}

void card_visit_qps(void (*visit)(const struct qp *qp, const void *argument), const void *argument)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);
		for (uint32_t i = 0, left = lane->occupants; i < QPS_PER_LANE && left; i++) {
			if (lane->engine.qps[i]) {
				left--;
				visit_qp(lane->engine.qps[i], visit, argument);
			}
		}
		lane_unlock(lane);
	}
}

void card_visit_qp(uint32_t qpn, void (*visit)(const struct qp *qp, const void *argument),
		   const void *argument)
{
	for_each_lane(lane, &card.table, ALL_LANES) {
		lane_lock(lane);

		const struct qp *qp = engine_find_qp(&lane->engine, qpn);

		if (qp)
			visit_qp(qp, visit, argument);
		lane_unlock(lane);
	}
}
