/* The decisions of the progress policy, and all the figures that they rest on. */
#include "device/policy.h"

/* A program that polls a lane this often within a nap is left to run it. */
#define POLLS_TO_ATTEND 20
/* For so many of the thread's wake-ups, a program that left a request lying is not trusted. */
#define STRANDED_WAKES 8

/* After work, the thread spins this long for more. */
#define SPIN_TIME (50 * MICROSECOND)
#define SPIN_CHECK_PERIOD (200 * MICROSECOND)
/* Each spin that finds nothing doubles the chances to spin that are passed up, this many times. */
#define MAX_SPIN_MISSES 8
/* The same for a thread that waits for an event. */
#define MAX_LOOK_MISSES 10
/* After a sender has woken the program itself, a spin would only take a core from it. */
#define RUNG_TRUST (2 * POLICY_NAP)
/* After a yield, a program that does not poll has probably only lost its core, for so long. */
#define CROWDED_TRUST (4 * POLICY_NAP)
#define BUSY_LOCK_NAP (20 * MICROSECOND)

/* A poller with no sign of a neighbour still yields at times, in case the peer is on its core. */
#define NETWORK_CHECKS_PER_YIELD 4
#define MAILBOX_CHECKS_PER_YIELD 32
#define LOCKED_OUT_CHECKS_PER_YIELD 8
/* A yield need not reach the neighbour, so it is tried so many times after each sign of one. */
#define CROWDED_CHECKS 4

/* Decides whether the program polls the lane often enough. */
static void judge(struct lane_policy *policy, const struct lane_event *event, nanos now)
{
	/* One that is inside the lane, or whose last poll was empty, was probably only preempted.
	 */
	bool has_stopped = event->kicked && !event->lock_held && !event->polled_in_vain;

	if (event->yields != policy->seen_yields || event->yields % 2)
		policy->crowded_until = now + CROWDED_TRUST;
	policy->seen_yields = event->yields;

	bool brisk = event->polls - policy->window_polls >= POLLS_TO_ATTEND ||
		     now < policy->crowded_until;
	/* Trying for the lock would only take the core that its holder waits for. */
	bool holder_waits = event->lock_held && event->yields % 2;

	policy->due |= event->kicked && !has_stopped && !holder_waits;
	if (has_stopped || brisk || now - policy->window_start >= POLICY_NAP) {
		policy->attended = brisk && !has_stopped;
		policy->window_polls = event->polls;
		policy->window_start = now;
	}
}

/* Returns whether the program polled until it had a completion, and then left a request lying. */
static bool note_service(struct lane_policy *policy, const struct lane_event *event)
{
	bool left_lying = event->one_sided && event->polls != policy->served_polls &&
			  !event->polled_in_vain && !event->awaits_event;

	policy->due = false;
	if (event->one_sided)
		policy->served_polls = event->polls;
	if (left_lying)
		policy->stranded = STRANDED_WAKES;
	return left_lying;
}

/*
 * Senders do not fence while the thread is awake, so one can slip past the look that follows the
 * arming. A long sleep therefore needs a quiet nap before it.
 */
static void plan_sleep(struct lane_policy *policy, const struct lane_event *event, nanos now,
		       struct lane_action *action)
{
	if (policy->seen_activity != event->activity)
		policy->quiet_since = now;
	policy->seen_activity = event->activity;
	action->dormant = now - policy->quiet_since >= POLICY_NAP && !policy->stranded;

	nanos until =
		MIN(event->next_timer, action->dormant ? event->next_stall : now + POLICY_NAP);

	action->sleep = until == NEVER ? NEVER : until - MIN(until, now);
}

