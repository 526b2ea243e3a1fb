/* cmocka, with what it needs included first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* CTest takes this exit status for a skipped test. */
#define EXIT_SKIPPED 77

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Each TEST() registers itself, so that none can be left out of a list. */
void register_test(const char *name, CMUnitTestFunction function);

extern const char *current_test;

#define TEST(name)                                                     \
	static void name(void);                                        \
	static void run_##name(void **state)                           \
	{                                                              \
		(void)state;                                           \
		current_test = #name;                                  \
		name();                                                \
	}                                                              \
	static __attribute__((constructor)) void register_##name(void) \
	{                                                              \
		register_test(#name, run_##name);                      \
	}                                                              \
	static void name(void)

/* If a test program defines them, they run around each test. */
int before_each(void **state) __attribute__((weak));
int after_each(void **state) __attribute__((weak));

/* For a call that returns NULL or -1 and sets errno. */
#define assert_fails(call, err)                             \
	do {                                                \
		errno = 0;                                  \
		intptr_t result_ = (intptr_t)(call);        \
		int errno_ = errno;                         \
		assert_true(result_ == 0 || result_ == -1); \
		assert_int_equal(errno_, err);              \
	} while (0)

#define assert_ok(call) assert_int_equal(call, 0)
