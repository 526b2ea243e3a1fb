#include "agent/clients.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "agent/cm_taps.h"
#include "agent/endpoints.h"
#include "agent/orders.h"
#include "agent/ports.h"
#include "agent/slots.h"
#include "agent/trees.h"
#include "agent/umads.h"

struct list clients = LIST_INIT(clients);
static int board_fd;

/* A request's descriptors, and its reply's. Both lists are closed once the reply is sent. */
struct call {
	struct message message;
	struct fd_list received, reply;
};

void clients_init(int fd)
{
	board_fd = fd;
}

bool clients_exist(void)
{
	return !list_empty(&clients);
}

pid_t client_pid(const struct client *client)
{
	struct ucred peer = { 0 };

	getsockopt(client->socket.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer.pid;
}

static struct port *port_of(const struct client *client, uint32_t ifindex)
{
	for (uint32_t i = 0; i < client->port_count; i++)
		if (client->ports[i]->ifindex == ifindex)
			return client->ports[i];
	return NULL;
}

bool client_may_use(const struct client *client, const struct route *route)
{
	const struct message_hello *hello = &client->hello;

	if (link_is_local(route->link))
		return !hello->infiniband == !(route->flags & ROUTE_INFINIBAND);
	return route->link <= LINK_ETHERNET && port_of(client, route->ifindex) &&
	       route->vlan == MAX(hello->vlan, 0) && (hello->raw || !(route->flags & ROUTE_V1));
}

static void close_lane(struct client *client, uint16_t slot)
{
	for (uint32_t i = 0; i < client->lane_count; i++)
		if (client->slots[i] == slot)
			client->slots[i] = client->slots[--client->lane_count];
	for (uint32_t i = 0; i < client->port_count; i++)
		port_take_back(client->ports[i], slot);
	slot_close(slot);
}

static void remove_client(struct client *client)
{
	endpoints_abandon(client);
	umads_abandon(client);
	cm_taps_put(client->taps);
	outbox_close(&client->outbox);
	orders_close(client);
	while (client->lane_count)
		close_lane(client, client->slots[0]);
	while (client->port_count)
		port_put(client->ports[--client->port_count]);
	watch_close(&client->socket);
	watch_close(&client->death);
	fd_close(client->wake_fd);
	list_remove(&client->node);
	free(client);
	orders_note_clients();
}

static void on_death(struct watch *watch)
{
	remove_client(container_of(watch, struct client, death));
}

static int reply_with_copy(struct call *call, int fd)
{
	int copy = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);

	fd_list_add(&call->reply, copy);
	return copy < 0 ? errno : 0;
}

static int hello(struct client *client, struct call *call)
{
	struct message_hello *request = &call->message.hello;
	struct fd_list *fds = &call->received;

	request->failed_netdev = MAX_NETDEVS;
	if (client->wake_fd >= 0 || client->port_count || !fds->count || fds->count > 2 ||
	    request->netdev_count > MAX_NETDEVS || request->devices > MAX_DEVICES)
		return EINVAL;
	for (uint32_t i = 0; i < request->netdev_count; i++) {
		client->ports[i] = port_get(request->ifindex[i]);
		if (!client->ports[i]) {
			request->failed_netdev = i;
			return errno;
		}
		client->port_count++;
	}
	if (fds->count == 2)
		watch_add(&client->death, fds->fds[--fds->count], on_death);
	client->wake_fd = fds->fds[--fds->count];
	fcntl(client->wake_fd, F_SETFL, O_NONBLOCK);
	client->hello = *request;
	orders_note_clients();
	return reply_with_copy(call, board_fd);
}

static int open_lane(struct client *client, struct call *call)
{
	if (call->message.lane.device >= client->hello.devices)
		return EINVAL;

	uint16_t slot =
		client->lane_count < MAX_LANES ? slot_open(client, call->message.lane.device) : 0;

	if (!slot)
		return ENOMEM;
	for (uint32_t i = 0; i < client->port_count; i++) {
		/* With --raw the lane has sockets of its own. This one keeps its packets from ours.
		 */
		int fd = port_lend(client->ports[i], slot, client->hello.raw);
		int err = fd >= 0 && client->hello.raw ? 0 : reply_with_copy(call, fd);

		if (err) {
			close_lane(client, slot);
			return err;
		}
	}
	client->slots[client->lane_count++] = slot;
	call->message.lane.slot = slot;
	return 0;
}

static int lane_request(struct client *client, struct call *call)
{
	struct message_lane *request = &call->message.lane;

	if (slot_owner(request->slot) != client)
		return EPERM;
	if (call->message.type == MESSAGE_PAIR)
		return slot_pair(request, &call->reply);
	if (call->message.type == MESSAGE_JOIN)
		return slot_join(request->slot, &request->group);
	if (call->message.type == MESSAGE_PAIRED)
		slot_paired(request);
	else if (call->message.type == MESSAGE_CLOSE_LANE)
		close_lane(client, (uint16_t)request->slot);
	else
		slot_leave(request->slot, &request->group);
	return 0;
}

