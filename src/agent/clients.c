#include "agent/clients.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "agent/cm_filter.h"
#include "agent/commands.h"
#include "agent/endpoint_list.h"
#include "agent/endpoints.h"
#include "agent/lanes.h"
#include "agent/notices.h"
#include "agent/ports.h"
#include "agent/trees.h"
#include "agent/umads.h"
#include "agent/vault.h"
#include "base/log.h"

#define ABSENCE_CHECK_PERIOD (20 * MILLISECOND)

/* What the ledger has of a client. */
struct client_record {
	struct message_hello hello; /* with its number */
	struct port_info info;
};

struct list clients = LIST_INIT(clients);
static uint32_t hold_count;
static nanos next_absence_check = NEVER;

/* A request's descriptors, and its reply's. Both lists are closed once the reply is sent. */
struct call {
	struct message message;
	struct fd_list received, reply;
	struct fd_list lent; /* a reply's that stay open */
};

bool clients_exist(void)
{
	return !list_empty(&clients) || hold_count;
}

struct client *client_find(uint32_t number)
{
	list_for_each(client, &clients, struct client, node)
		if (client->number == number)
			return client;
	return NULL;
}

static void save(const struct client *client)
{
	LEDGER_WRITE(client->record, RECORD_CLIENT,
		     (&(struct client_record){ client->hello, client->info }));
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

static void close_lane(struct client *client, uint16_t lane_id)
{
	for (uint32_t i = 0; i < client->port_count; i++)
		port_take_back(client->ports[i], lane_id);
	lane_id_close(lane_id);
}

static void remove_client(struct client *client)
{
	endpoints_abandon(client);
	umads_abandon(client);
	cm_filter_put(client->filter);
	outbox_close(&client->outbox);
	commands_close(client);
	while (client->lane_count)
		close_lane(client, client->lanes[0]);
	while (client->port_count)
		port_put(client->ports[--client->port_count]);
	watch_close(&client->socket);
	watch_close(&client->death);
	ledger_erase(&client->record);
	list_remove(&client->node);
	free(client);
	commands_note_clients();
}

static void on_death(struct watch *watch)
{
	remove_client(container_of(watch, struct client, death));
}

static int give_shared_state(struct client *client, struct call *call)
{
	(void)client;
	fd_list_add(&call->lent, lanes_memory());
	return 0;
}

static int give_vault(struct client *client, struct call *call)
{
	(void)client;
	fd_list_add(&call->lent, vault_fd());
	return 0;
}

static void end_hold(struct watch *watch)
{
	watch_close(watch);
	free(watch);
	hold_count--;
}

static int hold(struct client *client, struct call *call)
{
	struct watch *watch = client->death.fd < 0 ? NULL : malloc(sizeof(*watch));

	(void)call;
	if (!watch)
		return EOPNOTSUPP;
	hold_count++;

	int err = watch_add(watch, watch_detach(&client->death), end_hold);

	if (err)
		end_hold(watch);
	return err;
}

static bool lanes_are_scarce(const struct client *client)
{
	return lane_ids_are_scarce() || (client->port_count && ports_are_scarce());
}

static int open_lane(struct client *client, struct call *call)
{
	const struct message_lane *request = &call->message.lane;

	if (request->device >= client->hello.devices)
		return EINVAL;

	uint16_t lane_id = request->optional && lanes_are_scarce(client)
				   ? 0
				   : lane_id_open(client, request->device, request->wake_name);

	if (!lane_id)
		return ENOMEM;
	for (uint32_t i = 0; i < client->port_count; i++) {
		/* With --raw the lane has sockets of its own. This one keeps its packets from ours.
		 */
		int fd = port_lend(client->ports[i], lane_id, client->hello.raw);
		int err = errno;

		if (fd < 0) {
			close_lane(client, lane_id);
			return err;
		}
		if (!client->hello.raw)
			fd_list_add(&call->lent, fd);
	}
	call->message.lane.lane_id = lane_id;
	return 0;
}

static int lane_request(struct client *client, struct call *call)
{
	struct message_lane *request = &call->message.lane;

	if (lane_id_owner(request->lane_id) != client)
		return EPERM;
	if (call->message.type == MESSAGE_JOIN)
		return lane_id_join(request->lane_id, &request->group);
	if (call->message.type == MESSAGE_CLOSE_LANE)
		close_lane(client, (uint16_t)request->lane_id);
	else
		lane_id_leave(request->lane_id, &request->group);
	return 0;
}

static int sysfs(struct client *client, struct call *call)
{
	int fd = tree_for(&call->message.info);

	(void)client;
	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int counters(struct client *client, struct call *call)
{
	(void)client;
	call->message.port.down = device_is_down(call->message.port.device);
	call->message.port.interface_changes = commands_interface_changes();
	lanes_sum_counters(call->message.port.device, &call->message.port.counters);
	return 0;
}

static int open_notices(struct client *client, struct call *call)
{
	int fd = outbox_open(&client->outbox);

	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : notices_repeat(client, call->message.cm.sequence);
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

static int open_commands(struct client *client, struct call *call)
{
	int fd = commands_open(client);

	fd_list_add(&call->reply, fd);
	return fd < 0 ? errno : 0;
}

static int command(struct client *client, struct call *call)
{
	(void)client;
	return commands_pass_on(&call->message.command, &call->received);
}

static int process(struct client *client, struct call *call)
{
	(void)client;
	return commands_next_process(&call->message.process);
}

static int stage(struct client *client, struct call *call)
{
	struct fd_list *fds = &call->received;

	if (fds->count > 1)
		return EINVAL;
	if (client->filter)
		return 0;
	client->filter =
		cm_filter_open(&call->message.faults, fds->count ? fds->fds[--fds->count] : -1);
	if (!client->filter)
		return errno;
	endpoints_filter(client);
	return 0;
}

static int keep_port_info(struct client *client, struct call *call)
{
	client->info = call->message.info;
	client->info.devices = CLAMP(client->info.devices, 1, MAX_DEVICES);
	save(client);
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
	[MESSAGE_OPEN_LANE] = open_lane,
	[MESSAGE_SHARED_STATE] = give_shared_state,
	[MESSAGE_VAULT] = give_vault,
	[MESSAGE_HOLD] = hold,
	[MESSAGE_JOIN] = lane_request,
	[MESSAGE_LEAVE] = lane_request,
	[MESSAGE_SYSFS] = sysfs,
	[MESSAGE_COUNTERS] = counters,
	[MESSAGE_OPEN_NOTICES] = open_notices,
	[MESSAGE_CM] = cm_command,
	[MESSAGE_MAD] = mad_command,
	[MESSAGE_CLOSE_LANE] = lane_request,
	[MESSAGE_LEND_FRAMES] = lend_frames,
	[MESSAGE_OPEN_COMMANDS] = open_commands,
	[MESSAGE_COMMAND] = command,
	[MESSAGE_PROCESS] = process,
	[MESSAGE_FILTER] = stage,
	[MESSAGE_PORT_INFO] = keep_port_info,
	[MESSAGE_LIST_IDS] = list_ids,
};

static int answer(struct client *client, struct call *call)
{
	struct message *message = &call->message;
	const struct fd_list *fds = &call->reply;

	message->status = handlers[message->type] ? handlers[message->type](client, call) : EPROTO;
	if (call->lent.count)
		fds = &call->lent;
	/* The socket does not block, and only a client that ignores its replies can fill it. */
	return message_send(client->socket.fd, message, message->status ? NULL : fds);
}

static void on_request(struct watch *watch)
{
	struct client *client = container_of(watch, struct client, socket);
	struct call call = { 0 };
	int err = message_receive(watch->fd, &call.message, &call.received, 0);

	if (!err) {
		err = answer(client, &call);
	} else if (err == EMFILE) {
		call.message.status = err;
		err = message_send(watch->fd, &call.message, NULL);
	} else if (err == EPROTO || err == EPROTONOSUPPORT) {
		count(device_counters(0), COUNT_BAD_COMMAND);
	} else if (err == EAGAIN) {
		return;
	}
	fd_list_close(&call.received);
	fd_list_close(&call.reply);
	if (err)
		remove_client(client);
}

/* Returns NULL with errno, and may then have set `failed_netdev`. */
static struct client *add_client(struct message_hello *hello, record_id record)
{
	struct client *client = record ? calloc(1, sizeof(*client)) : NULL;
	struct list *before = &clients;

	if (!client) {
		ledger_erase(&record);
		return null_with(ENOMEM);
	}
	client->record = record;
	client->number = hello->client;
	client->hello = *hello;
	client->socket.fd = client->commands_fd = client->death.fd = -1;
	outbox_init(&client->outbox);
	list_init(&client->endpoints);
	while (before->prev != &clients &&
	       container_of(before->prev, struct client, node)->number > client->number)
		before = before->prev;
	list_append(before, &client->node);
	commands_note_clients();
	for (; client->port_count < hello->netdev_count; client->port_count++) {
		client->ports[client->port_count] = port_get(hello->ifindex[client->port_count]);
		if (!client->ports[client->port_count]) {
			int err = errno;

			hello->failed_netdev = client->port_count;
			remove_client(client);
			return null_with(err);
		}
	}
	return client;
}

/* Returns NULL with errno. */
static struct client *find_or_add(struct message_hello *hello)
{
	if (hello->client)
		return client_find(hello->client) ?: null_with(ESTALE);
	if (hello->netdev_count > MAX_NETDEVS || hello->devices > MAX_DEVICES)
		return null_with(EINVAL);
	hello->client = ++ledger->last_client;

	struct client *client = add_client(hello, ledger_reserve());

	if (client)
		save(client);
	return client;
}

void client_admit(int fd, struct message *message, struct fd_list *fds)
{
	message->hello.failed_netdev = MAX_NETDEVS;

	struct client *client = fds->count > 1 ? null_with(EINVAL) : find_or_add(&message->hello);

	message->status = client ? 0 : errno;
	message->hello.lineage = ledger->lineage;
	message_send(fd, message, NULL);
	if (!client) {
		fd_close(fd);
		return;
	}
	watch_close(&client->socket);
	watch_close(&client->death);
	if (fds->count)
		watch_add(&client->death, fds->fds[--fds->count], on_death);
	if (watch_add(&client->socket, fd, on_request))
		remove_client(client);
}

static bool restore(record_id id, const void *data)
{
	struct client_record record = *(const struct client_record *)data;
	struct client *client = add_client(&record.hello, id);

	if (client) {
		client->info = record.info;
		client->may_repeat = true;
		next_absence_check = 0;
	}
	/* A failure has erased it. */
	return true;
}

void clients_restore(void)
{
	ledger_restore(RECORD_CLIENT, restore);
}

nanos clients_run(void)
{
	if (sys_now() < next_absence_check)
		return next_absence_check;
	next_absence_check = NEVER;
	list_for_each_safe(client, &clients, struct client, node) {
		if (client->socket.fd >= 0)
			continue;
		if (vault_is_held_by(client->number))
			next_absence_check = sys_now() + ABSENCE_CHECK_PERIOD;
		else
			remove_client(client);
	}
	return next_absence_check;
}
