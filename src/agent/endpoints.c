#include "agent/endpoints.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdlib.h>

#include "agent/bindings.h"
#include "agent/clients.h"
#include "agent/cm_taps.h"
#include "agent/early.h"
#include "agent/ports.h"
#include "agent/qp1.h"
#include "base/log.h"

struct endpoint {
	struct table_entry by_handle;
	struct list client_node;
	struct client *client; /* NULL once abandoned */
	struct binding binding;
	struct cm_taps *taps;
	uint8_t device;
	int8_t priority; /* of its messages' tags; -1 for the connection's own */
	uint32_t backlog, unread;
	uint32_t listener; /* of a request that the program has not read yet */
	struct port *port; /* held open until the connection has said its last */
	struct cm_connection connection;
	/* For endpoints_list(). The ends of a connection are those that its request named. */
	struct cm_address source;
	struct ip_endpoint destination;
	bool disconnected;
};

static struct cm cm;
static struct table endpoints;

static struct endpoint *find(const struct client *client, uint32_t handle)
{
	table_for_each(endpoint, &endpoints, handle, struct endpoint, by_handle)
		if (!client || endpoint->client == client)
			return endpoint;
	return NULL;
}

static uint32_t handle_of(const struct endpoint *endpoint)
{
	return (uint32_t)endpoint->by_handle.key;
}

static struct endpoint *create(struct client *client)
{
	static uint32_t last_handle;
	struct endpoint *endpoint =
		client->endpoint_count < MAX_CM_IDS ? calloc(1, sizeof(*endpoint)) : NULL;

	if (!endpoint)
		return NULL;
	while (!++last_handle || find(NULL, last_handle))
		;
	table_add(&endpoints, &endpoint->by_handle, last_handle);
	list_append(&client->endpoints, &endpoint->client_node);
	client->endpoint_count++;
	endpoint->client = client;
	endpoint->taps = cm_taps_use(client->taps);
	endpoint->priority = (int8_t)client->hello.cm_pcp;
	endpoint->connection.has_dscp = client->hello.cm_dscp >= 0;
	endpoint->connection.dscp = (uint8_t)client->hello.cm_dscp;
	return endpoint;
}

static void mark_read(struct endpoint *endpoint)
{
	struct endpoint *listener = find(endpoint->client, endpoint->listener);

	if (listener)
		listener->unread--;
	endpoint->listener = 0;
}

static void abandon(struct endpoint *endpoint)
{
	mark_read(endpoint);
	table_remove(&endpoint->by_handle);
	list_remove(&endpoint->client_node);
	endpoint->client->endpoint_count--;
	endpoint->client = NULL;
	binding_release(&endpoint->binding);
	cm_abandon(&cm, &endpoint->connection);
}

static void release(struct cm_connection *connection)
{
	struct endpoint *endpoint = container_of(connection, struct endpoint, connection);

	cm_taps_put(endpoint->taps);
	if (endpoint->port)
		port_put(endpoint->port);
	free(endpoint);
}

static void hold_port(struct endpoint *endpoint, const struct route *route)
{
	if (!link_is_local(route->link))
		endpoint->port = port_get(route->ifindex);
}

static void tell(const struct endpoint *endpoint, struct message *message,
		 const struct cm_message *received)
{
	message->type = MESSAGE_CM;
	message->cm.handle = handle_of(endpoint);
	if (received)
		message->cm.message = *received;
	outbox_send(&endpoint->client->outbox, message);
}

