#include "client/greeting.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/sys.h"
#include "link/packet_socket.h"

#define REPLY_LIMIT_SECONDS 30

/* Returns a socket to an agent of our user, or -1. */
static int find_agent(void)
{
	struct timeval limit = { .tv_sec = REPLY_LIMIT_SECONDS };

	for (int name = 0; name < AGENT_NAMES; name++) {
		struct sockaddr_un address;
		/* Not blocking: a stranger's socket may never accept. */
		int fd = fd_private(
			socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

		if (fd < 0)
			return -1;
		if (!syscall(SYS_connect, fd, &address, agent_address(&address, name)) &&
		    same_user(fd)) {
			fcntl(fd, F_SETFL, 0);
			setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
			return fd;
		}
		fd_close(fd);
	}
	return minus_one_with(ECONNREFUSED);
}

static int report_refusal(const struct settings *settings, const struct message *reply)
{
	uint32_t failed = reply->hello.failed_netdev;

	errno = reply->status;
	if (failed >= settings->netdev_count)
		complain("the agent refuses this process: %m");
	else if (reply->status == EADDRINUSE)
		complain(
			"UDP port 4791 is in use on %s, by Soft-RoCE, another user's urnic or another program; "
			"stop that (`ss -ulpn 'sport = 4791'` names it), or use another network namespace",
			settings->netdevs[failed]);
	else
		complain("cannot open UDP port 4791 on %s: %m", settings->netdevs[failed]);
	return reply->status;
}

static int say_hello(int fd, int wake_fd, const struct settings *settings, struct session *session)
{
	struct message message = {
		.type = MESSAGE_HELLO,
		.hello = { PROTOCOL_VERSION, settings->netdev_count, .cm_dscp = settings->cm_dscp,
			   .cm_pcp = settings->cm_pcp, .vlan = settings->vlan,
			   .devices = (uint8_t)settings->devices,
			   .infiniband = settings->infiniband, .raw = settings->raw,
			   .explain = settings->explain }
	};
	/* The socket alone would miss our death while a child still holds it. */
	int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
	struct fd_list fds = { 1, { wake_fd } };

	for (uint32_t i = 0; i < settings->netdev_count; i++)
		message.hello.ifindex[i] = if_nametoindex(settings->netdevs[i]);
	memcpy(message.hello.name, settings->name, sizeof(settings->name));
	fd_list_add(&fds, pidfd);
	int err = message_send(fd, &message, &fds) ?: message_receive(fd, &message, &fds, 0);
	fd_close(pidfd);

	if (err == EPROTONOSUPPORT)
		complain(
			"the running agent is of another version of urnic; end the programs that use it, and try again");
	else if (err && err != ECONNRESET)
		complain("no answer from the agent: %s", strerrordesc_np(err));
	if (err)
		return err;
	if (message.status)
		return report_refusal(settings, &message);
	*session = (struct session){ .board_fd = fd_move_high(fds.fds[0]), .wake_fd = wake_fd };
	return 0;
}

static int lend_frames(int fd, const char *netdev)
{
	struct message message = { .type = MESSAGE_LEND_FRAMES,
				   .lane.ifindex = if_nametoindex(netdev) };
	struct fd_list fds = { 0 };

	fd_list_add(&fds, packet_socket_sender());
	fd_list_add(&fds, packet_socket_roce(message.lane.ifindex, 0));

	int err = fds.count < 2 ? errno : message_send(fd, &message, &fds) ?: message_receive(fd, &message, NULL, 0) ?: message.status;

	fd_list_close(&fds);
	if (err && err != ECONNRESET)
		complain("cannot open a packet socket on %s: %s", netdev, strerrordesc_np(err));
	return err;
}

static int share_taps(int fd, const struct settings *settings, int capture_fd)
{
	struct message message = { .type = MESSAGE_TAP, .faults = settings->faults };
	struct fd_list fds = { 0 };

	fd_list_add(&fds, capture_fd);
	if (!fds.count && !fault_rules_touch_packets(&settings->faults))
		return 0;
	return message_send(fd, &message, &fds) ?: message_receive(fd, &message, NULL, 0) ?: message.status;
}

int greet_agent(const struct settings *settings, int capture_fd, struct session *session)
{
	int fd = find_agent();

	if (fd < 0)
		return errno == ECONNREFUSED ? ECONNRESET : errno;

	int wake_fd = fd_move_high(fd_private(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)));
	int err = wake_fd < 0 ? EMFILE : say_hello(fd, wake_fd, settings, session);
	bool greeted = !err;

	err = err ?: share_taps(fd, settings, capture_fd);

	for (uint32_t i = 0; settings->raw && i < settings->netdev_count && !err; i++)
		err = lend_frames(fd, settings->netdevs[i]);
	if (err) {
		fd_close(greeted ? session->board_fd : -1);
		fd_close(wake_fd);
		fd_close(fd);
		return err;
	}
	session->socket = fd_move_high(fd);
	return 0;
}

bool agent_runs(void)
{
	int fd = find_agent();

	fd_close(fd);
	return fd >= 0;
}
