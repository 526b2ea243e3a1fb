/* The hooks on descriptors. */
#include <linux/netlink.h>

#include "base/log.h"
#include "base/sys.h"
#include "shim/next.h"

/* Libraries then fall back on sysfs, where they find our device and not the kernel's. */
EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
		return minus_one_with(EPROTONOSUPPORT);
	return NEXT(socket)(domain, type, protocol);
}

/* A program that closes every descriptor finds ours as it would without us: not open. */
EXPORT int close(int fd)
{
	if (unlikely(fd_is_private(fd)))
		return minus_one_with(EBADF);
	return NEXT(close)(fd);
}
