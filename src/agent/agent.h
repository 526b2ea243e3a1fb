/* The agent: one per user and network namespace. It owns what processes must share, never data. */
#pragma once

#include "base/base.h"

/*
 * Runs until a signal; or, if `on_demand`, until it has had no client for a while. Returns the
 * exit status.
 */
int agent_main(bool on_demand);
