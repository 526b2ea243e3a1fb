/* Sends and receives the messages between a process and the agent, with their descriptors. */
#include "abi/protocol.h"

#include <errno.h>

#include "base/sys.h"
#include "base/valgrind.h"

#define HEADER_SIZE offsetof(struct message, hello)

static size_t message_size(uint32_t type)
{
	static const size_t bodies[MESSAGE_TYPES] = {
		[MESSAGE_HELLO] = sizeof(struct message_hello),
		[MESSAGE_OPEN_LANE] = sizeof(struct message_lane),
		[MESSAGE_JOIN] = sizeof(struct message_lane),
		[MESSAGE_LEAVE] = sizeof(struct message_lane),
		[MESSAGE_OPEN_NOTICES] = sizeof(struct message_feed),
		[MESSAGE_OPEN_COMMANDS] = sizeof(struct message_feed),
		[MESSAGE_CM] = sizeof(struct message_cm),
		[MESSAGE_SYSFS] = sizeof(struct port_info),
		[MESSAGE_COUNTERS] = sizeof(struct message_port),
		[MESSAGE_MAD] = sizeof(struct message_mad),
		[MESSAGE_SA] = sizeof(struct message_sa),
		[MESSAGE_CLOSE_LANE] = sizeof(struct message_lane),
		[MESSAGE_LEND_FRAMES] = sizeof(struct message_lane),
		[MESSAGE_OPEN_PORT] = sizeof(struct message_lane),
		[MESSAGE_COMMAND] = sizeof(struct device_command),
		[MESSAGE_PORT_INFO] = sizeof(struct port_info),
		[MESSAGE_FILTER] = sizeof(struct fault_rules),
		[MESSAGE_PROCESS] = sizeof(struct process_facts),
		[MESSAGE_LAST_OWNER] = sizeof(struct process_facts),
		[MESSAGE_XRC] = sizeof(struct message_xrc),
		[MESSAGE_RULES] = sizeof(struct message_rules),
		[MESSAGE_REPORT] = sizeof(struct report),
	};

	return HEADER_SIZE + (type < MESSAGE_TYPES ? bodies[type] : 0);
}

union fd_control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

void fd_list_close(struct fd_list *list)
{
	while (list->count)
		fd_close(list->fds[--list->count]);
}

int message_send(int socket, const struct message *message, const struct fd_list *fds)
{
	struct iovec data = { (void *)message, message_size(message->type) };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
	union fd_control control = { .bytes = { 0 } };

	/* Padding has no value, and neither may a program's private data. */
	valgrind_define(data.iov_base, data.iov_len);
	if (fds && fds->count) {
		size_t size = fds->count * sizeof(int);

		control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
						   .cmsg_level = SOL_SOCKET,
						   .cmsg_type = SCM_RIGHTS };
		memcpy(control.bytes + CMSG_LEN(0), fds->fds, size);
		header.msg_control = &control;
		header.msg_controllen = CMSG_SPACE(size);
	}
	while (sys_sendmsg(socket, &header, 0) < 0)
		if (errno != EINTR)
			return errno == EPIPE ? ECONNRESET : errno;
	return 0;
}

static void take_fds(const struct msghdr *header, const union fd_control *control,
		     struct fd_list *fds)
{
	fds->count = 0;
	if (header->msg_controllen < CMSG_LEN(0) || control->header.cmsg_type != SCM_RIGHTS)
		return;
	fds->count = (uint32_t)((control->header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
	memcpy(fds->fds, control->bytes + CMSG_LEN(0), fds->count * sizeof(int));
	for (uint32_t i = 0; i < fds->count; i++)
		fds->fds[i] = fd_private(fds->fds[i]);
}

static int check_message(const struct message *message, const struct msghdr *header, size_t size)
{
	if (!size)
		return ECONNRESET;
	if (size >= HEADER_SIZE + sizeof(uint32_t) && message->type == MESSAGE_HELLO &&
	    message->hello.version != PROTOCOL_VERSION)
		return EPROTONOSUPPORT;
	if (size < HEADER_SIZE || message->type >= MESSAGE_TYPES ||
	    size != message_size(message->type) || header->msg_flags & MSG_TRUNC)
		return EPROTO;
	return header->msg_flags & MSG_CTRUNC ? EMFILE : 0;
}

int message_receive(int socket, struct message *message, struct fd_list *fds, int flags)
{
	union fd_control control;
	struct iovec data = { message, sizeof(*message) };
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control) };
	struct fd_list received;
	ssize_t size;

	if (fds)
		fds->count = 0;
	while ((size = sys_recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC)) < 0)
		if (errno != EINTR)
			return errno;
	take_fds(&header, &control, &received);

	int err = check_message(message, &header, (size_t)size);
	if (err || !fds)
		fd_list_close(&received);
	else
		*fds = received;
	return err;
}
