/* Reads a client's request, hands it to the part that serves it, and sends the reply. */
#include "agent/requests.h"

#include <stdlib.h>

#include "agent/cm/endpoint_list.h"
#include "agent/cm/endpoints.h"
#include "agent/cm/filter.h"
#include "agent/cm/notices.h"
#include "agent/core/commands.h"
#include "agent/core/lanes.h"
#include "agent/core/ports.h"
#include "agent/core/rules.h"
#include "agent/core/trees.h"
#include "agent/core/vault.h"
#include "agent/core/xrc.h"
#include "agent/mad/administrator.h"
#include "agent/mad/dispatch.h"
#include "agent/mad/umads.h"
#include "base/log.h"
#include "host/interfaces.h"

/* A request's descriptors, and its reply's. Both lists are closed once the reply is sent. */
struct call {
	struct message message;
	struct fd_list received, reply;
	struct fd_list lent; /* a reply's that stay open */
};

/* A job, which keeps the agent running until its first process ends. */
struct job {
	struct input death;
	struct list node;
	uint8_t devices; /* as in its settings */
};

static struct list jobs = LIST_INIT(jobs);

bool requests_keep_agent(void)
{
	return !list_empty(&jobs);
}

/* `fd` may be -1, with errno. */
static int reply_with(struct fd_list *list, int fd)
{
	fd_list_add(list, fd);
	return fd < 0 ? errno : 0;
}

static void end_job(struct input *input)
{
	struct job *job = container_of(input, struct job, death);

	loop_close(input);
	list_remove(&job->node);
	free(job);
}

static int stay(struct client *client)
{
	struct job *job = client->death.fd < 0 ? NULL : malloc(sizeof(*job));

	if (!job)
		return EOPNOTSUPP;
	job->devices = client->hello.devices;
	list_append(&jobs, &job->node);

	int err = loop_add(&job->death, loop_detach(&client->death), end_job);

	if (err)
		end_job(&job->death);
	return err;
}

static bool lanes_are_scarce(const struct client *client)
{
	return lane_ids_are_scarce() || (client->port_count && ports_are_scarce());
}

static void close_lost_ports(struct client *client)
{
	for (uint32_t i = client->port_count; i--;) {
		struct port *port = client->ports[i];

		if (!interface_is_gone(port->ifindex))
			continue;
		for (uint32_t lane = 0; lane < client->lane_count; lane++)
			port_take_back(port, client->lanes[lane]);
		client->hello.netdev_count = --client->port_count;
		client->ports[i] = client->ports[client->port_count];
		client->hello.ifindex[i] = client->hello.ifindex[client->port_count];
		client_save(client);
		port_put(port);
	}
}

static int open_port(struct client *client, uint32_t ifindex)
{
	close_lost_ports(client);
	if (client_port(client, ifindex))
		return 0;
	if (client->port_count == MAX_NETDEVS)
		return EINVAL;

	struct port *port = port_get(ifindex);

	if (!port)
		return errno;
	client->ports[client->port_count] = port;
	client->hello.ifindex[client->port_count] = ifindex;
	client->hello.netdev_count = ++client->port_count;
	client_save(client);
	return 0;
}