static void on_event(struct cm_connection *connection, enum cm_event event,
		     const struct cm_message *received)
{
	static const uint8_t notices[] = {
		[CM_EVENT_REPLY] = CM_NOTICE_REPLY,
		[CM_EVENT_ESTABLISHED] = CM_NOTICE_ESTABLISHED,
		[CM_EVENT_REJECTED] = CM_NOTICE_REJECTED,
		[CM_EVENT_UNREACHABLE] = CM_NOTICE_UNREACHABLE,
		[CM_EVENT_DISCONNECTED] = CM_NOTICE_DISCONNECTED,
		[CM_EVENT_TIME_WAIT_OVER] = CM_NOTICE_TIME_WAIT_OVER,
	};

	struct endpoint *endpoint = container_of(connection, struct endpoint, connection);

	endpoint->disconnected |= event == CM_EVENT_DISCONNECTED;
	tell(endpoint, &(struct message){ .cm.what = notices[event] }, received);
}

/* Returns 0, or the reason to reject the request. */
static uint16_t check_request(const struct route *from, const struct cm_message *request,
			      const struct ip_endpoint *to)
{
	/* Or the network could reach a listener that is bound to loopback. */
	if (from->link != LINK_LOCAL && !gid_equal(&to->address, &from->dgid))
		return CM_REJ_INVALID_SERVICE_ID;
	if (request->kind == CM_SIDR_REQ)
		return 0;
	if (request->transport)
		return CM_REJ_INVALID_TRANSPORT;
	if (!gid_equal(&request->path.sgid, &from->sgid) ||
	    !gid_equal(&request->path.dgid, &from->dgid))
		return CM_REJ_INVALID_GID;
	return request->mtu >= IBV_MTU_256 && request->mtu <= IBV_MTU_4096 ? 0 : CM_REJ_INVALID_MTU;
}

static struct endpoint *find_listener(const struct route *from, const struct cm_message *request,
				      struct ip_endpoint *to)
{
	struct ip_endpoint source;
	uint16_t space;
	bool understood = cm_get_endpoints(request, &space, &source, to) &&
			  (space == RDMA_PS_UDP) == (request->kind == CM_SIDR_REQ);
	struct binding *binding = understood ? binding_find_listener(space, to) : NULL;
	struct endpoint *listener =
		binding ? container_of(binding, struct endpoint, binding) : NULL;

	return listener && client_may_use(listener->client, from) ? listener : NULL;
}

/* The device at which a message reaches the endpoint. A listener may be on all of them. */
static uint8_t device_reached(const struct endpoint *endpoint, const struct route *from)
{
	int index = endpoint->binding.listening
			    ? view_find_gid(&endpoint->client->view, &from->dgid)
			    : -1;

	return index < 0 ? endpoint->device : view_device_of(&endpoint->client->view, index);
}

static struct endpoint *find_by_id(uint32_t id)
{
	table_for_each(connection, &cm.by_local_id, id, struct cm_connection, by_local_id)
		return container_of(connection, struct endpoint, connection);
	return NULL;
}

static void record_arrival(const struct endpoint *receiver, const struct route *from,
			   const struct cm_message *message)
{
	const struct endpoint *sender =
		link_is_local(from->link) ? find_by_id(message->local_id) : NULL;

	if (receiver)
		cm_taps_record(receiver->taps, sender ? sender->taps : NULL, from, message);
}

/* For a request that came early, and so arrives only now. */
static bool has_listener(const struct route *from, const struct cm_message *request)
{
	const struct endpoint *listener = find_listener(from, request, &(struct ip_endpoint){ 0 });

	record_arrival(listener, from, request);
	return listener;
}

