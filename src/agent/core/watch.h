/* The agent's event loop. */
#pragma once

#include "base/base.h"

/* A descriptor that the loop waits for. It lies within the object that it belongs to. */
struct watch {
	int fd;				    /* -1 if there is none */
	void (*ready)(struct watch *watch); /* called when it can be read, or has hung up */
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
