/* A preload that ends the program when a socket option is asked of a descriptor that is closed. */
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int checked(long result)
{
	if (result && errno == EBADF)
		abort();
	return (int)result;
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
	return checked(syscall(SYS_getsockopt, fd, level, name, value, size));
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	return checked(syscall(SYS_setsockopt, fd, level, name, value, size));
}