static struct cm_connection *on_request(struct cm *own, const struct route *from,
					const struct cm_message *request, uint16_t *reason)
{
	struct ip_endpoint to;
	struct endpoint *listener = find_listener(from, request, &to);

	(void)own;
	if (!listener && early_keep(from, request, cm.now))
		return NULL;
	*reason = listener ? check_request(from, request, &to) : CM_REJ_INVALID_SERVICE_ID;
	if (*reason)
		return refuse(NULL,
			      "rejected a connection request from %s for port %u: %s (reason %u)",
			      gid_text(&from->sgid), (uint16_t)request->service_id,
			      listener ? "its transport, addresses or MTU are wrong"
				       : "no program listens there on that interface",
			      *reason);

	/* As in the kernel, a request past the backlog gets no answer, and so is tried again. */
	struct endpoint *endpoint =
		listener->unread < listener->backlog ? create(listener->client) : NULL;
	if (!endpoint) {
		(void)drop(device_counters(listener->device), COUNT_CM_OVERFLOW,
			   "dropped a connection request for port %u: the backlog of %u is full",
			   to.port, listener->backlog);
		return NULL;
	}
	listener->unread++;
	endpoint->device = device_reached(listener, from);
	endpoint->listener = handle_of(listener);
	cm_get_endpoints(request, &endpoint->source.space, &endpoint->destination,
			 &endpoint->source.endpoint);
	hold_port(endpoint, from);
	tell(endpoint,
	     &(struct message){ .cm = { .what = CM_NOTICE_REQUEST,
					.listener = endpoint->listener,
					.from = *from } },
	     request);
	return &endpoint->connection;
}

static void on_send(struct cm *own, const struct route *route, const struct cm_message *message)
{
	const struct endpoint *sender = find_by_id(message->local_id);
	struct route way = *route;

	(void)own;
	way.device = sender ? sender->device : 0;
	if (sender && sender->priority >= 0) {
		way.sl = (uint8_t)sender->priority;
		way.flags |= ROUTE_SL_IS_PRIORITY;
	}
	cm_taps_send(sender ? sender->taps : NULL, &way, message);
}

static bool on_receive(const struct route *from, const struct cm_message *message)
{
	bool is_request = message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
	const struct endpoint *receiver =
		is_request ? find_listener(from, message, &(struct ip_endpoint){ 0 })
			   : find_by_id(message->remote_id);
	uint32_t device = receiver ? device_reached(receiver, from) : 0;

	if (device_is_down(device))
		return drop(device_counters(device), COUNT_FOREIGN,
			    "QP1: dropped a message from %s: the port is down",
			    gid_text(&from->sgid));
	count_datagram(device, COUNT_RCV_PACKETS, COUNT_RCV_BYTES);
	record_arrival(receiver, from, message);
	cm.now = sys_now();
	return cm_receive(&cm, from, message) ||
	       drop(device_counters(device), COUNT_FOREIGN,
		    "QP1: dropped a message from %s: it is for no connection",
		    gid_text(&from->sgid));
}

void endpoints_init(void)
{
	static const struct cm_ops ops = { on_send, on_request, on_event, release };

	cm_init(&cm, &ops, sys_random());
	qp1_init(on_receive);
}

static int bind_new(struct client *client, struct message_cm *command)
{
	struct endpoint *endpoint = create(client);
	int err = endpoint ? binding_take(&endpoint->binding, &command->address) : ENOMEM;

	if (!err) {
		command->handle = handle_of(endpoint);
		command->address = endpoint->source = endpoint->binding.address;
		endpoint->device = command->device % MAX_DEVICES;
	} else if (endpoint) {
		abandon(endpoint);
	}
	return err;
}

static int start_listening(struct endpoint *endpoint, uint32_t backlog)
{
	if (endpoint->connection.state != CM_IDLE)
		return EINVAL;
	endpoint->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	return binding_listen(&endpoint->binding);
}

static int start_connecting(struct endpoint *endpoint, const struct cm_message *request)
{
	if (endpoint->binding.listening || !client_may_use(endpoint->client, &request->path))
		return EINVAL;

	int err = cm_connect(&cm, &endpoint->connection, request);
	if (err)
		return err;
	cm_get_endpoints(request, &endpoint->source.space, &endpoint->source.endpoint,
			 &endpoint->destination);
	hold_port(endpoint, &request->path);
	return 0;
}

