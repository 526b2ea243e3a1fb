/*
 * A lab's first process. It is PID 1 of the lab, so when it ends the kernel kills all the others,
 * and with them go the namespaces and all that was mounted there.
 */
#pragma once
#include "cli/lab/subnet.h"

struct lab_plan {
	uint32_t hosts, rails;
	struct fabric *fabric; /* of each rail */
	bool infiniband;
	struct subnet_plan subnet;
	struct link_shape shape; /* of every link */
	uint64_t capture;	 /* the id of the file of --capture, or 0 */
	char **command;		 /* empty for a shell */
	int terminal;		 /* the terminal whose foreground we are, or -1 */
};

/* Builds the lab, and runs the command there. Returns a wait status. */
int lab_init(const struct lab_plan *plan);
