/* An InfiniBand lab's own options, its virtual functions, and the OpenSM that it starts. */
#pragma once

#include <linux/limits.h>

#include "abi/lab_state.h"

/* As the user has given them; NULL if not. */
struct subnet_options {
	const char *no_manager, *config, *partitions, *vfs, *vf_pkeys;
};

struct subnet_plan {
	bool starts_manager;
	char config[PATH_MAX], partitions[PATH_MAX]; /* OpenSM's files; empty for none */
	uint32_t vfs;
	uint16_t vf_partitions[MAX_DEVICES][MAX_PKEYS]; /* by function; each list ends with 0 */
};

/* The rest that return a bool return false after a line on stderr. */

bool subnet_plan_read(struct subnet_plan *plan, const struct subnet_options *options,
		      bool infiniband, uint32_t rails);

/* Gives the hosts of the new lab their virtual functions. */
void subnet_install(const struct subnet_plan *plan);

/* Starts one OpenSM for each rail on the first host, and waits until the subnets are up. */
bool subnet_start_managers(const struct subnet_plan *plan);
