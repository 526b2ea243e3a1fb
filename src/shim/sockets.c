/*
 * The hooks that stand in for NETLINK_RDMA. Each makes the program's call first, so any other
 * socket pays only for a look at the result.
 */
#undef _FORTIFY_SOURCE
#include <linux/netlink.h>
#include <string.h>
#include <sys/socket.h>

#include "netlink/devlink.h"
#include "netlink/socket.h"
#include "shim/next.h"

/* What fortified programs call. */
ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t capacity, int flags,
		       struct sockaddr *from, socklen_t *from_size);

EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK &&
	    (protocol == NETLINK_RDMA || (protocol == NETLINK_GENERIC && devlink_is_asking())))
		return netlink_open(type);
	return NEXT(socket)(domain, type, protocol);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
	ssize_t result = NEXT(writev)(fd, parts, count);

	return is_netlink_request(fd, result) ? netlink_send(fd, parts, (size_t)count) : result;
}

EXPORT ssize_t send(int fd, const void *buffer, size_t size, int flags)
{
	ssize_t result = NEXT(send)(fd, buffer, size, flags);

	if (is_netlink_request(fd, result))
		return netlink_send(fd, &(struct iovec){ (void *)buffer, size }, 1);
	return result;
}

/* Whether a netlink address is there, and is not the kernel's. It need not be aligned. */
static bool names_process(const void *address, socklen_t size)
{
	struct sockaddr_nl netlink;

	if (!address || size < sizeof(netlink))
		return false;
	memcpy(&netlink, address, sizeof(netlink));
	return netlink.nl_family == AF_NETLINK && netlink.nl_pid;
}

EXPORT ssize_t sendto(int fd, const void *buffer, size_t size, int flags, __CONST_SOCKADDR_ARG to,
		      socklen_t to_size)
{
	ssize_t result = NEXT(sendto)(fd, buffer, size, flags, to, to_size);

	if (is_netlink_request(fd, result) && !names_process(to.__sockaddr__, to_size))
		return netlink_send(fd, &(struct iovec){ (void *)buffer, size }, 1);
	return result;
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t result = NEXT(sendmsg)(fd, message, flags);

	if (is_netlink_request(fd, result) &&
	    !names_process(message->msg_name, message->msg_namelen))
		return netlink_send(fd, message->msg_iov, message->msg_iovlen);
	return result;
}

EXPORT int sendmmsg(int fd, struct mmsghdr *messages, unsigned int count, int flags)
{
	int result = NEXT(sendmmsg)(fd, messages, count, flags);
	unsigned int sent = 0;

	if (!is_netlink_request(fd, result))
		return result;
	for (ssize_t size;
	     sent < count && (size = sendmsg(fd, &messages[sent].msg_hdr, flags)) >= 0;)
		messages[sent++].msg_len = (unsigned int)size;
	return sent ? (int)sent : -1;
}

/*
 * Careful programs ignore a reply that is not from the kernel's address. `capacity` is the size of
 * the program's buffer for the address, and `size` that of the address.
 */
static void hide_sender(int fd, void *address, socklen_t capacity, socklen_t size)
{
	if (unlikely(size == sizeof(struct sockaddr_nl)) && names_process(address, capacity) &&
	    netlink_owns(fd))
		memcpy(address, &(struct sockaddr_nl){ AF_NETLINK }, size);
}

EXPORT ssize_t recvfrom(int fd, void *buffer, size_t size, int flags, __SOCKADDR_ARG from,
			socklen_t *from_size)
{
	socklen_t capacity = from.__sockaddr__ && from_size ? *from_size : 0;
	ssize_t result = NEXT(recvfrom)(fd, buffer, size, flags, from, from_size);

	if (result >= 0 && capacity)
		hide_sender(fd, from.__sockaddr__, capacity, *from_size);
	return result;
}

EXPORT ssize_t __recvfrom_chk(int fd, void *buffer, size_t size, size_t buffer_room, int flags,
			      struct sockaddr *from, socklen_t *from_size)
{
	socklen_t capacity = from && from_size ? *from_size : 0;
	ssize_t result =
		NEXT(__recvfrom_chk)(fd, buffer, size, buffer_room, flags, from, from_size);

	if (result >= 0 && capacity)
		hide_sender(fd, from, capacity, *from_size);
	return result;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	socklen_t capacity = message ? message->msg_namelen : 0;
	ssize_t result = NEXT(recvmsg)(fd, message, flags);

	if (result >= 0 && capacity)
		hide_sender(fd, message->msg_name, capacity, message->msg_namelen);
	return result;
}
