/* The progress thread: runs the lanes that no thread of the program is polling. */
#pragma once

#include "device/lane.h"

/* What the thread is given. It runs until the agent dies, calls `agent_lost`, and ends. */
struct progress {
	struct lane *const *lanes; /* MAX_LANES of them; an entry is published with release */
	const uint32_t *lane_mask;
	int epoll_fd, orders_fd;
	void (*take_orders)(int fd);
	void (*agent_lost)(void);

	/* The thread's own. */
	uint32_t spin_misses, spin_skips;
	bool lost;
};

/* Returns 0 or an errno. */
int progress_start(struct progress *progress, int wake_fd, int agent_socket);
