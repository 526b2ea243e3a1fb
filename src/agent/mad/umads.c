/* Routes management datagrams between open umadN files, the network and the port itself. */
#include "agent/mad/umads.h"

#include <stdlib.h>

#include "agent/core/lanes.h"
#include "agent/core/qp1.h"
#include "agent/core/vault.h"
#include "base/log.h"
#include "base/timer.h"
#include "wire/bytes.h"
#include "wire/management.h"

#include <rdma/ib_user_mad.h>

/* What libibumad calls an agent: a program's interest in one class of datagrams. */
struct registration {
	struct mad_interest interest;
	uint32_t tag; /* the upper half of its requests' transaction ids; 0 if the entry is free */
};

struct umad {
	struct list node;
	struct input socket;
	struct client *client;
	uint64_t name;
	struct port_info info;
	uint8_t device;
	bool with_pkey;
	struct registration agents[MAX_MAD_AGENTS];
	struct list requests;
	uint32_t request_count;
	record_id record, agents_record;
};

/* What the ledger has of a umad, beside each request's struct message_mad. The vault has its
 * socket. */
struct umad_record {
	uint64_t name;
	uint32_t client;
	uint8_t device;
	struct port_info info;
};

struct agents_record {
	uint64_t name;
	bool with_pkey;
	struct registration agents[MAX_MAD_AGENTS];
};

struct request {
	struct list node;
	struct umad *umad;
	struct timer timer;
	struct message_mad send;
	record_id record;
};

static struct list umads = LIST_INIT(umads);
static struct timers timers = { LIST_INIT(timers.fresh), LIST_INIT(timers.running), NEVER };

static void end_request(struct request *request)
{
	request->umad->request_count--;
	list_remove(&request->node);
	timer_stop(&request->timer);
	ledger_erase(&request->record);
	free(request);
}

static void close_umad(struct umad *umad)
{
	list_for_each_safe(request, &umad->requests, struct request, node)
		end_request(request);
	vault_remove(umad->record);
	vault_store();
	ledger_erase(&umad->agents_record);
	ledger_erase(&umad->record);
	loop_close(&umad->socket);
	list_remove(&umad->node);
	umad->client->umad_count--;
	free(umad);
}

/* A program never writes to the socket itself, so input is its end. */
static void on_hang_up(struct input *input)
{
	close_umad(container_of(input, struct umad, socket));
}

static void hand_over(const struct umad *umad, struct ib_user_mad_hdr *header, const uint8_t *mad,
		      size_t size)
{
	struct iovec parts[] = { { header, umad->with_pkey ? sizeof(*header)
							   : sizeof(struct ib_user_mad_hdr_old) },
				 { (void *)mad, size } };

	header->length = (uint32_t)(parts[0].iov_len + size);
	if (sys_sendmsg(umad->socket.fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
			MSG_DONTWAIT) < 0)
		(void)drop(device_counters(umad->device), COUNT_OUT_OF_BUFFER,
			   "dropped a management datagram: its program does not read them");
}

static void deliver(const struct umad *umad, uint32_t agent, const struct route *from,
		    const uint8_t *mad)
{
	struct ib_user_mad_hdr header = { .id = agent,
					  .qpn = htobe32(!class_is_subnet(mad[MAD_CLASS])),
					  .sl = from->sl,
					  .grh_present = !(from->flags & ROUTE_NO_GRH) };

	if (from->flags & ROUTE_INFINIBAND)
		header.lid =
			htobe16(mad[MAD_CLASS] == CLASS_SUBNET_DIRECTED ? PERMISSIVE_LID
									: device_lid(from->device));
	if (header.grh_present) {
		header.gid_index = (uint8_t)MAX(
			port_info_own_index(&umad->info,
					    port_info_find_gid_of(&umad->info, &from->dgid,
								  route_gid_type(from))),
			0);
		header.hop_limit = UINT8_MAX;
		header.traffic_class = from->traffic_class;
		header.flow_label = htobe32(from->flow_label);
		memcpy(header.gid, &from->sgid, sizeof(header.gid));
	}
	hand_over(umad, &header, mad, MAD_SIZE);
}

static bool serves(const struct mad_interest *interest, const uint8_t *mad)
{
	uint8_t method = mad[MAD_METHOD];

	return interest->class == mad[MAD_CLASS] && interest->version == mad[MAD_CLASS_VERSION] &&
	       interest->methods[method / 64] >> method % 64 & 1 &&
	       (!class_has_oui(interest->class) || interest->oui == get24(mad + MAD_OUI));
}

