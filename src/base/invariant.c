/* Turns the assertions on, and ends a test that breaks one. */
#include "base/invariant.h"

#include <stdlib.h>

#include "base/log.h"

bool asserting;

/* Before the locks' constructor, which goes by it. */
static __attribute__((constructor(101))) void choose(void)
{
	asserting = HAS_ASSERTIONS && getenv("URNIC_ASSERT");
}

void invariant_broken(const char *file, int line, const char *condition)
{
	log_line("%s:%d: this does not hold: %s", file, line, condition);
	abort();
}
