/* A preload that refuses UDP segmentation, as a kernel does for a card without checksum offload. */
#include <dlfcn.h>
#include <errno.h>
#include <netinet/udp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
	static long (*next)(long number, ...);
	long words[6];
	va_list rest;

	va_start(rest, number);
	for (int i = 0; i < 6; i++)
		words[i] = va_arg(rest, long);
	va_end(rest);

	struct msghdr *message = (struct msghdr *)words[1];

	for (struct cmsghdr *header = number == SYS_sendmsg ? CMSG_FIRSTHDR(message) : NULL; header;
	     header = CMSG_NXTHDR(message, header)) {
		if (header->cmsg_level == SOL_UDP && header->cmsg_type == UDP_SEGMENT) {
			fputs("refused GSO\n", stderr);
			errno = EIO;
			return -1;
		}
	}
	next = next ?: (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
