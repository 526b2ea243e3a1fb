/* The progress thread: runs the lanes that no thread of the program is polling. */
#pragma once

#include "client/thread.h"
#include "device/lane.h"

struct progress {
	struct worker worker;
	const struct lane_table *table;
	struct lane_commons *commons;
	uint32_t spin_misses, spin_skips; /* the thread's own */
};

/* Readies `worker` to be started. Returns 0 or an errno. */
int progress_init(struct progress *progress, const struct lane_table *table,
		  struct lane_commons *commons);

/* Builds the thread's set of descriptors again, while it is stopped and the lanes are locked. */
int progress_watch_afresh(struct progress *progress);