static int open_lane(struct client *client, struct call *call)
{
	const struct message_lane *request = &call->message.lane;

	if (request->device >= client->hello.devices)
		return EINVAL;
	if (device_is_unplugged(request->device))
		return EIO;
	close_lost_ports(client);

	uint16_t lane_id = request->optional && lanes_are_scarce(client)
				   ? 0
				   : lane_id_open(client, request->device, request->wake_name);

	if (!lane_id)
		return ENOMEM;
	commands_note_lane(client, lane_id);
	store_release(&shared->lanes[lane_id].rule_set, rules_place_for(client->number));
	for (uint32_t i = 0; i < client->port_count; i++) {
		/* With --raw the lane has sockets of its own. This one keeps its packets from ours.
		 */
		int fd = port_lend(client->ports[i], lane_id, client->hello.raw);
		int err = errno;

		if (fd < 0) {
			client_close_lane(client, lane_id);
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
		client_close_lane(client, (uint16_t)request->lane_id);
	else
		lane_id_leave(request->lane_id, &request->group);
	return 0;
}

static int give_counters(struct message_port *port)
{
	port->down = device_is_down(port->device);
	port->interface_changes = commands_interface_changes();
	memcpy(port->plugs, shared->plugs, sizeof(shared->plugs));
	lanes_sum_counters(port->device, &port->counters);
	return 0;
}

static int lend_frames(struct client *client, struct call *call)
{
	struct port *port = client_port(client, call->message.lane.ifindex);

	return port ? port_take_frames(port, &call->received) : EPERM;
}

static int next_process(struct process_facts *facts)
{
	int err = commands_next_process(facts);

	if (err == ENOENT)
		list_for_each(job, &jobs, struct job, node)
			facts->devices = MAX(facts->devices, job->devices);
	return err;
}

static int set_filter(struct client *client, struct call *call)
{
	struct fd_list *fds = &call->received;

	if (fds->count > 1)
		return EINVAL;
	if (client->filter)
		return 0;
	client->initial_rules = call->message.faults;
	client->filter =
		cm_filter_open(&call->message.faults, fds->count ? fds->fds[--fds->count] : -1);
	if (!client->filter)
		return errno;
	client->capture = cm_filter_capture(client->filter);
	endpoints_filter(client);
	return 0;
}

static int keep_port_info(struct client *client, struct call *call)
{
	client->info = call->message.info;
	client->info.devices = CLAMP(client->info.devices, 1, MAX_DEVICES);
	client_save(client);
	return 0;
}

static int pass_command_on(struct call *call)
{
	int err = commands_pass_on(&call->message.command, &call->received);

	umads_close_unplugged();
	return err;
}

/* Returns the reply's status. */
static int carry_out(struct client *client, struct call *call)
{
	struct message *message = &call->message;

	switch (message->type) {
	case MESSAGE_SHARED_STATE:
		return reply_with(&call->lent, lanes_memory());
	case MESSAGE_VAULT:
		return reply_with(&call->lent, vault_fd());
	case MESSAGE_SYSFS:
		return reply_with(&call->reply, tree_for(&message->info));
	case MESSAGE_LIST_IDS:
		return reply_with(&call->reply, endpoints_list());
	case MESSAGE_OPEN_COMMANDS:
		client->whoami = message->feed.whoami;
		return reply_with(&call->reply, commands_open(client));
	case MESSAGE_OPEN_NOTICES:
		client->whoami = message->feed.whoami;
		return reply_with(&call->reply, outbox_open(&client->outbox))
			       ?: notices_repeat(client, message->feed.sequence);
	case MESSAGE_CM:
		return endpoint_command(client, &message->cm);
	case MESSAGE_MAD:
		return mads_command(client, &message->mad, &call->received);
	case MESSAGE_SA:
		return administrator_command(client, &message->sa);
	case MESSAGE_OPEN_PORT:
		return open_port(client, message->lane.ifindex);
	case MESSAGE_LEND_FRAMES:
		return lend_frames(client, call);
	case MESSAGE_OPEN_LANE:
		return open_lane(client, call);
	case MESSAGE_JOIN:
	case MESSAGE_LEAVE:
	case MESSAGE_CLOSE_LANE:
		return lane_request(client, call);
	case MESSAGE_XRC:
		return lane_id_owner(message->xrc.lane_id) == client
			       ? xrc_serve(shared, &message->xrc)
			       : EPERM;
	case MESSAGE_COUNTERS:
		return give_counters(&message->port);
	case MESSAGE_COMMAND:
		return pass_command_on(call);
	case MESSAGE_PROCESS:
		return next_process(&message->process);
	case MESSAGE_LAST_OWNER:
		return commands_last_owner(&message->process);
	case MESSAGE_STAY:
		return stay(client);
	case MESSAGE_FILTER:
		return set_filter(client, call);
	case MESSAGE_RULES:
		return rules_serve(&message->rules);
	case MESSAGE_MUTE:
		endpoints_mute();
		return 0;
	case MESSAGE_PORT_INFO:
		return keep_port_info(client, call);
	default:
		return EPROTO;
	}
}

static int answer(struct client *client, struct call *call)
{
	call->message.status = carry_out(client, call);

	const struct fd_list *fds = call->lent.count ? &call->lent : &call->reply;

	/* The socket does not block, and only a client that ignores its replies can fill it. */
	return message_send(client->socket.fd, &call->message, call->message.status ? NULL : fds);
}

bool request_serve(struct client *client)
{
	struct call call = { 0 };
	int err = message_receive(client->socket.fd, &call.message, &call.received, 0);

	if (err == EAGAIN)
		return true;
	if (!err) {
		err = answer(client, &call);
	} else if (err == EMFILE) {
		call.message.status = err;
		err = message_send(client->socket.fd, &call.message, NULL);
	} else if (err == EPROTO || err == EPROTONOSUPPORT) {
		count(device_counters(0), COUNT_BAD_COMMAND);
	}
	fd_list_close(&call.received);
	fd_list_close(&call.reply);
	return !err;
}
