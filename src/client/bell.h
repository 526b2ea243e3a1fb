/*
 * The descriptor that a program polls for events: readable while the bell rings.
 *
 * The kernel's is never writable, and sends SIGIO if asked to. So does a pipe, but that takes a
 * second descriptor. A program with very many channels counts on one for each, and so gets eventfds
 * for the rest.
 */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/alarm.h"

#define RINGS_AT_ONCE 32

struct bell {
	int fd;	      /* the program's; -1 once either of us has closed it */
	bool is_pipe; /* it counts against the limit on pipes, even once a fork has closed `own_fd`
		       */
	bool for_senders; /* it is a completion channel's; set before bell_open() */
	int own_fd;	  /* our end of the pipe, which reads too; -1 for an eventfd */
	dev_t device;	  /* with `inode`, what `fd` was when we made it */
	ino_t inode;
};

/* Returns 0 or an errno. */
int bell_open(struct bell *bell);
void bell_close(struct bell *bell);

/* Each ring is a new edge for epoll. Returns false if the pipe is full of earlier ones. */
bool bell_ring(const struct bell *bell, uint32_t number);
/* Takes rings without waiting, and returns how many. Only a pipe's are told apart. */
size_t bell_listen(const struct bell *bell, struct alarm_ring rings[RINGS_AT_ONCE]);

/* False once the program has closed `fd` behind our back, and the number may be a file's. */
bool bell_has_fd(const struct bell *bell);

/* In a forked child: puts a silent bell of its own under the same number. */
void bell_renew(struct bell *bell);
