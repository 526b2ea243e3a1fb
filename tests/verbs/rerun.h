/* For tests of urnic's options, and of what it prints. */
#pragma once
#include "rig.h"

/*
 * Runs the current test again in a new process, with this VARIABLE=VALUE. Returns true there. Here
 * it returns false once that has passed, and `printed` holds its stderr.
 */
bool rerun_with(const char *setting);

extern char printed[65536];

/* Asserts that a line of `printed` matches the extended regular expression. */
void expect_line(const char *pattern);

/* Runs the urnic command. Returns its exit status, and `printed` holds its output. */
int urnic(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A test whose body reruns with this setting, and must print a line that matches. */
#define TEST_PRINTS(name, setting, pattern)   \
	static void make_##name(void);        \
	TEST(name)                            \
	{                                     \
		if (rerun_with(setting))      \
			make_##name();        \
		else                          \
			expect_line(pattern); \
	}                                     \
	static void make_##name(void)
