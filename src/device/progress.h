/* The progress thread: runs the lanes that no thread of the program is polling. */
#pragma once

#include "client/thread.h"

extern struct worker progress_worker;

/* Readies it to be started. Returns 0 or an errno. */
int progress_init(void);

/* Builds the thread's set of descriptors again, while it is stopped and the lanes are locked. */
int progress_rebuild_epoll(void);
