/* Opens and recognises the sockets that stand in for NETLINK_RDMA, and takes their requests. */
#include "netlink/socket.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"
#include "netlink/commands.h"
#include "netlink/delivery.h"

/*
 * Our sockets are marked in SO_RCVLOWAT, which netlink stores and ignores. Unlike an entry in a
 * table of descriptors, the mark follows a socket through dup(), exec and SCM_RIGHTS.
 */
#define MARK_NEW 0x75726e00
#define MARK_USED 0x75726e01

static int option_of(int fd, int option)
{
	int value = 0, saved_errno = errno;

	syscall(SYS_getsockopt, fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) });
	errno = saved_errno;
	return value;
}

int netlink_open(int type)
{
	if (!settings_get())
		return minus_one_with(EPROTONOSUPPORT);

	int fd = (int)syscall(SYS_socket, AF_NETLINK, type, NETLINK_USERSOCK);

	if (fd >= 0 && sys_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, MARK_NEW)) {
		fd_close(fd);
		return -1;
	}
	return fd;
}

bool netlink_owns(int fd)
{
	int mark = option_of(fd, SO_RCVLOWAT);

	return (mark == MARK_NEW || mark == MARK_USED) && option_of(fd, SO_DOMAIN) == AF_NETLINK &&
	       settings_get();
}

/*
 * Connecting gives a socket an address, so it had to wait until the program has chosen one. What
 * came meanwhile is a stranger's, or the rest of a dump for a closed socket with the same address.
 */
static void prepare_first_use(int fd)
{
	delivery_shut_out_others(fd);
	while (sys_recvmsg(fd, &(struct msghdr){ 0 }, MSG_DONTWAIT) >= 0)
		;
	sys_set_option(fd, SOL_SOCKET, SO_RCVLOWAT, MARK_USED);
}

static int answer_all(int fd, const char *bytes, size_t size)
{
	struct sockaddr_nl own = { 0 };
	int err = 0;

	if (syscall(SYS_getsockname, fd, &own, &(socklen_t){ sizeof(own) }))
		return errno;
	if (option_of(fd, SO_RCVLOWAT) == MARK_NEW)
		prepare_first_use(fd);
	for (size_t offset = 0; offset < size && !err;) {
		struct reply reply = { .port = own.nl_pid };

		offset += commands_answer(bytes + offset, size - offset, &reply);
		err = delivery_send(fd, &reply);
		if (reply.failed)
			err = ENOMEM;
	}
	return err;
}

ssize_t netlink_send(int fd, const struct iovec *parts, size_t count)
{
	size_t size = 0;
	int cancel_state;

	for (size_t i = 0; i < count; i++)
		size += parts[i].iov_len;

	char *bytes = malloc(MAX(size, 1)), *end = bytes;

	if (!bytes)
		return -1;
	for (size_t i = 0; i < count; i++)
		if (parts[i].iov_len)
			end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	int err = answer_all(fd, bytes, size);
	pthread_setcancelstate(cancel_state, NULL);

	free(bytes);
	/* Also with 0: `rdma` prints errno after failures of its own, and ours would mislead. */
	errno = err;
	return err ? -1 : (ssize_t)size;
}
