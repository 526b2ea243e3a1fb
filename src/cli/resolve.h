/* Settings that the command works out once, for every process of the run. */
#pragma once
#include <stdbool.h>

/*
 * Rewrites the variables of --card, --isolate and --group in the form that the library reads.
 * Returns false after a line on stderr.
 */
bool resolve_variables(void);
