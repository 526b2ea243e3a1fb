#include "agent/orders.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/log.h"

/* A stopped process reads nothing, so routine orders leave room for its faults. */
#define ROUTINE_BACKLOG (64 * 1024)

static bool is_backed_up(const struct client *client)
{
	int queued = 0;

	return !ioctl(client->orders_fd, SIOCOUTQ, &queued) && queued > ROUTINE_BACKLOG;
}

static void tell(const struct client *client, const struct order *order, const struct fd_list *fds)
{
	struct message message = { .type = MESSAGE_ORDER, .order = *order };

	message.order.process = client->number;
	if (client->orders_fd >= 0 &&
	    ((fds && order->what != ORDER_REPORT) || !is_backed_up(client)))
		message_send(client->orders_fd, &message, fds);
}

static void order_survey(const struct client *client, const struct fd_list *fds)
{
	tell(client, &(struct order){ ORDER_SURVEY, .devices = board->down }, fds);
}

int orders_open(struct client *client)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
		return -1;
	fd_close(client->orders_fd);
	client->orders_fd = ends[0];
	return ends[1];
}

int orders_pass_on(struct order *order, const struct fd_list *fds)
{
	bool on_port = order->what == ORDER_PORT_DOWN || order->what == ORDER_PORT_UP;

	if (!on_port && (order->what < ORDER_FAIL_QP || order->what > ORDER_REPORT))
		return EINVAL;
	if (on_port)
		store_release(&board->down, order->what == ORDER_PORT_DOWN
						    ? board->down | order->devices
						    : board->down & ~order->devices);
	list_for_each(client, &clients, struct client, node) {
		if (on_port)
			order_survey(client, fds);
		else if (!order->process || order->process == client->number)
			tell(client, order, fds);
	}
	return 0;
}

static void describe(const struct client *client, struct process_facts *facts)
{
	struct ucred peer = { 0 };
	char path[32], command[sizeof(facts->command) + 1];

	getsockopt(client->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	*facts = (struct process_facts){ client->number, peer.pid, client->hello.devices,
					 client->hello.infiniband };
	memcpy(facts->name, client->hello.name, sizeof(facts->name) - 1);
	snprintf(path, sizeof(path), "/proc/%d/comm", peer.pid);

	ssize_t length = sys_read_file(path, command, sizeof(command));

	if (length > 0)
		memcpy(facts->command, command, (size_t)length - 1);
}

int orders_next_process(struct process_facts *facts)
{
	list_for_each(client, &clients, struct client, node) {
		if (client->number > facts->process && client->orders_fd >= 0) {
			describe(client, facts);
			return 0;
		}
	}
	return ENOENT;
}

static void explain_to_clients(const char *line)
{
	struct order order = { ORDER_EXPLAIN };

	snprintf(order.line, sizeof(order.line), "%s", line);
	list_for_each(client, &clients, struct client, node)
		if (client->hello.explain)
			tell(client, &order, NULL);
}

void orders_note_clients(void)
{
	explaining = false;
	list_for_each(client, &clients, struct client, node)
		explaining |= client->hello.explain;
}

static void on_interface_change(struct watch *watch)
{
	while (recv(watch->fd, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		;
	list_for_each(client, &clients, struct client, node)
		if (client->port_count)
			order_survey(client, NULL);
}

void orders_init(void)
{
	static struct watch watch;
	struct sockaddr_nl groups = { AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
							       RTMGRP_IPV6_IFADDR };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	log_divert_limited(explain_to_clients);
	/* Without it, a change still shows at the next query. */
	if (bind(fd, (const void *)&groups, sizeof(groups)) ||
	    watch_add(&watch, fd, on_interface_change))
		fd_close(fd);
}