static bool offer_request(const struct umad *umad, const struct route *from, const uint8_t *mad)
{
	for (uint32_t i = 0; i < MAX_MAD_AGENTS; i++) {
		if (umad->agents[i].tag && serves(&umad->agents[i].interest, mad)) {
			deliver(umad, i, from, mad);
			return true;
		}
	}
	return false;
}

static struct request *find_request(struct umad *umad, const uint8_t *mad)
{
	list_for_each(request, &umad->requests, struct request, node)
		if (get64(request->send.bytes + MAD_TRANSACTION) == get64(mad + MAD_TRANSACTION) &&
		    request->send.bytes[MAD_CLASS] == mad[MAD_CLASS])
			return request;
	return NULL;
}

static bool offer_response(struct umad *umad, const struct route *from, const uint8_t *mad)
{
	struct request *request = find_request(umad, mad);

	if (!request || link_is_local(request->send.route.link) != link_is_local(from->link) ||
	    (!link_is_local(from->link) && !gid_equal(&request->send.route.dgid, &from->sgid)))
		return false;
	deliver(umad, request->send.agent, from, mad);
	end_request(request);
	return true;
}

/* Each device sees only its own traffic, and a program only that of the interfaces that it opened.
 */
static bool offer(uint32_t device, const struct route *from, const uint8_t *mad)
{
	count_datagram(device, COUNT_RCV_PACKETS, COUNT_RCV_BYTES);
	if (management_comes_first(mad))
		return false;
	list_for_each(umad, &umads, struct umad, node)
		if (umad->device == device && client_may_use(umad->client, from) &&
		    (mad_is_response(mad) ? offer_response(umad, from, mad)
					  : offer_request(umad, from, mad)))
			return true;
	return false;
}

/* What no program serves, the port answers. Returns false if it needs no answer. */
static bool answer(uint32_t device, uint64_t guid, const struct route *from, uint8_t *mad)
{
	struct port_facts facts = { guid, device_lid(device), !device_is_down(device),
				    link_is_local(from->link) };

	lanes_sum_counters(device, &facts.counters);

	struct counters before = facts.counters;

	if (!management_answer(mad, &facts))
		return drop(
			device_counters(device), COUNT_FOREIGN,
			"dropped a management datagram of class %#x and method %#x: nobody awaits it",
			mad[MAD_CLASS], mad[MAD_METHOD]);
	for (int i = 0; i < COUNTERS; i++)
		count_by(device_counters(device), i, facts.counters.value[i] - before.value[i]);
	return true;
}

bool umads_receive(const struct route *from, const uint8_t mad[MAD_SIZE])
{
	struct route back = route_reverse(from);
	uint8_t response[MAD_SIZE];

	if (class_is_subnet(mad[MAD_CLASS]))
		return drop(device_counters(0), COUNT_FOREIGN,
			    "QP1: dropped a subnet datagram: RoCE has no QP0");
	if (offer(0, from, mad))
		return true;
	back.hop_limit = 0;
	if (answer(0, 0, from, memcpy(response, mad, MAD_SIZE)))
		qp1_send_bytes(&back, response);
	return true;
}

/* The device that a datagram for this host reaches, or -1. There is no switch to go through. */
static int find_target(const struct umad *umad, const struct message_mad *send)
{
	const struct route *route = &send->route;

	if (send->bytes[MAD_CLASS] == CLASS_SUBNET_DIRECTED)
		return send->bytes[MAD_HOP_COUNT] ? -1 : umad->device;
	if (!(route->flags & ROUTE_INFINIBAND))
		return umad->device;

	int device = route->dlid - device_lid(0);

	return device >= 0 && device < umad->client->hello.devices &&
			       !device_is_unplugged((uint32_t)device)
		       ? device
		       : -1;
}

static void send_on_host(const struct umad *umad, const struct message_mad *send)
{
	int target = find_target(umad, send);
	struct route back = route_reverse(&send->route);
	uint8_t mad[MAD_SIZE];

	if (target < 0 || (target != umad->device &&
			   (device_is_down(umad->device) || device_is_down((uint32_t)target)))) {
		(void)drop(device_counters(umad->device), COUNT_XMIT_DISCARDS,
			   "dropped a management datagram for LID %u: no active port lies that way",
			   send->route.dlid);
		return;
	}
	count_datagram(umad->device, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);
	memcpy(mad, send->bytes, MAD_SIZE);
	if (offer((uint32_t)target, &send->route, mad) ||
	    !answer((uint32_t)target, device_guid(umad->info.guid, (uint32_t)target), &send->route,
		    mad))
		return;
	count_datagram((uint32_t)target, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);
	offer(umad->device, &back, mad);
}

