/* Joins the clients' rdma_cm ids to the connection manager's state machine in src/cm. */
#include "agent/cm/endpoints.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_user_cm.h>
#include <stdlib.h>

#include "agent/cm/early.h"
#include "agent/cm/filter.h"
#include "agent/cm/neighbours.h"
#include "agent/cm/notices.h"
#include "agent/core/lanes.h"
#include "agent/core/ports.h"
#include "agent/core/qp1.h"
#include "base/log.h"

static struct cm cm;
static struct table endpoints;

static struct endpoint *find(const struct client *client, uint32_t handle)
{
	table_for_each(endpoint, &endpoints, handle, struct endpoint, by_handle)
		if (!client || endpoint->client == client)
			return endpoint;
	return NULL;
}

static void give(struct endpoint *endpoint, struct client *client, uint32_t handle)
{
	table_add(&endpoints, &endpoint->by_handle, handle);
	list_append(&client->endpoints, &endpoint->client_node);
	client->endpoint_count++;
	endpoint->client = client;
	endpoint->client_number = endpoint->process = client->number;
}

static struct endpoint *create(struct client *client)
{
	struct endpoint *endpoint =
		client->endpoint_count < MAX_CM_IDS ? calloc(1, sizeof(*endpoint)) : NULL;

	if (!endpoint || !(endpoint->record = ledger_reserve())) {
		free(endpoint);
		return NULL;
	}
	while (!++ledger->last_handle || find(NULL, ledger->last_handle))
		;
	list_init(&endpoint->changed_node);
	give(endpoint, client, ledger->last_handle);
	endpoint->filter = cm_filter_use(client->filter);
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
	endpoint->client_number = 0;
	endpoint_changed(endpoint);
	binding_release(&endpoint->binding);
	cm_abandon(&cm, &endpoint->connection);
}

static void release(struct cm_connection *connection)
{
	struct endpoint *endpoint = container_of(connection, struct endpoint, connection);

	list_remove(&endpoint->changed_node);
	ledger_erase(&endpoint->record);
	cm_filter_put(endpoint->filter);
	port_put(endpoint->port);
	free(endpoint);
}

static void use_port(struct endpoint *endpoint, const struct route *route)
{
	if (!link_is_local(route->link))
		endpoint->port = port_get(route->ifindex);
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
	endpoint_tell(endpoint, notices[event], received);
}

/* Or the network could reach a listener that is bound to loopback. */
static bool has_come_to(const struct route *from, const struct in6_addr *address)
{
	if (from->link != LINK_SUBNET)
		return from->link == LINK_LOCAL || gid_equal(address, &from->dgid);

	struct in6_addr own = lab_address(from->device, lab_host);

	return gid_equal(address, &own) || (from->flags & ROUTE_LOOPED && gid_is_loopback(address));
}

/* Returns 0, or the reason to reject the request. */
static uint16_t check_request(const struct route *from, const struct cm_message *request,
			      const struct ip_endpoint *to)
{
	if (!has_come_to(from, &to->address))
		return CM_REJ_INVALID_SERVICE_ID;
	if (request->kind == CM_SIDR_REQ)
		return 0;
	if (request->transport != CM_TRANSPORT_RC &&
	    (request->transport != CM_TRANSPORT_EXTENDED ||
	     request->extended_transport != CM_EXTENDED_XRC))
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
	if (from->link == LINK_SUBNET)
		return from->device;

	int index = endpoint->binding.listening
			    ? port_info_find_gid(&endpoint->client->info, &from->dgid)
			    : -1;

	return index < 0 ? endpoint->device : port_info_device_of(&endpoint->client->info, index);
}

static struct endpoint *find_by_id(uint32_t id)
{
	table_for_each(connection, &cm.by_local_id, id, struct cm_connection, by_local_id)
		return container_of(connection, struct endpoint, connection);
	return NULL;
}

/* NULL if it is on another host. */
static struct endpoint *find_sender(const struct route *from, const struct cm_message *message)
{
	return link_is_local(from->link) ? find_by_id(message->local_id) : NULL;
}

static bool is_strict(const struct endpoint *endpoint)
{
	return endpoint && endpoint->client && endpoint->client->hello.strict;
}