struct lane_action lane_policy_step(struct lane_policy *policy, const struct lane_event *event,
				    nanos now)
{
	struct lane_action action = { .sleep = POLICY_NAP };

	switch (event->kind) {
	case LANE_THREAD_WOKE:
		policy->stranded -= policy->stranded > 0;
		break;
	case LANE_READABLE:
		policy->due = true;
		break;
	case LANE_SEEN:
		judge(policy, event, now);
		break;
	case LANE_SERVED:
		action.expect_answers = note_service(policy, event);
		if (policy->seen_rings != event->rings)
			policy->rung_until = now + RUNG_TRUST;
		policy->seen_rings = event->rings;
		action.spin = event->one_sided || now >= policy->rung_until;
		break;
	case LANE_ARMED:
		plan_sleep(policy, event, now, &action);
		break;
	}
	action.serve = !policy->attended || policy->stranded || event->awaits_event;
	action.run_once = policy->due;
	return action;
}

static struct thread_action after_serving(struct thread_policy *policy,
					  const struct thread_event *event, nanos now)
{
	if (!event->worked)
		return (struct thread_action){ THREAD_ARM };
	if (policy->skips) {
		policy->skips--;
		return (struct thread_action){ THREAD_ARM };
	}
	policy->last_work = policy->last_check = now;
	policy->paid = false;
	return (struct thread_action){ THREAD_SPIN };
}

/* Whether a core is free cannot be asked. A spin that brings no work says that it is not. */
static struct thread_action end_spin(struct thread_policy *policy)
{
	policy->misses = policy->paid ? 0 : MIN(policy->misses + 1, MAX_SPIN_MISSES);
	policy->skips = (1U << policy->misses) - 1;
	return (struct thread_action){ THREAD_ARM };
}

static struct thread_action after_spinning(struct thread_policy *policy,
					   const struct thread_event *event, nanos now)
{
	struct thread_action action = { THREAD_SPIN };

	if (event->worked) {
		policy->paid = true;
		policy->last_work = now;
	}
	if (now - policy->last_work >= SPIN_TIME)
		return end_spin(policy);
	action.check_events = now - policy->last_check > SPIN_CHECK_PERIOD;
	if (action.check_events)
		policy->last_check = now;
	return action;
}

struct thread_action thread_policy_step(struct thread_policy *policy,
					const struct thread_event *event, nanos now)
{
	struct thread_action action = { THREAD_SERVE };

	if (policy->step == THREAD_SERVE)
		action = after_serving(policy, event, now);
	else if (policy->step == THREAD_SPIN)
		action = after_spinning(policy, event, now);
	else if (policy->step == THREAD_ARM && event->blocked)
		action = (struct thread_action){ THREAD_YIELD, BUSY_LOCK_NAP };
	else if (policy->step == THREAD_ARM)
		action = (struct thread_action){ THREAD_SLEEP, event->sleep };
	policy->step = action.step;
	return action;
}

/* A poller that shares its core with whoever it waits for only delays the answer. */
bool poller_yields(struct poller_policy *policy, const struct poller_event *event)
{
	uint32_t patience = event->locked_out	 ? LOCKED_OUT_CHECKS_PER_YIELD
			    : event->has_mailbox ? MAILBOX_CHECKS_PER_YIELD
						 : NETWORK_CHECKS_PER_YIELD;
	bool hopes = (event->locked_out || event->uses_network) && ++policy->checks >= patience;

	policy->idle_polls = 0;
	policy->crowded =
		event->shares_core ? CROWDED_CHECKS : policy->crowded - (policy->crowded > 0);
	if (hopes || policy->crowded)
		policy->checks = 0;
	return hopes || policy->crowded;
}

bool look_is_due(struct look_policy *policy)
{
	uint32_t skips = load_relaxed(&policy->skips);

	if (skips)
		store_relaxed(&policy->skips, skips - 1);
	return !skips;
}

/* Several threads may wait on a channel. If they overwrite each other's counts, no harm is done. */
void look_has_ended(struct look_policy *policy, bool paid)
{
	uint32_t misses = paid ? 0 : MIN(load_relaxed(&policy->misses) + 1, MAX_LOOK_MISSES);

	store_relaxed(&policy->misses, misses);
	store_relaxed(&policy->skips, (1U << misses) - 1);
}
