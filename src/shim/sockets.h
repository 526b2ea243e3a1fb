/* What the hook on write() shares with the hooks on sockets. */
#pragma once

#include <errno.h>

#include "netlink/socket.h"

/* Whether a send that gave `result` was a request on a NETLINK_RDMA socket, and is ours to answer.
 */
static inline bool is_netlink_request(int fd, ssize_t result)
{
	return unlikely(result < 0) && errno == ECONNREFUSED && netlink_owns(fd);
}
