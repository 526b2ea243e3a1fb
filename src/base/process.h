/* What the kernel says of this process. */
#pragma once
#include "base/base.h"

/* A number in /proc/thread-self/status, such as "Threads"; or -1. */
long process_status(const char *field);

/*
 * How good a parent this process would be for the agent, which inherits its hard limits and its
 * nice value. More is better.
 */
uint32_t process_headroom(void);
