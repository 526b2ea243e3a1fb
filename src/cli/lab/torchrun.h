/* torchrun has no launcher of its own: a cluster's scheduler starts it on each node. So does a lab.
 */
#pragma once

#include "base/base.h"

/*
 * On how many hosts this command belongs: 1 unless it is a torchrun that leaves its node's rank to
 * us. That may be more than the lab has.
 */
uint32_t torchrun_hosts(char **command, uint32_t lab_hosts);

/* Sets the variables that stand for torchrun's options, for any command that runs on each host. */
void torchrun_give_rank(char **command, uint32_t host, uint32_t hosts);
