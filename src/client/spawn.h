/* Starting the agent, unnoticed by the program. */
#pragma once

#include <limits.h>

#include "abi/instance.h"

/* Finds a file of the installation, given its path from the directory of the one that holds this
 * code. */
bool installation_path(const char *relative, char *path, size_t size);

/* Finds the agent's program. Allocates, unlike spawn_agent(). */
void spawn_prepare(void);

/* Whether the program has given itself a seccomp filter, which may kill it for starting a process.
 */
bool spawn_may_be_fatal(void);

/* Returns false, after a line on stderr, if the agent cannot be run. */
bool spawn_agent(const struct instance *instance);
