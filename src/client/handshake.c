/* Connects to the agent's socket, says hello, and hands over this process's options. */
#include "client/handshake.h"

#include <fcntl.h>

#include "abi/lab_state.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/valgrind.h"
#include "client/reply.h"
#include "host/interfaces.h"
#include "link/packet/socket.h"

#define MAX_GROUPS_TRIED 256

/* Returns a socket to the instance's agent, or -1. */
static int find_agent(const struct instance *instance)
{
	for (int name = 0; name < AGENT_NAMES; name++) {
		struct sockaddr_un address;
		/* Not blocking: a stranger's socket may never accept. */
		int fd = fd_private(
			socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

		if (fd < 0)
			return -1;
		if (!syscall(SYS_connect, fd, &address,
			     instance_address(instance, name, &address)) &&
		    instance_admits(instance, fd)) {
			fcntl(fd, F_SETFL, 0);
			return fd;
		}
		fd_close(fd);
	}
	return minus_one_with(ECONNREFUSED);
}

/*
 * An agent can read all of its programs' traffic. So a program that has named no group joins a
 * group's agent only if root or its own user runs that. Sets the instance's group if it finds one.
 */
static int find_trusted_group_agent(struct instance *instance)
{
	gid_t groups[MAX_GROUPS_TRIED + 1] = { getegid() };
	int count = 1 + getgroups(MAX_GROUPS_TRIED, groups + 1);

	for (int i = 0; i < MAX(count, 1); i++) {
		instance->group = groups[i];

		int fd = find_agent(instance);

		if (fd >= 0 && (peer_is_user(fd, 0) || peer_is_user(fd, instance->user)))
			return fd;
		fd_close(fd);
	}
	instance->group = NO_GROUP;
	return minus_one_with(ECONNREFUSED);
}

/* Sends a request, and overwrites it with the reply. Returns 0 or an errno, but not the reply's. */
static int exchange(int fd, struct message *message, const struct fd_list *fds)
{
	return message_send(fd, message, fds) ?: reply_receive(fd, message, NULL, false);
}

static int report_refusal(const struct message *reply)
{
	uint32_t failed = reply->hello.failed_netdev;
	char name[IF_NAMESIZE];

	if (reply->status == ESTALE || reply->status == ECONNRESET || reply->status == ERESTART)
		return reply->status;

	bool on_port = failed < MAX_NETDEVS && if_indextoname(reply->hello.ifindex[failed], name);

	errno = reply->status;
	if (!on_port)
		complain("the agent refuses this process: %m");
	else if (reply->status == EADDRINUSE)
		complain(
			"UDP port 4791 is in use on %s, by Soft-RoCE, another user's urnic, another instance or another program; "
			"stop that (`ss -ulpn 'sport = 4791'` names it), or use another network namespace",
			name);
	else
		complain("cannot open UDP port 4791 on %s: %m", name);
	return reply->status;
}

static int say_hello(int fd, struct session *session, const struct settings *settings,
		     uint32_t headroom)
{
	struct message message = {
		.type = MESSAGE_HELLO,
		.hello = { PROTOCOL_VERSION, session->client, session->lineage, headroom,
			   .cm_dscp = settings->cm_dscp, .cm_pcp = settings->cm_pcp,
			   .vlan = settings->vlan, .devices = (uint8_t)settings->devices,
			   .infiniband = settings->infiniband, .raw = settings->raw,
			   .explain = settings->explain, .strict = settings->strict }
	};
	/*
	 * The socket alone would miss our death while a child still holds it. But valgrind may lack
	 * the call, and then says so at length.
	 */
	int pidfd =
		valgrind_is_running() ? -1 : fd_private((int)syscall(SYS_pidfd_open, getpid(), 0));
	struct fd_list fds = { 0 };

	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		if (!session->client)
			session->ifindex[i] = if_nametoindex(settings->netdevs[i]);
		if (session->ifindex[i])
			message.hello.ifindex[message.hello.netdev_count++] = session->ifindex[i];
	}
	memcpy(message.hello.name, settings->name, sizeof(settings->name));
	if (session->client)
		fd_list_add(&fds, session->vault);
	fd_list_add(&fds, pidfd);
	int err = exchange(fd, &message, &fds);
	fd_close(pidfd);

	if (err == EPROTONOSUPPORT)
		complain(
			"the running agent is of another version of urnic; end the programs that use it, and try again");
	else if (err == EAGAIN)
		err = ETIME;
	else if (err && err != ECONNRESET)
		complain("no answer from the agent: %s", strerrordesc_np(err));
	if (err)
		return err;
	if (message.status)
		return report_refusal(&message);
	session->client = message.hello.client;
	session->lineage = message.hello.lineage;
	return 0;
}

int open_frames(uint32_t ifindex, struct fd_list *fds)
{
	fd_list_add(fds, packet_socket_sender());
	fd_list_add(fds, packet_socket_roce(ifindex, 0));
	return fds->count < 2 ? errno : 0;
}

static int lend_frames(int fd, const char *netdev, uint32_t ifindex)
{
	struct message message = { .type = MESSAGE_LEND_FRAMES, .lane.ifindex = ifindex };
	struct fd_list fds = { 0 };
	int err = open_frames(ifindex, &fds) ?: exchange(fd, &message, &fds);

	if (!err)
		err = message.status;
	fd_list_close(&fds);
	if (err && err != ECONNRESET)
		complain("cannot open a packet socket on %s: %s", netdev, strerrordesc_np(err));
	return err;
}

static int share_filter(int fd, const struct settings *settings, int capture_fd)
{
	struct message message = { .type = MESSAGE_FILTER, .faults = settings->faults };
	struct fd_list fds = { 0 };

	fd_list_add(&fds, capture_fd);
	if (!fds.count && !(lab && settings->netdev_count) && !settings->faults.count)
		return 0;
	return exchange(fd, &message, &fds) ?: message.status;
}

static int connect_to(struct instance instance, struct session *session,
		      const struct settings *settings, int capture_fd, uint32_t headroom)
{
	struct session next = *session;
	int fd = find_agent(&instance);

	if (fd < 0 && errno == ECONNREFUSED && instance.group == NO_GROUP && !session->client)
		fd = find_trusted_group_agent(&instance);
	if (fd < 0)
		return errno == ECONNREFUSED ? ECONNRESET : errno;

	int err =
		say_hello(fd, &next, settings, headroom) ?: share_filter(fd, settings, capture_fd);

	for (uint32_t i = 0; settings->raw && i < settings->netdev_count && !err; i++)
		if (next.ifindex[i] && !interface_is_gone(next.ifindex[i]))
			err = lend_frames(fd, settings->netdevs[i], next.ifindex[i]);
	if (err) {
		fd_close(fd);
		return err;
	}
	session->instance = instance;
	session->client = next.client;
	session->lineage = next.lineage;
	memcpy(session->ifindex, next.ifindex, sizeof(next.ifindex));
	fd_keep(&session->socket, fd);
	return 0;
}

struct instance session_wants(const struct session *session)
{
	struct instance instance = session->client ? session->instance : settings_get()->instance;

	instance.user = geteuid();
	return instance;
}

int shake_hands(struct session *session, const struct settings *settings, int capture_fd,
		uint32_t headroom)
{
	/* After a setuid(), the agent that we had is still the one that has the RoCE port. */
	if (session->lineage && session->instance.user != geteuid()) {
		int err = connect_to(session->instance, session, settings, capture_fd, 0);

		if (err != ECONNRESET && (err != ESTALE || session->client))
			return err;
	}
	return connect_to(session_wants(session), session, settings, capture_fd, headroom);
}