static void record_arrival(const struct endpoint *receiver, const struct route *from,
			   const struct cm_message *message)
{
	const struct endpoint *sender = find_sender(from, message);

	if (receiver)
		cm_filter_record(receiver->filter, sender ? sender->filter : NULL, from, message);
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

	struct endpoint *sender = find_sender(from, request);

	(void)own;
	/* With --strict at either end, a listener that is late has missed the request. */
	if (!listener && !is_strict(sender) && early_keep(from, request, cm.now))
		return NULL;
	if (early_is_offering() && is_strict(listener))
		listener = NULL;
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
	endpoint->came_early = early_is_offering();
	if (sender)
		sender->came_early = endpoint->came_early;
	endpoint->device = device_reached(listener, from);
	endpoint->listener = handle_of(listener);
	cm_get_endpoints(request, &endpoint->source.space, &endpoint->destination,
			 &endpoint->source.endpoint);
	use_port(endpoint, from);
	endpoint->from = *from;
	endpoint_tell(endpoint, CM_NOTICE_REQUEST, request);
	return &endpoint->connection;
}

static void on_send(struct cm *own, const struct route *route, const struct cm_message *message)
{
	struct endpoint *sender = find_by_id(message->local_id);
	struct route way = *route;

	(void)own;
	if (sender && sender->muted)
		return;
	if (way.link != LINK_SUBNET)
		way.device = sender ? sender->device : 0;
	if (sender && sender->priority >= 0) {
		way.sl = (uint8_t)sender->priority;
		way.flags |= ROUTE_SL_IS_PRIORITY;
	}
	endpoint_send(sender, &way, message);
}

bool endpoints_receive(const struct route *from, const struct cm_message *message)
{
	bool is_request = message->kind == CM_REQ || message->kind == CM_SIDR_REQ;
	const struct endpoint *receiver =
		is_request ? find_listener(from, message, &(struct ip_endpoint){ 0 })
			   : find_by_id(message->remote_id);
	uint32_t device = receiver		      ? device_reached(receiver, from)
			  : from->link == LINK_SUBNET ? from->device
						      : 0;

	/* The hang-ups of an unplugged device's connections still pass, as when Linux removes one.
	 */
	if (is_request && device_is_unplugged(device))
		return drop(device_counters(device), COUNT_FOREIGN,
			    "QP1: dropped a request from %s: the device is unplugged",
			    gid_text(&from->sgid));
	if (device_is_down(device))
		return drop(device_counters(device), COUNT_FOREIGN,
			    "QP1: dropped a message from %s: the port is down",
			    gid_text(&from->sgid));
	count_datagram(device, COUNT_RCV_PACKETS, COUNT_RCV_BYTES);
	record_arrival(receiver, from, message);
	cm.now = sys_now();
	bool taken = cm_receive(&cm, from, message);

	notices_commit();
	return taken || drop(device_counters(device), COUNT_FOREIGN,
			     "QP1: dropped a message from %s: it is for no connection",
			     gid_text(&from->sgid));
}

void endpoints_init(void)
{
	static const struct cm_ops ops = { on_send, on_request, on_event, release };

	cm_init(&cm, &ops, sys_random());
}

static int bind_new(struct client *client, struct message_cm *command)
{
	struct endpoint *endpoint = create(client);
	int err =
		endpoint ? binding_take(&endpoint->binding, command, is_strict(endpoint)) : ENOMEM;

	if (!err) {
		command->handle = handle_of(endpoint);
		command->address = endpoint->source = endpoint->binding.address;
		endpoint->device = command->device % MAX_DEVICES;
		endpoint->serial = command->serial;
		endpoint_changed(endpoint);
	} else if (endpoint) {
		abandon(endpoint);
	}
	return err;
}

static int start_listening(struct endpoint *endpoint, struct message_cm *command)
{
	uint32_t backlog = command->backlog;

	if (endpoint->connection.state != CM_IDLE)
		return EINVAL;
	endpoint->backlog = backlog && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	return binding_listen(&endpoint->binding, command, is_strict(endpoint));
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
	use_port(endpoint, &request->path);
	return 0;
}

static void follow_neighbour(struct endpoint *endpoint, const struct route *route)
{
	endpoint->neighbour =
		(struct host_neighbour){ .address = route->dgid, .ifindex = route->ifindex };
	memcpy(endpoint->neighbour.mac, route->peer_mac, MAC_SIZE);
	neighbours_follow();
}

