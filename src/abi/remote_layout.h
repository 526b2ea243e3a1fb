/* What two processes share when one copies to or from the other's memory: see memory/remote.h. */
#pragma once

#include <pthread.h>

#include "base/base.h"

/* How to reach a process's memory. Written by that process. */
struct remote_memory {
	int32_t pid;	  /* as the process itself sees it */
	uint32_t door;	  /* the number of the door that is open; atomic */
	uint64_t mailbox; /* its address; 0 for no access */
	uint64_t cookie;  /* the random word that each door begins with */
};

/* One thread's copy. Written by the copier. */
struct remote_call {
	/* Locked during the copy. It is robust, so the kernel unlocks it if the thread ends. */
	pthread_mutex_t held;
	uint64_t subject; /* what the copy is for, in its user's terms */
	uint32_t serial;  /* counts the system calls */
	uint8_t mark;	  /* how far a read has got in the kernel */
};
