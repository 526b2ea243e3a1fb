/* How a user tells this process from the others of a job: by its host and its rank. */
#pragma once
#include "base/base.h"

#define HOST_NAME_SIZE 65
#define NO_RANK (-1)

/* It holds no pointer, so it may be sent to another process. */
struct whoami {
	char host[HOST_NAME_SIZE]; /* may hold any bytes, and ends with a zero */
	int32_t rank;		   /* of MPI, torch or Slurm; or NO_RANK */
};

/* Any thread may call it, under any lock. */
struct whoami whoami(void);

/*
 * Reads the rank from the environment again. Our own threads must not, since the program may be
 * changing that. So it is done whenever the program begins to use the device.
 */
void whoami_learn(void);
