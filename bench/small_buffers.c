/* Preloaded, caps socket buffers as Linux's default rmem_max does, which a namespace cannot set. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int option, const void *value, socklen_t size)
{
	static const int cap = 212992;

	if (level == SOL_SOCKET && (option == SO_RCVBUF || option == SO_SNDBUF) &&
	    *(const int *)value > cap)
		value = &cap;
	return (int)syscall(SYS_setsockopt, fd, level, option, value, size);
}