static int sysfs(struct client *client, struct call *call)
{
	int fd = tree_for(&call->message.view);

	(void)client;
	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int counters(struct client *client, struct call *call)
{
	(void)client;
	call->message.port.down = device_is_down(call->message.port.device);
	slots_sum_counters(call->message.port.device, &call->message.port.counters);
	return 0;
}

static int open_notices(struct client *client, struct call *call)
{
	int fd = outbox_open(&client->outbox);

	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int cm_command(struct client *client, struct call *call)
{
	return endpoint_command(client, &call->message.cm);
}

static int mad_command(struct client *client, struct call *call)
{
	return umad_command(client, &call->message.mad, &call->received);
}

static int lend_frames(struct client *client, struct call *call)
{
	struct port *port = port_of(client, call->message.lane.ifindex);

	return port ? port_take_frames(port, &call->received) : EPERM;
}

static int open_orders(struct client *client, struct call *call)
{
	int fd = orders_open(client);

	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int order(struct client *client, struct call *call)
{
	(void)client;
	return orders_pass_on(&call->message.order, &call->received);
}

static int process(struct client *client, struct call *call)
{
	(void)client;
	return orders_next_process(&call->message.process);
}

static int tap(struct client *client, struct call *call)
{
	struct fd_list *fds = &call->received;

	if (client->taps || fds->count > 1)
		return EINVAL;
	client->taps =
		cm_taps_open(&call->message.faults, fds->count ? fds->fds[--fds->count] : -1);
	return client->taps ? 0 : errno;
}

static int keep_view(struct client *client, struct call *call)
{
	client->view = call->message.view;
	client->view.devices = CLAMP(client->view.devices, 1, MAX_DEVICES);
	return 0;
}

static int list_ids(struct client *client, struct call *call)
{
	int fd = endpoints_list();

	(void)client;
	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int (*const handlers[MESSAGE_TYPES])(struct client *client, struct call *call) = {
	[MESSAGE_HELLO] = hello,
	[MESSAGE_OPEN_LANE] = open_lane,
	[MESSAGE_PAIR] = lane_request,
	[MESSAGE_PAIRED] = lane_request,
	[MESSAGE_JOIN] = lane_request,
	[MESSAGE_LEAVE] = lane_request,
	[MESSAGE_SYSFS] = sysfs,
	[MESSAGE_COUNTERS] = counters,
	[MESSAGE_OPEN_NOTICES] = open_notices,
	[MESSAGE_CM] = cm_command,
	[MESSAGE_MAD] = mad_command,
	[MESSAGE_CLOSE_LANE] = lane_request,
	[MESSAGE_LEND_FRAMES] = lend_frames,
	[MESSAGE_OPEN_ORDERS] = open_orders,
	[MESSAGE_ORDER] = order,
	[MESSAGE_PROCESS] = process,
	[MESSAGE_TAP] = tap,
	[MESSAGE_VIEW] = keep_view,
	[MESSAGE_LIST_IDS] = list_ids,
};

static int answer(struct client *client, struct call *call)
{
	struct message *message = &call->message;
	bool allowed =
		handlers[message->type] && (client->wake_fd >= 0 || message->type == MESSAGE_HELLO);

	message->status = allowed ? handlers[message->type](client, call) : EPROTO;
	/* The socket does not block, and only a client that ignores its replies can fill it. */
	return message_send(client->socket.fd, message, message->status ? NULL : &call->reply);
}

static void on_request(struct watch *watch)
{
	struct client *client = container_of(watch, struct client, socket);
	struct call call = { 0 };
	int err = message_receive(watch->fd, &call.message, &call.received, 0);

	if (!err) {
		err = answer(client, &call);
	} else if (err == EPROTONOSUPPORT || err == EMFILE) {
		call.message = (struct message){
			.status = err, .hello = { PROTOCOL_VERSION, .failed_netdev = MAX_NETDEVS }
		};
		message_send(watch->fd, &call.message, NULL);
	} else if (err == EPROTO) {
		count(device_counters(0), COUNT_BAD_COMMAND);
	} else if (err == EAGAIN) {
		return;
	}
	fd_list_close(&call.received);
	fd_list_close(&call.reply);
	if (err)
		remove_client(client);
}

void client_add(int fd)
{
	static uint32_t last_number;
	struct client *client = same_user(fd) ? calloc(1, sizeof(*client)) : NULL;

	if (!client) {
		fd_close(fd);
		return;
	}
	client->number = ++last_number;
	client->wake_fd = client->orders_fd = client->death.fd = -1;
	outbox_init(&client->outbox);
	list_init(&client->endpoints);
	list_append(&clients, &client->node);
	if (watch_add(&client->socket, fd, on_request))
		remove_client(client);
}