/* `send` is a copy, since the response may come at once and end the request. */
static void transmit(const struct umad *umad, struct message_mad send)
{
	bool subnet = class_is_subnet(send.bytes[MAD_CLASS]);

	if (send.qpn != (subnet ? QPN_SUBNET : QPN_MANAGEMENT) ||
	    (!subnet && send.qkey != QKEY_MANAGEMENT && !(send.qkey & QKEY_FROM_QP)))
		(void)drop(
			device_counters(umad->device), COUNT_BAD_QKEY,
			"dropped a management datagram for QP %#x with Q_Key %#x: its class belongs to QP%d",
			send.qpn, send.qkey, !subnet);
	else if (link_is_local(send.route.link))
		send_on_host(umad, &send);
	else
		qp1_send_bytes(&send.route, send.bytes);
}

static void on_timeout(struct timer *timer)
{
	struct request *request = container_of(timer, struct request, timer);
	struct message_mad *send = &request->send;

	if (send->retries--) {
		timer_start(&timers, timer, send->timeout_ms * MILLISECOND);
		transmit(request->umad, *send);
		return;
	}
	hand_over(request->umad,
		  &(struct ib_user_mad_hdr){ send->agent, ETIMEDOUT, send->timeout_ms,
					     .qpn = htobe32(send->qpn), .qkey = htobe32(send->qkey),
					     .lid = htobe16(send->route.dlid) },
		  send->bytes, MAD_HEADER_SIZE);
	end_request(request);
}

static int await_response(struct umad *umad, const struct message_mad *send, record_id record)
{
	bool is_duplicate = find_request(umad, send->bytes);
	bool may_add = !is_duplicate && record && umad->request_count < MAX_MAD_REQUESTS;
	struct request *request = may_add ? malloc(sizeof(*request)) : NULL;

	if (!request) {
		ledger_erase(&record);
		return is_duplicate ? EINVAL : ENOMEM;
	}
	*request = (struct request){ .umad = umad, .send = *send, .record = record };
	LEDGER_WRITE(record, RECORD_MAD_REQUEST, &request->send);
	list_append(&umad->requests, &request->node);
	umad->request_count++;
	timer_init(&request->timer, on_timeout);
	timer_start(&timers, &request->timer, send->timeout_ms * MILLISECOND);
	return 0;
}

static int send_datagram(struct umad *umad, struct registration *agent, struct message_mad *send)
{
	bool is_request = !mad_is_response(send->bytes);

	send->route.device = umad->device;
	if (!client_may_use(umad->client, &send->route) ||
	    class_is_subnet(send->bytes[MAD_CLASS]) != (agent->interest.qpn == QPN_SUBNET))
		return EINVAL;
	if (is_request)
		put32(send->bytes + MAD_TRANSACTION, agent->tag);

	int err = is_request && send->timeout_ms ? await_response(umad, send, ledger_reserve()) : 0;

	if (!err)
		transmit(umad, *send);
	return err;
}

static bool overlap(const struct mad_interest *a, const struct mad_interest *b)
{
	return a->class == b->class && a->version == b->version &&
	       (!class_has_oui(a->class) || a->oui == b->oui) &&
	       (a->methods[0] & b->methods[0] || a->methods[1] & b->methods[1]);
}

static bool may_register(const struct umad *umad, const struct mad_interest *interest)
{
	bool is_server = interest->methods[0] || interest->methods[1];

	if (interest->qpn > QPN_MANAGEMENT ||
	    (interest->qpn == QPN_SUBNET && !umad->client->hello.infiniband))
		return false;
	if (interest->class && class_is_subnet(interest->class) != (interest->qpn == QPN_SUBNET))
		return false;
	if (is_server && interest->class == CLASS_CM)
		return false;
	list_for_each(other, &umads, struct umad, node)
		for (int i = 0; i < MAX_MAD_AGENTS; i++)
			if (other->device == umad->device &&
			    other->client->hello.infiniband == umad->client->hello.infiniband &&
			    other->agents[i].tag && overlap(&other->agents[i].interest, interest))
				return false;
	return true;
}

static void save_agents(const struct umad *umad)
{
	struct agents_record record = { umad->name, umad->with_pkey };

	memcpy(record.agents, umad->agents, sizeof(record.agents));
	LEDGER_WRITE(umad->agents_record, RECORD_MAD_AGENTS, &record);
}

