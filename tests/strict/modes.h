/* For tests of a mistake that passes by default, is named by --check, and fails with --strict. */
#pragma once

#include "verbs/rerun.h"

/* The tests have a limit of their own, whatever this host's is. */
#define STRICT "URNIC_STRICT=1 URNIC_EXPLAIN=1 URNIC_MEMLOCK=unlimited"
#define CHECK "URNIC_CHECK=1 URNIC_MEMLOCK=unlimited"

/* Another device, such as Soft-RoCE, is always strict. */
static inline bool on_other_device(void)
{
	return getenv("TEST_GID");
}

static inline bool is_strict(void)
{
	return on_other_device() || getenv("URNIC_STRICT");
}

/* `finding` is what --check prints, and `reason` what --strict explains. Either may be NULL. */
static inline void run_in_each_mode(void (*body)(void), const char *finding, const char *reason)
{
	if (on_other_device() || rerun_with("")) {
		body();
		return;
	}
	assert_null(strstr(printed, "urnic:"));
	rerun_with(CHECK);
	if (finding)
		expect_line(finding);
	rerun_with(STRICT);
	if (reason)
		expect_line(reason);
}

#define MISTAKE(name, finding, reason)                          \
	static void make_##name(void);                          \
	TEST(name)                                              \
	{                                                       \
		run_in_each_mode(make_##name, finding, reason); \
	}                                                       \
	static void make_##name(void)

/* For one that both describe in the same words. */
#define REFUSED(name, words) \
	MISTAKE(name, "^urnic: check: .*" words ".*fails on a card", "^urnic: .*" words)

/* `err` with --strict, and otherwise 0. */
static inline int if_strict(int err)
{
	return is_strict() ? err : 0;
}
