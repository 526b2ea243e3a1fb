/*
 * The agent: one per instance and network namespace. It owns what processes must share, never data.
 *
 * core/ has the event loop, the clients' records, lane ids, ports, and what outlives the agent. cm/
 * and mad/ serve rdma_cm and umad on top of it, and know nothing of each other. The files beside
 * this one admit clients, and hand each request to one of those three.
 */
#pragma once

#include "abi/instance.h"

/*
 * Runs until a signal; or, if `on_demand`, until it has had no client for a while. Returns the
 * exit status.
 */
int agent_main(const struct instance *instance, bool on_demand);
