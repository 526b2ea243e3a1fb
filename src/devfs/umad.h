/*
 * What the kernel offers behind /dev/infiniband/umadN and issmN, for the shim. The descriptor is a
 * socket from the agent, so poll() needs no hook. Each function sets errno on failure.
 */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/* Whether the path is that of such a file. */
bool umad_is_at(const char *path);
/* Returns the descriptor, or -1. */
int umad_open(const char *path, int flags);

/* Whether the descriptor is an open umadN. */
bool umad_owns(int fd);

/* For a descriptor that it owns. */
ssize_t umad_read(int fd, void *buffer, size_t size);
ssize_t umad_write(int fd, const void *buffer, size_t size);
int umad_ioctl(int fd, unsigned long request, void *argument);
/* The caller then closes the descriptor. */
void umad_release(int fd);
