/* The tree of rate limits, under a virtual clock. */
#include "engine/schedule.h"

#include <string.h>

#include "check.h"

#define PACKET 1000 /* bytes */

static uint32_t add(uint32_t parent, uint32_t weight, uint32_t limit_mbps)
{
	uint32_t index = schedule_add(parent);

	assert_int_not_equal(index, 0);
	schedule_set(index, weight, limit_mbps);
	return index;
}

/* For a second, each leaf sends whenever it may, and the first is asked first. Gives Mb/s. */
static void send_greedily(const uint32_t *leaves, uint32_t *rates, size_t count)
{
	static nanos now;

	memset(rates, 0, count * sizeof(*rates));
	for (nanos end = now + SECOND; now < end; now += 10 * MICROSECOND)
		for (size_t i = 0; i < count; i++)
			for (; schedule_free_at(leaves[i]) <= now; rates[i] += 8 * PACKET)
				schedule_charge(leaves[i], PACKET, now, 10 * MICROSECOND);
	for (size_t i = 0; i < count; i++)
		rates[i] = (rates[i] + 500000) / 1000000;
}

TEST(siblings_share_a_limit_by_weight_and_take_what_the_others_leave)
{
	uint32_t group = add(add(0, 1, 0), 1, 100), rates[2];
	const uint32_t leaves[] = { add(group, 3, 0), add(group, 7, 0) };

	send_greedily(leaves, rates, 2);
	assert_true(rates[0] == 30 && rates[1] == 70);
	send_greedily(leaves, rates, 1);
	assert_int_equal(rates[0], 100);
	schedule_set(leaves[1], 7, 20);
	send_greedily(leaves, rates, 2);
	assert_true(rates[0] == 80 && rates[1] == 20);
	assert_false(schedule_remove(group));
	assert_true(schedule_remove(leaves[0]) && schedule_remove(leaves[1]) &&
		    schedule_remove(group));
}

TEST(a_tree_has_a_greatest_depth)
{
	uint32_t index = 0;

	for (int level = 0; level < SCHEDULE_DEPTH; level++)
		index = add(index, 1, 0);
	assert_int_equal(schedule_add(index), 0);
}
