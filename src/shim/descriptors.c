/* The hooks that make some descriptors act as device files. */
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/identity.h"
#include "base/sys.h"
#include "devfs/rdma_cm.h"
#include "devfs/umad.h"
#include "netlink/socket.h"
#include "shim/next.h"

/* What programs built against older glibc call. */
int __fxstat(int version, int fd, struct stat *result);
int __fxstat64(int version, int fd, struct stat64 *result);

EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
	if (unlikely(umad_owns(fd)))
		return umad_write(fd, buffer, size);
	if (unlikely(rdma_cm_owns(fd)))
		return rdma_cm_write(fd, buffer, size);

	ssize_t result = NEXT(write)(fd, buffer, size);

	if (is_netlink_request(fd, result))
		return netlink_send(fd, &(struct iovec){ (void *)buffer, size }, 1);
	return result;
}

EXPORT ssize_t read(int fd, void *buffer, size_t size)
{
	return unlikely(umad_owns(fd)) ? umad_read(fd, buffer, size) : NEXT(read)(fd, buffer, size);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;

	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	if (unlikely(_IOC_TYPE(request) == RDMA_IOCTL_MAGIC) && umad_owns(fd))
		return umad_ioctl(fd, (unsigned int)request, argument);
	return NEXT(ioctl)(fd, request, argument);
}

#define FSTAT_HOOK(name, parameters, ...)                                        \
	EXPORT int name parameters                                               \
	{                                                                        \
		int failed = NEXT(name)(__VA_ARGS__);                            \
		if (!failed && unlikely(rdma_cm_owns(fd))) {                     \
			result->st_mode = S_IFCHR | 0666;                        \
			result->st_rdev = makedev(RDMA_CM_MAJOR, RDMA_CM_MINOR); \
		}                                                                \
		return failed;                                                   \
	}

/* clang-format off */
FSTAT_HOOK(fstat, (int fd, struct stat *result), fd, result)
FSTAT_HOOK(fstat64, (int fd, struct stat64 *result), fd, result)
FSTAT_HOOK(__fxstat, (int v, int fd, struct stat *result), v, fd, result)
FSTAT_HOOK(__fxstat64, (int v, int fd, struct stat64 *result), v, fd, result)