static int carry_out(struct endpoint *endpoint, struct message_cm *command)
{
	switch (command->what) {
	case CM_COMMAND_LISTEN:
		return start_listening(endpoint, command);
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
	case CM_COMMAND_ROUTE:
		follow_neighbour(endpoint, &command->from);
		return 0;
	case CM_COMMAND_READ:
		mark_read(endpoint);
		return 0;
	default:
		count(device_counters(0), COUNT_BAD_COMMAND);
		return EINVAL;
	}
}

/* Answers a command that the last agent carried out, but did not live to reply to. */
static bool answer_again(struct client *client, struct message_cm *command, int *status)
{
	bool may_repeat = client->may_repeat && command->serial;

	client->may_repeat = false;
	if (!may_repeat)
		return false;
	list_for_each(endpoint, &client->endpoints, struct endpoint, client_node) {
		if (endpoint->serial == command->serial) {
			command->handle = handle_of(endpoint);
			command->address = endpoint->binding.address;
			*status = endpoint->status;
			return true;
		}
	}
	return false;
}

int endpoint_command(struct client *client, struct message_cm *command)
{
	struct endpoint *endpoint = find(client, command->handle);
	int err = 0;

	if (answer_again(client, command, &err))
		return err;
	cm.now = sys_now();
	if (command->what == CM_COMMAND_BIND) {
		err = bind_new(client, command);
	} else if (!endpoint) {
		count(device_counters(0), COUNT_BAD_COMMAND);
		err = EINVAL;
	} else if (command->what == CM_COMMAND_DESTROY) {
		abandon(endpoint);
	} else {
		endpoint->device = command->device % MAX_DEVICES;
		endpoint->serial = command->serial;
		endpoint->status = err = carry_out(endpoint, command);
		endpoint_changed(endpoint);
	}
	notices_commit();
	return err;
}

static bool restore(record_id id, const void *data)
{
	struct endpoint *endpoint = malloc(sizeof(*endpoint));

	if (!endpoint)
		return false;
	*endpoint = *(const struct endpoint *)data;

	struct client *client = client_find(endpoint->client_number);

	endpoint->record = id;
	endpoint->client = NULL;
	endpoint->filter = NULL;
	endpoint->unread = 0;
	list_init(&endpoint->changed_node);
	if (endpoint->port)
		endpoint->port = port_get(endpoint->connection.route.ifindex);
	if (client) {
		give(endpoint, client, handle_of(endpoint));
		binding_restore(&endpoint->binding);
	}
	if (endpoint->neighbour.ifindex)
		neighbours_follow();
	cm_restore(&cm, &endpoint->connection);
	if (!client)
		cm_abandon(&cm, &endpoint->connection);
	return true;
}

void endpoints_restore(void)
{
	cm.now = sys_now();
	ledger_restore(RECORD_ENDPOINT, restore);
	list_for_each(client, &clients, struct client, node) {
		list_for_each(endpoint, &client->endpoints, struct endpoint, client_node) {
			struct endpoint *listener = find(client, endpoint->listener);

			if (listener)
				listener->unread++;
		}
	}
	notices_commit();
}

void endpoints_filter(struct client *client)
{
	list_for_each(endpoint, &client->endpoints, struct endpoint, client_node)
		endpoint->filter = cm_filter_use(client->filter);
}

void endpoints_abandon(struct client *client)
{
	cm.now = sys_now();
	list_for_each_safe(endpoint, &client->endpoints, struct endpoint, client_node)
		abandon(endpoint);
	notices_commit();
}

void endpoints_mute(void)
{
	table_for_all(endpoint, &cm.by_local_id, struct endpoint, connection.by_local_id)
	{
		endpoint->muted = true;
		endpoint_changed(endpoint);
	}
	notices_commit();
}

nanos endpoints_run(void)
{
	nanos next_early, next_delayed;

	do {
		qp1_loop_back();
		cm.now = sys_now();
		timers_run(&cm.timers, cm.now);
		next_early = early_offer(&cm, has_listener);
		notices_commit();
		next_delayed = cm_filter_run();
	} while (qp1_loop_back() || !list_empty(&cm.timers.fresh));
	return MIN(cm.timers.next, MIN(next_early, next_delayed));
}
