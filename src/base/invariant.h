/*
 * Assertions. Only a test build has them, and checks them if URNIC_ASSERT is set, so none can end a
 * user's process.
 */
#pragma once

#include "base/base.h"

#if defined(URNIC_TEST_BUILD)
#define HAS_ASSERTIONS true
#else
#define HAS_ASSERTIONS false
#endif

/* The simulator and the fuzzers set it themselves. */
extern bool asserting;

void invariant_broken(const char *file, int line, const char *condition)
	__attribute__((cold, noreturn));

#define invariant(condition)                                        \
	(HAS_ASSERTIONS && unlikely(asserting) && !(condition)      \
		 ? invariant_broken(__FILE__, __LINE__, #condition) \
		 : (void)0)
