/*
 * What the kernel offers behind a NETLINK_RDMA socket, for the shim. The program gets a real
 * socket of the protocol NETLINK_USERSOCK, so binding, polling, reading, dup() and close() are the
 * kernel's. That protocol has nobody at the kernel's address: a request fails with ECONNREFUSED,
 * and only then do we look at it. `devlink` gets such a socket too: see netlink/devlink.h.
 */
#pragma once

#include <errno.h>
#include <sys/uio.h>

#include "base/base.h"

/* `type` is socket()'s, with its flags. Returns the descriptor, or -1 with errno. */
int netlink_open(int type);

/* Whether netlink_open() made this socket. It costs a system call, and keeps errno. */
bool netlink_owns(int fd);

/* Whether a send that gave `result` was a request on such a socket, and is ours to answer. */
static inline bool is_netlink_request(int fd, ssize_t result)
{
	return unlikely(result < 0) && errno == ECONNREFUSED && netlink_owns(fd);
}

/*
 * Answers the requests in one datagram, which the kernel has just read and so found mapped.
 * Returns its size, or -1 with errno.
 */
ssize_t netlink_send(int fd, const struct iovec *parts, size_t count);
