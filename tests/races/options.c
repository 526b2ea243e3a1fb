/* The text of --hostile, and the set of ranges that its junk is found by. */
#include <string.h>

#include "base/ranges.h"
#include "check.h"
#include "fault/hostility.h"

static char problem[FAULT_PROBLEM_SIZE];

static struct hostility parsed(const char *text)
{
	struct hostility hostility;

	if (!hostility_parse(&hostility, text, problem))
		fail_msg("%s", problem);
	return hostility;
}

TEST(a_seed_and_liberties_are_read_as_people_type_them)
{
	struct hostility typed = parsed(" Junk, 42 ,LATE-READ,\r\n");

	assert_true(typed.has_seed && typed.seed == 42);
	assert_int_equal(typed.liberties, 1 << LIBERTY_JUNK | 1 << LIBERTY_LATE_READ);
	assert_int_equal(parsed("no-junk").liberties, ALL_LIBERTIES & ~(1U << LIBERTY_JUNK));
	assert_true(parsed("yes").liberties == ALL_LIBERTIES && !parsed("ON").has_seed);
	assert_true(parsed("1").liberties == ALL_LIBERTIES && parsed("seed=0").has_seed);
	assert_true(!parsed("0").liberties && !parsed("off\r").liberties);
	assert_int_equal(parsed("18446744073709551615").seed, UINT64_MAX);
}

TEST(what_is_wrong_is_named)
{
	static const char *const texts[][2] = { { "junk,late", "'late'" },
						{ "1,2", "'2'" },
						{ "-1", "'-1'" },
						{ "seed=", "'seed='" },
						{ "18446744073709551616", "616'" } };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		assert_false(hostility_parse(&(struct hostility){ 0 }, texts[i][0], problem));
		assert_true(strstr(problem, texts[i][1]) && strstr(problem, "atomics"));
	}
}

TEST(a_set_of_ranges_finds_what_a_plain_search_finds)
{
	static struct range all[300];
	static bool present[300];
	struct ranges set = { 0 };
	uint64_t random = 1;

	for (int step = 0; step < 5000; step++) {
		size_t chosen = next_random(&random) % ARRAY_SIZE(all);
		uintptr_t start = next_random(&random) % 500;
		uintptr_t end = start + 1 + next_random(&random) % (step % 50 ? 8 : 200);
		int unfound = 0;

		for (size_t i = 0; i < ARRAY_SIZE(all); i++)
			unfound += present[i] && all[i].start < end && start < all[i].end;
		ranges_for_each(range, &set, start, end)
		{
			assert_true(present[range - all] && range->start < end &&
				    start < range->end);
			unfound--;
		}
		assert_int_equal(unfound, 0);
		if (present[chosen]) {
			ranges_remove(&set, &all[chosen]);
		} else {
			all[chosen] = (struct range){ start, end };
			ranges_add(&set, &all[chosen]);
		}
		present[chosen] = !present[chosen];
	}
}
