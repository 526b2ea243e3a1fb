/* The progress thread: runs the lanes that no thread of the program is polling. */
#pragma once

#include "client/thread.h"
#include "device/lane_state.h"

struct progress {
	struct worker worker;
	const struct lane_table *table; /* the card's */
	struct lane_commons *commons;	/* has the thread's epoll set and its waker */
};

/* Readies `worker` to be started. Returns 0 or an errno. */
int progress_init(struct progress *progress, const struct lane_table *table,
		  struct lane_commons *commons);

/* Builds the thread's set of descriptors again, while it is stopped and the lanes are locked. */
int progress_rebuild_epoll(struct progress *progress);
