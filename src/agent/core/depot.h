/*
 * A depot holds an agent's descriptors in place of the vault's queue. The kernel counts queued
 * descriptors against their user, whose other programs can pass none once there are more than
 * their `ulimit -n`. A lab has hundreds of agents, so the keeper of each host runs a depot.
 */
#pragma once

#include "abi/instance.h"

/* A descriptor and its tag. -1 stands for none: to a depot, that means "close it". */
struct deposit {
	uint32_t tag; /* 0 ends a list */
	int fd;
};

/* For the keeper. Starts a thread that serves this instance's agents. Returns 0 or an errno. */
int depot_start(const struct instance *instance);

/* For the agent. Returns a socket on which the depot lists what it holds, or -1 if there is none.
 */
int depot_connect(const struct instance *instance);

/* Each returns 0 or an errno. */
int depot_receive(int socket, struct deposit *deposit);
/* Waits a little for the receipt, so that few descriptors are on their way. */
int depot_put(int socket, struct deposit deposit);
