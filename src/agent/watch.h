/* The agent's event loop. */
#pragma once

#include "base/base.h"

struct watch {
	int fd;
	void (*ready)(struct watch *watch);
};

/* Returns 0 or an errno. Watching ends with watch_close(), which ignores an fd of -1. */
int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *watch));
void watch_close(struct watch *watch);
/* Ends the watch, and returns its descriptor. */
int watch_detach(struct watch *watch);
/* Also reports when the descriptor can be written. */
void watch_writable(struct watch *watch, bool wanted);

/* Waits for one descriptor, and calls its handler. */
void watch_dispatch(nanos timeout);
