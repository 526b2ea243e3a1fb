/* Both ends of the socket between an agent and its depot. */
#include "agent/core/depot.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"

/* The vault has the name before it. */
#define DEPOT_NAME (AGENT_NAMES + 1)
#define RECEIPT_PATIENCE SECOND

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

/* The thread's own. */
static struct {
	struct instance instance;
	int listener;
	size_t count;
	struct deposit *stored;
} depot;

static int send_deposit(int socket, struct deposit deposit)
{
	union control control = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
					      .cmsg_level = SOL_SOCKET,
					      .cmsg_type = SCM_RIGHTS } };
	struct iovec data = { .iov_base = &deposit.tag, .iov_len = sizeof(deposit.tag) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = deposit.fd < 0 ? 0 : sizeof(control) };

	memcpy(control.bytes + CMSG_LEN(0), &deposit.fd, sizeof(int));
	return sys_sendmsg(socket, &message, 0) < 0 ? errno : 0;
}

int depot_receive(int socket, struct deposit *deposit)
{
	union control control;
	struct iovec data = { .iov_base = &deposit->tag, .iov_len = sizeof(deposit->tag) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t size;

	/* A peer that ends with receipts unread causes one ECONNRESET, ahead of its last messages.
	 */
	while ((size = sys_recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 &&
	       (errno == EINTR || errno == ECONNRESET))
		;
	deposit->fd = -1;
	if (size != sizeof(deposit->tag))
		return ECONNRESET;
	if (message.msg_controllen >= CMSG_LEN(sizeof(int)))
		memcpy(&deposit->fd, control.bytes + CMSG_LEN(0), sizeof(int));
	return message.msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

int depot_put(int socket, struct deposit deposit)
{
	/* Those that came too late. */
	while (recv(socket, &(char){ 0 }, 1, MSG_DONTWAIT) > 0)
		;

	int err = send_deposit(socket, deposit);

	if (!err)
		sys_wait(socket, POLLIN, RECEIPT_PATIENCE);
	return err;
}

int depot_connect(const struct instance *instance)
{
	struct sockaddr_un address;
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	/* Not blocking yet: a stranger's socket may never accept. */
	if (!connect(fd, (const void *)&address,
		     instance_address(instance, DEPOT_NAME, &address)) &&
	    instance_admits(instance, fd) && !fcntl(fd, F_SETFL, 0))
		return fd;
	fd_close(fd);
	return -1;
}

static bool store(struct deposit deposit)
{
	for (size_t i = depot.count; i--;) {
		if (depot.stored[i].tag == deposit.tag) {
			close(depot.stored[i].fd);
			depot.stored[i] = depot.stored[--depot.count];
		}
	}
	if (deposit.fd < 0)
		return true;

	struct deposit *stored = reallocarray(depot.stored, depot.count + 1, sizeof(*stored));

	if (!stored) {
		close(deposit.fd);
		return false;
	}
	depot.stored = stored;
	stored[depot.count++] = deposit;
	return true;
}

/* Returns when that agent has ended, and all that it has sent is taken. */
static void serve(int agent)
{
	struct deposit deposit;

	for (size_t i = 0; i < depot.count; i++)
		if (send_deposit(agent, depot.stored[i]))
			return;
	send_deposit(agent, (struct deposit){ .fd = -1 });
	while (!depot_receive(agent, &deposit) && store(deposit))
		send(agent, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void *run(void *unused)
{
	for (int agent; (agent = accept4(depot.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;
	     close(agent))
		if (instance_admits(&depot.instance, agent))
			serve(agent);
	close(depot.listener);
	return unused;
}

int depot_start(const struct instance *instance)
{
	struct sockaddr_un address;
	pthread_t thread;

	depot.instance = *instance;
	depot.listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (bind(depot.listener, (const void *)&address,
		 instance_address(instance, DEPOT_NAME, &address)) ||
	    listen(depot.listener, SOMAXCONN))
		return errno;
	return pthread_create(&thread, NULL, run, NULL) ?: pthread_detach(thread);
}