static int add_agent(struct umad *umad, struct message_mad *command)
{
	if (!may_register(umad, &command->interest))
		return EINVAL;
	for (command->agent = 0; command->agent < MAX_MAD_AGENTS; command->agent++) {
		if (!umad->agents[command->agent].tag) {
			ledger->last_mad_tag = ledger->last_mad_tag % UINT32_MAX + 1;
			umad->agents[command->agent] =
				(struct registration){ command->interest, ledger->last_mad_tag };
			umad->with_pkey = command->with_pkey;
			save_agents(umad);
			return 0;
		}
	}
	return ENOMEM;
}

static int remove_agent(struct umad *umad, uint32_t agent)
{
	list_for_each_safe(request, &umad->requests, struct request, node)
		if (request->send.agent == agent)
			end_request(request);
	umad->agents[agent].tag = 0;
	save_agents(umad);
	return 0;
}

static struct umad *find_umad(uint64_t name)
{
	list_for_each(umad, &umads, struct umad, node)
		if (umad->name == name)
			return umad;
	return NULL;
}

static struct umad *new_umad(struct client *client, const struct umad_record *record)
{
	struct umad *umad = client->umad_count < MAX_UMADS ? malloc(sizeof(*umad)) : NULL;

	if (!umad)
		return NULL;
	*umad = (struct umad){ .socket.fd = -1,
			       .client = client,
			       .name = record->name,
			       .info = record->info,
			       .device = record->device };
	client->umad_count++;
	list_init(&umad->requests);
	list_append(&umads, &umad->node);
	return umad;
}

static int open_umad(struct client *client, const struct message_mad *command, struct fd_list *fds)
{
	struct umad_record record = { command->file, client->number, command->route.device,
				      command->info };

	if (fds->count != 1 || command->route.device >= client->hello.devices)
		return EINVAL;
	if (device_is_unplugged(command->route.device))
		return ENODEV;
	if (find_umad(command->file))
		return 0;

	struct umad *umad = new_umad(client, &record);

	if (!umad)
		return ENOMEM;
	umad->record = ledger_reserve();
	umad->agents_record = ledger_reserve();

	int err = umad->record && umad->agents_record ? 0 : ENOMEM;

	if (!err)
		err = loop_add(&umad->socket, fds->fds[--fds->count], on_hang_up);
	if (!err)
		err = vault_add(umad->record, umad->socket.fd);
	if (err)
		close_umad(umad);
	else
		LEDGER_WRITE(umad->record, RECORD_UMAD, &record);
	return err;
}

int umad_command(struct client *client, struct message_mad *command, struct fd_list *fds)
{
	struct umad *umad = find_umad(command->file);

	if (command->what == MAD_OPEN)
		return open_umad(client, command, fds);
	if (!umad)
		return ENODEV;
	if (command->what == MAD_REGISTER)
		return add_agent(umad, command);
	if (command->agent >= MAX_MAD_AGENTS || !umad->agents[command->agent].tag)
		return EINVAL;
	if (command->what == MAD_SEND)
		return send_datagram(umad, &umad->agents[command->agent], command);
	return remove_agent(umad, command->agent);
}

static bool restore_umad(record_id id, const void *data)
{
	const struct umad_record *record = data;
	struct client *client = client_find(record->client);
	struct umad *umad = client ? new_umad(client, record) : NULL;

	if (!umad)
		return false;
	umad->record = id;
	umad->agents_record = ledger_reserve();
	if (loop_add(&umad->socket, vault_claim(id), on_hang_up) || !umad->agents_record)
		close_umad(umad);
	return true;
}

static bool restore_agents(record_id id, const void *data)
{
	const struct agents_record *record = data;
	struct umad *umad = find_umad(record->name);

	if (!umad)
		return false;
	ledger_erase(&umad->agents_record);
	umad->agents_record = id;
	umad->with_pkey = record->with_pkey;
	memcpy(umad->agents, record->agents, sizeof(umad->agents));
	return true;
}

static bool restore_request(record_id id, const void *data)
{
	const struct message_mad *send = data;
	struct umad *umad = find_umad(send->file);

	if (umad)
		await_response(umad, send, id);
	return umad;
}

void umads_restore(void)
{
	ledger_restore(RECORD_UMAD, restore_umad);
	ledger_restore(RECORD_MAD_AGENTS, restore_agents);
	ledger_restore(RECORD_MAD_REQUEST, restore_request);
}

void umads_abandon(const struct client *client)
{
	list_for_each_safe(umad, &umads, struct umad, node)
		if (umad->client == client)
			close_umad(umad);
}

void umads_close_unplugged(void)
{
	list_for_each_safe(umad, &umads, struct umad, node)
		if (device_is_unplugged(umad->device))
			close_umad(umad);
}

nanos umads_run(void)
{
	timers_run(&timers, sys_now());
	return timers.next;
}
