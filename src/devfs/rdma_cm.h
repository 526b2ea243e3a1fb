/* What the kernel offers behind /dev/infiniband/rdma_cm, for the shim. Each sets errno on failure.
 */
#pragma once

#include <sys/types.h>

#include "base/base.h"

#define RDMA_CM_PATH "/dev/infiniband/rdma_cm"

/* Returns a new channel's descriptor, or -1. */
int rdma_cm_open(int flags);
/* Whether the descriptor is a channel. That costs one load for any other. */
bool rdma_cm_owns(int fd);

/* For a descriptor that it owns. Each write is one command. */
ssize_t rdma_cm_write(int fd, const void *buffer, size_t size);
int rdma_cm_close(int fd);
