/* The agent's event loop. */
#pragma once

#include "base/base.h"

/* A descriptor that the loop waits for. It lies within the object that it belongs to. */
struct input {
	int fd;				    /* -1 if there is none */
	void (*ready)(struct input *input); /* called when it can be read, or has hung up */
};

/* Returns 0 or an errno. The waiting ends with loop_close(), which ignores an fd of -1. */
int loop_add(struct input *input, int fd, void (*ready)(struct input *input));
void loop_close(struct input *input);
/* Ends the waiting, and returns its descriptor. */
int loop_detach(struct input *input);
/* Also reports when the descriptor can be written. */
void loop_want_writable(struct input *input, bool wanted);

/* Waits for one descriptor, and calls its handler. */
void loop_dispatch(nanos timeout);
