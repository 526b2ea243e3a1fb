/* Connections that have yet to say hello: who may become a client, and whose agent this one
 * succeeds. */
#pragma once
#include "base/base.h"

/*
 * Takes over the listening socket. With `makes_way`, the agent ends for a caller that would start
 * one with better limits. Returns 0 or an errno.
 */
int callers_init(int listener, bool makes_way);

/* Starts afresh if nobody brings a vault, and drops silent strangers. Returns when it is next due.
 */
nanos callers_run(void);
