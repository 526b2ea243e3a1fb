/* Tells the progress policy what happens on the lanes, and does to them what it says. */
#include "device/rounds.h"

#include <sched.h>

#include "device/run.h"

#define LOCK_TRIES 64

/* Adds what the program's threads have left for us, which needs no lock. */
static struct lane_action ask(struct lane *lane, struct lane_event event, nanos now)
{
	event.polls = load_relaxed(&lane->polls);
	event.yields = load_relaxed(&lane->yields);
	event.polled_in_vain = load_relaxed(&lane->idle_polls);
	event.awaits_event = load_relaxed(&lane->arming_polls);
	return lane_policy_step(&lane->policy, &event, now);
}

static struct lane_action look_at(struct lane *lane, nanos now)
{
	uint32_t *kicked = &lane->record->kicked;

	return ask(lane,
		   (struct lane_event){ LANE_SEEN,
					.kicked = load_relaxed(kicked) && atomic_swap(kicked, 0),
					.lock_held = lock_is_held(&lane->lock) },
		   now);
}

/* Runs a lane whose lock is held, and adds what came of it to `round`. Returns whether it worked.
 */
static bool serve(struct lane *lane, bool all_sockets, struct thread_event *round)
{
	uint32_t one_sided = lane->engine.one_sided;
	bool worked = all_sockets ? lane_run_sockets(lane) : lane_run(lane, true);
	struct lane_action action = ask(
		lane,
		(struct lane_event){ LANE_SERVED, .one_sided = lane->engine.one_sided != one_sided,
				     .rings = load_relaxed(&lane->alarms.rings) },
		lane->engine.now);

	if (action.expect_answers)
		local_expect_answers(&lane->local, lane->engine.now);
	round->worked |= worked && action.serve && action.spin;
	return worked && action.serve;
}

static void serve_all(const struct lane_table *table, enum attention attention, nanos now,
		      struct thread_event *round)
{
	for_each_lane(lane, table, ALL_LANES) {
		struct lane_action action = look_at(lane, now);

		if (!(action.serve || action.run_once) || !lock_try(&lane->lock, RANK_LANE))
			continue;
		if (action.serve)
			lane_set_attention(lane, attention);
		serve(lane, action.run_once, round);
		lane_unlock(lane);
	}
}

/* Has senders wake us, and looks again. The lock is held. Returns how long we may sleep. */
static nanos arm(struct lane *lane, bool all_sockets)
{
	const struct timers *timers = &lane->engine.timers;
	struct thread_event round = { 0 };

	lane_set_awake(lane, false);
	lane_set_attention(lane, ATTENTION_ARMED);
	if (serve(lane, all_sockets, &round))
		return 0;

	struct lane_action action = ask(
		lane,
		(struct lane_event){ LANE_ARMED, .activity = lane->activity,
				     .next_timer = list_empty(&timers->fresh) ? timers->next : 0,
				     .next_stall = local_deadline(&lane->local, lane->engine.now) },
		lane->engine.now);

	lane->dormant = action.dormant;
	return action.sleep;
}

/* As a waiter, so that a polling loop stands back. */
static bool lock_soon(struct lane *lane)
{
	bool taken = false;

	atomic_add(&lane->lock.waiters, 1);
	for (int try = 0; try < LOCK_TRIES && !taken; try++) {
		taken = lock_try_now(&lane->lock, RANK_LANE);
		cpu_relax();
	}
	atomic_add(&lane->lock.waiters, -1);
	return taken;
}

/* Arms a lane, or leaves it to the program. Returns how long we may sleep. */
static nanos settle(struct lane *lane, nanos now, bool *blocked)
{
	struct lane_action action = look_at(lane, now);
	nanos sleep = action.run_once ? 0 : POLICY_NAP;

	if (!action.serve && !action.run_once &&
	    load_relaxed(&lane->record->attention) == ATTENTION_POLLED)
		return sleep;
	if (!lock_soon(lane)) {
		*blocked = true;
		return 0;
	}
	/* The program may have armed a CQ, and with it the lane, while we waited for the lock. */
	if (action.serve || load_relaxed(&lane->arming_polls)) {
		sleep = arm(lane, action.run_once);
	} else {
		lane->dormant = false;
		lane_set_attention(lane, ATTENTION_POLLED);
	}
	lane_unlock(lane);
	return sleep;
}

/* So that a peer's poller on this same core knows to yield. */
static void note_core(const struct lane_table *table)
{
	for_each_lane(lane, table, ALL_LANES)
		if (load_relaxed(&lane->record->attention) != ATTENTION_POLLED)
			local_note_core(&lane->local, (uint32_t)sched_getcpu());
}

struct thread_action rounds_step(struct thread_policy *policy, const struct lane_table *table)
{
	struct thread_event round = { .sleep = NEVER };
	enum thread_step step = policy->step;
	nanos now = sys_now();

	if (step == THREAD_SERVE || step == THREAD_SPIN) {
		serve_all(table, step == THREAD_SPIN ? ATTENTION_SERVED : ATTENTION_ARMING, now,
			  &round);
	} else if (step == THREAD_ARM) {
		for_each_lane(lane, table, ALL_LANES) {
			nanos sleep = settle(lane, now, &round.blocked);

			round.sleep = MIN(round.sleep, sleep);
		}
	} else {
		for_each_lane(lane, table, ALL_LANES)
			ask(lane, (struct lane_event){ LANE_THREAD_WOKE }, now);
	}

	struct thread_action action =
		thread_policy_step(policy, &round, round.worked ? sys_now() : now);

	if (action.step == THREAD_SPIN && (step != THREAD_SPIN || action.check_events))
		note_core(table);
	return action;
}

void rounds_note_readable(struct lane *lane)
{
	ask(lane, (struct lane_event){ LANE_READABLE }, 0);
}
