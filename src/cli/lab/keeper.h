/*
 * A keeper is the process that makes one host of a lab. It then holds the host's namespaces and its
 * agent, and keeps the device's mounted files up to date.
 */
#pragma once
#include "base/base.h"

/* What joins the keepers to the lab's first process: three pipes, and a file. */
struct keeper_pipes {
	int apart;  /* each writes a byte and closes it, once it has its namespaces */
	int cabled; /* is closed once each has its interfaces */
	int ready;  /* as the first, once its host works */
	int errors; /* stands in for their stderr, since all tend to fail alike */
};

/* In a new process. Returns only after a failure, and a line in `errors`. */
void keeper_run(uint32_t host, struct keeper_pipes pipes);
