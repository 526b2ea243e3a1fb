#include "agent/orders.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "base/log.h"

/*
 * A stopped process reads nothing, so each kind of order leaves room for those that matter more.
 * A survey that finds no room has another ahead of it, which will see the same interfaces.
 */
#define CHATTER_BACKLOG (32 * 1024)
#define SURVEY_BACKLOG (64 * 1024)

static bool has_room(const struct client *client, const struct order *order, bool from_user)
{
	int limit = order->what == ORDER_REPORT || order->what == ORDER_EXPLAIN ? CHATTER_BACKLOG
		    : from_user							? INT32_MAX
										: SURVEY_BACKLOG;
	int queued = 0;

	return ioctl(client->orders_fd, SIOCOUTQ, &queued) || queued <= limit;
}

/* Returns false if the process is too far behind to take it. */
static bool tell(const struct client *client, const struct order *order, const struct fd_list *fds)
{
	struct message message = { .type = MESSAGE_ORDER, .order = *order };

	message.order.process = client->number;
	return client->orders_fd < 0 || (has_room(client, order, fds) &&
					 message_send(client->orders_fd, &message, fds) != EAGAIN);
}

static bool order_survey(const struct client *client, const struct fd_list *fds)
{
	return tell(client, &(struct order){ ORDER_SURVEY, .devices = board->down }, fds);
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
	bool all_told = true;

	if (!on_port && (order->what < ORDER_FAIL_QP || order->what > ORDER_REPORT))
		return EINVAL;
	if (on_port)
		store_release(&board->down, order->what == ORDER_PORT_DOWN
						    ? board->down | order->devices
						    : board->down & ~order->devices);
	list_for_each(client, &clients, struct client, node) {
		if (on_port)
			all_told &= order_survey(client, fds);
		else if (!order->process || order->process == client->number)
			all_told &= tell(client, order, fds);
	}
	/* A missing report shows by itself. */
	return all_told || order->what == ORDER_REPORT ? 0 : ENOBUFS;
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
