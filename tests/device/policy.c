/* The progress policy, with no thread and no clock. */
#include "device/policy.h"

#include "check.h"

static struct lane_policy lane;
static struct thread_policy thread;
static nanos now;

static void begin(void)
{
	lane = (struct lane_policy){ 0 };
	thread = (struct thread_policy){ 0 };
	now = SECOND;
}

#define lane_after(delay, ...) \
	lane_policy_step(&lane, &(struct lane_event){ __VA_ARGS__ }, now += (delay))
#define thread_after(delay, ...) \
	thread_policy_step(&thread, &(struct thread_event){ __VA_ARGS__ }, now += (delay))
#define armed_after(delay, count, timer, stall)                                   \
	lane_after(delay, LANE_ARMED, .activity = (count), .next_timer = (timer), \
		   .next_stall = (stall))

TEST(a_lane_is_left_to_a_program_for_as_long_as_it_polls_briskly)
{
	begin();
	assert_true(lane_after(0, LANE_SEEN, .polls = 0).serve);
	assert_true(lane_after(POLICY_NAP, LANE_SEEN, .polls = 3).serve);
	assert_false(lane_after(MICROSECOND, LANE_SEEN, .polls = 1000).serve);
	assert_false(lane_after(POLICY_NAP / 2, LANE_SEEN, .polls = 1000).serve);
	assert_true(lane_after(POLICY_NAP / 2, LANE_SEEN, .polls = 1000).serve);
}

TEST(the_count_of_polls_may_wrap)
{
	begin();
	lane_after(0, LANE_SEEN, .polls = UINT32_MAX - 2);
	assert_true(lane_after(POLICY_NAP, LANE_SEEN, .polls = 2).serve);
}

TEST(a_program_that_waits_for_an_event_is_served_however_much_it_polled)
{
	begin();
	assert_true(lane_after(0, LANE_SEEN, .polls = 1000, .awaits_event = true).serve);
}

TEST(a_kick_takes_the_lane_over_unless_the_poller_was_only_preempted)
{
	begin();

	struct lane_action action =
		lane_after(0, LANE_SEEN, .polls = 1000, .kicked = true, .polled_in_vain = true);

	assert_true(action.run_once && !action.serve);
	assert_false(lane_after(0, LANE_SERVED, .polls = 1000).run_once);
	action = lane_after(0, LANE_SEEN, .polls = 2000, .kicked = true, .lock_held = true);
	assert_true(action.run_once && !action.serve);
	assert_true(lane_after(0, LANE_SEEN, .polls = 3000, .kicked = true).serve);
}

TEST(a_kick_leaves_a_lane_to_a_holder_that_waits_for_its_core)
{
	begin();

	struct lane_action action =
		lane_after(0, LANE_SEEN, .yields = 1, .kicked = true, .lock_held = true);

	assert_true(!action.run_once && !action.serve);
}

TEST(a_socket_that_woke_the_thread_is_read_even_on_an_attended_lane)
{
	begin();
	lane_after(0, LANE_READABLE);

	struct lane_action action = lane_after(0, LANE_SEEN, .polls = 1000);

	assert_true(action.run_once && !action.serve);
}

TEST(a_program_that_spins_on_memory_between_its_polls_is_served_for_a_while)
{
	int wakes = 0;

	begin();
	assert_false(lane_after(0, LANE_SERVED, .one_sided = true).expect_answers);

	struct lane_action action = lane_after(0, LANE_SERVED, .polls = 5, .one_sided = true);

	assert_true(action.expect_answers);
	for (; wakes < 100 && lane_after(0, LANE_SEEN, .polls = 1000U * (wakes + 1)).serve; wakes++)
		lane_after(0, LANE_THREAD_WOKE);
	assert_in_range(wakes, 2, 20);
}

TEST(a_long_sleep_comes_only_after_a_quiet_nap)
{
	begin();

	struct lane_action action = armed_after(0, 1, NEVER, NEVER);

	assert_true(!action.dormant && action.sleep == POLICY_NAP);
	assert_false(armed_after(POLICY_NAP, 2, NEVER, NEVER).dormant);
	assert_false(armed_after(POLICY_NAP - 1, 2, NEVER, NEVER).dormant);
	action = armed_after(1, 2, NEVER, NEVER);
	assert_true(action.dormant && action.sleep == NEVER);
}