static int carry_out(struct endpoint *endpoint, const struct message_cm *command)
{
	switch (command->what) {
	case CM_COMMAND_LISTEN:
		return start_listening(endpoint, command->backlog);
	case CM_COMMAND_OPTIONS:
		endpoint->binding.address.reuse = command->address.reuse;
		endpoint->binding.address.one_family = command->address.one_family;
		return 0;
	case CM_COMMAND_CONNECT:
		return start_connecting(endpoint, &command->message);
	case CM_COMMAND_ACCEPT:
		return cm_accept(&endpoint->connection, &command->message);
	case CM_COMMAND_REJECT:
		return cm_reject(&endpoint->connection, &command->message);
	case CM_COMMAND_ESTABLISH:
		return cm_establish(&endpoint->connection);
	case CM_COMMAND_DISCONNECT:
		return cm_disconnect(&endpoint->connection);
	case CM_COMMAND_READ:
		mark_read(endpoint);
		return 0;
	case CM_COMMAND_DESTROY:
		abandon(endpoint);
		return 0;
	default:
		count(device_counters(0), COUNT_BAD_COMMAND);
		return EINVAL;
	}
}

int endpoint_command(struct client *client, struct message_cm *command)
{
	struct endpoint *endpoint = find(client, command->handle);

	cm.now = sys_now();
	if (command->what == CM_COMMAND_BIND)
		return bind_new(client, command);
	if (endpoint) {
		endpoint->device = command->device % MAX_DEVICES;
		return carry_out(endpoint, command);
	}
	count(device_counters(0), COUNT_BAD_COMMAND);
	return EINVAL;
}

static enum listed_id_state listed_state(const struct endpoint *endpoint)
{
	if (endpoint->connection.state != CM_IDLE)
		return endpoint->disconnected ? LISTED_ID_DISCONNECT : LISTED_ID_CONNECT;
	return endpoint->binding.listening ? LISTED_ID_LISTEN : LISTED_ID_ADDR_BOUND;
}

static struct object_facts describe(const struct endpoint *endpoint, pid_t pid)
{
	struct object_facts facts = {
		.kind = LISTED_CM_ID,
		.pid = pid,
		.number = handle_of(endpoint),
		.id = { endpoint->source.endpoint, endpoint->destination,
			endpoint->connection.local_qpn, endpoint->source.space,
			listed_state(endpoint) },
	};

	/* An id on the wildcard is on no device until it listens, and then on all. */
	if (!gid_is_wildcard(&facts.id.source.address) || endpoint->connection.state != CM_IDLE) {
		facts.devices = (uint8_t)(1U << endpoint->device);
		facts.port = 1;
	} else if (endpoint->binding.listening) {
		facts.devices = UINT8_MAX;
	}
	return facts;
}

int endpoints_list(void)
{
	size_t size = 0;

	list_for_each(client, &clients, struct client, node)
		size += client->endpoint_count * sizeof(struct object_facts);

	int fd = sys_sealed_memfd("urnic-ids", size);

	if (fd < 0 || !size)
		return fd;

	struct object_facts *all = sys_map(fd, size), *next = all;

	if (!all) {
		fd_close(fd);
		return -1;
	}
	list_for_each(client, &clients, struct client, node) {
		pid_t pid = client_pid(client);

		list_for_each(endpoint, &client->endpoints, struct endpoint, client_node)
			*next++ = describe(endpoint, pid);
	}
	sys_unmap(all, size);
	return fd;
}

void endpoints_abandon(struct client *client)
{
	cm.now = sys_now();
	list_for_each_safe(endpoint, &client->endpoints, struct endpoint, client_node)
		abandon(endpoint);
}

nanos endpoints_run(void)
{
	nanos next_early, next_held;

	do {
		qp1_loop_back();
		cm.now = sys_now();
		timers_run(&cm.timers, cm.now);
		next_early = early_offer(&cm, has_listener);
		next_held = cm_taps_run();
	} while (qp1_loop_back() || !list_empty(&cm.timers.fresh));
	return MIN(cm.timers.next, MIN(next_early, next_held));
}
