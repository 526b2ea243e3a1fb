/* When the doorbell thread spins and naps, on a virtual clock. */
#include "mlx5/pace.h"

#include "check.h"

#define LOOK_TIME 200 /* nanoseconds */

static struct pace pace;
static nanos now, spun;
static uint32_t naps;

int before_each(void **state)
{
	(void)state;
	pace = (struct pace){ .last_work = 0 };
	now = spun = naps = 0;
	return 0;
}

/* Returns whether it napped. */
static bool step(struct look look)
{
	nanos nap = pace_step(&pace, look, now += LOOK_TIME);

	now += nap;
	spun += LOOK_TIME;
	naps += nap > 0;
	return nap;
}

/* The program rings after this long. Returns how late the thread sees that. */
static nanos ring_after(nanos pause)
{
	nanos rung = now + pause;

	while (now < rung)
		step((struct look){ .queues = 1 });

	nanos late = now - rung;

	step((struct look){ .rung = true, .queues = 1 });
	return late;
}

/* The program has the thread's core, so it rings only during a nap. */
static void ring_when_crowded(void)
{
	step((struct look){ .worked = true, .queues = 1 });
	while (!step((struct look){ .queues = 1 }))
		;
	step((struct look){ .rung = true, .queues = 1 });
}

TEST(with_a_free_core_a_busy_program_never_waits_for_a_nap)
{
	ring_after(0);
	for (int i = 0; i < 1000; i++)
		assert_true(ring_after(10 * MICROSECOND) <= LOOK_TIME);
	assert_int_equal(naps, 0);
}

TEST(without_one_the_thread_hardly_spins)
{
	for (int i = 0; i < 10000; i++)
		ring_when_crowded();
	assert_true(spun < now / 10);
}

TEST(it_spins_again_once_a_core_is_free)
{
	for (int i = 0; i < 10000; i++)
		ring_when_crowded();
	for (int i = 0; i < 200; i++)
		ring_after(10 * MICROSECOND);
	naps = 0;
	for (int i = 0; i < 1000; i++)
		ring_after(10 * MICROSECOND);
	assert_int_equal(naps, 0);
}

TEST(a_nap_adds_little_to_any_pause)
{
	for (nanos pause = MILLISECOND; pause < 10 * SECOND; pause *= 3)
		assert_true(ring_after(pause) < MIN(pause / 10, 5 * MILLISECOND));
}

TEST(an_idle_thread_seldom_wakes_and_more_seldom_with_many_queues)
{
	ring_after(10 * SECOND);
	assert_true(naps < 10 * 300);
	for (nanos end = now + 10 * SECOND; now < end;)
		step((struct look){ .queues = 10000 });
	naps = 0;
	for (nanos end = now + 10 * SECOND; now < end;)
		step((struct look){ .queues = 10000 });
	assert_true(naps < 10 * 20);
}