TEST(no_sleep_outlasts_a_timer_or_the_wait_for_a_stalled_peer)
{
	begin();
	assert_int_equal(armed_after(0, 1, SECOND + 5, NEVER).sleep, 5);
	assert_int_equal(armed_after(0, 1, SECOND - 5, NEVER).sleep, 0);
	assert_int_equal(armed_after(SECOND, 1, 5 * SECOND, 3 * SECOND).sleep, SECOND);
}

/* From the start of a round that finds work. Returns how long the thread then spins in vain. */
static nanos spin_after_work(void)
{
	nanos began = now;
	struct thread_action action = thread_after(0, .worked = true);

	while (action.step == THREAD_SPIN)
		action = thread_after(MICROSECOND, 0);
	assert_int_equal(action.step, THREAD_ARM);
	action = thread_after(0, .sleep = 7);
	assert_true(action.step == THREAD_SLEEP && action.duration == 7);
	assert_int_equal(thread_after(0, 0).step, THREAD_SERVE);
	return now - began;
}

TEST(the_thread_spins_after_work_and_ever_less_often_while_that_finds_none)
{
	int spins = 0;

	begin();
	assert_int_equal(spin_after_work(), 50 * MICROSECOND);
	assert_int_equal(spin_after_work(), 0);
	for (int i = 0; i < 2000; i++)
		spins += spin_after_work() > 0;
	assert_in_range(spins, 8, 20);
}

TEST(a_spin_that_finds_work_goes_on_and_is_tried_again_at_once)
{
	int checks = 0;

	begin();
	thread_after(0, .worked = true);
	for (int i = 0; i < 100; i++) {
		struct thread_action action = thread_after(40 * MICROSECOND, .worked = true);

		assert_int_equal(action.step, THREAD_SPIN);
		checks += action.check_events;
	}
	assert_in_range(checks, 10, 20);
	assert_int_equal(thread_after(POLICY_NAP, 0).step, THREAD_ARM);
	thread_after(0, 0);
	thread_after(0, 0);
	assert_true(spin_after_work() > 0);
}

TEST(a_lock_that_is_taken_makes_the_thread_give_up_the_core)
{
	begin();
	thread_after(0, 0);

	struct thread_action action = thread_after(0, .blocked = true, .sleep = NEVER);

	assert_true(action.step == THREAD_YIELD && action.duration < POLICY_NAP);
	assert_int_equal(thread_after(0, 0).step, THREAD_SERVE);
}

static int yields_in_a_while(struct poller_event event)
{
	struct poller_policy policy = { 0 };
	int yields = 0;

	for (int i = 0; i < 64 * POLLS_PER_CHECK; i++)
		yields += poller_checks(&policy) && poller_yields(&policy, &event);
	return yields;
}

TEST(a_poller_yields_only_where_another_may_need_its_core)
{
	assert_int_equal(yields_in_a_while((struct poller_event){ 0 }), 0);
	assert_true(yields_in_a_while((struct poller_event){ .shares_core = true }) > 1000);
	assert_in_range(yields_in_a_while(
				(struct poller_event){ .uses_network = true, .has_mailbox = true }),
			1, 2);
	assert_in_range(yields_in_a_while((struct poller_event){ .uses_network = true }), 1, 32);
	assert_in_range(yields_in_a_while((struct poller_event){ .locked_out = true }), 1, 32);
}

TEST(a_waiting_thread_looks_for_as_long_as_that_pays)
{
	struct look_policy policy = { 0 };
	int looks = 0;

	for (int wait = 0; wait < 10000; wait++) {
		if (look_is_due(&policy)) {
			looks++;
			look_has_ended(&policy, false);
		}
	}
	assert_in_range(looks, 10, 20);
	while (!look_is_due(&policy))
		;
	look_has_ended(&policy, true);
	assert_true(look_is_due(&policy));
}

TEST(a_program_that_waits_for_its_core_keeps_its_lane_for_a_while)
{
	struct lane_policy policy = { 0 };
	struct lane_event yielding = { LANE_SEEN, .yields = 1 }, back = { LANE_SEEN, .yields = 2 };

	assert_false(lane_policy_step(&policy, &yielding, SECOND).serve);
	assert_false(lane_policy_step(&policy, &yielding, 2 * SECOND).serve);
	assert_false(lane_policy_step(&policy, &back, 2 * SECOND + POLICY_NAP).serve);
	assert_true(lane_policy_step(&policy, &back, 2 * SECOND + 10 * POLICY_NAP).serve);
}
