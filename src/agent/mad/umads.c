/* Keeps the open umadN files, and matches each datagram that arrives with one of their agents. */
#include "agent/mad/umads.h"

#include <stdlib.h>

#include "agent/core/lanes.h"
#include "agent/core/vault.h"
#include "agent/mad/rmpp.h"
#include "agent/mad/umad_messages.h"
#include "base/log.h"
#include "base/timer.h"
#include "wire/bytes.h"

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
	bool is_issm;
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
	bool is_issm;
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
	uint8_t *whole; /* of a message that RMPP carries; a successor of this agent lacks it */
	record_id record;
};

/* Between two segments of a response, however short the timeout of its request is. */
#define SEGMENT_PATIENCE (3 * SECOND)

static struct list umads = LIST_INIT(umads);
static struct timers timers = { LIST_INIT(timers.fresh), LIST_INIT(timers.running), NEVER };

static void end_request(struct request *request)
{
	request->umad->request_count--;
	list_remove(&request->node);
	timer_stop(&request->timer);
	ledger_erase(&request->record);
	free(request->whole);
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

static void hand_over(const struct umad *umad, struct ib_user_mad_hdr *header,
		      const uint8_t *message, size_t size)
{
	if (!umad_message_write(umad->socket.fd, header, umad->with_pkey, message, size))
		(void)drop(device_counters(umad->device), COUNT_OUT_OF_BUFFER,
			   "dropped a management datagram: its program does not read them");
}

/* Returns false while the datagram is a segment of a message that is not yet whole. */
static bool deliver(const struct umad *umad, uint32_t agent, const struct datagram *datagram)
{
	struct ib_user_mad_hdr header = umad_message_header(&umad->info, umad->device, datagram);
	size_t size = MAD_SIZE;

	header.id = agent;
	if (!umad->agents[agent].interest.rmpp || !mad_is_rmpp(datagram->bytes)) {
		hand_over(umad, &header, datagram->bytes, size);
		return true;
	}

	uint8_t *whole = rmpp_take_segment(datagram, &size);

	if (!whole)
		return false;
	hand_over(umad, &header, whole, size);
	free(whole);
	return true;
}

static bool serves(const struct mad_interest *interest, const uint8_t *mad)
{
	uint8_t method = mad[MAD_METHOD];

	return interest->class == mad[MAD_CLASS] && interest->version == mad[MAD_CLASS_VERSION] &&
	       interest->methods[method / 64] >> method % 64 & 1 &&
	       (!class_has_oui(interest->class) || interest->oui == get24(mad + MAD_OUI));
}

static bool offer_request(const struct umad *umad, const struct datagram *datagram)
{
	for (uint32_t i = 0; i < MAX_MAD_AGENTS; i++) {
		if (umad->agents[i].tag && serves(&umad->agents[i].interest, datagram->bytes)) {
			deliver(umad, i, datagram);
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

static bool is_from_asked(const struct route *asked, const struct route *from)
{
	if (asked->link == LINK_SUBNET)
		return asked->dlid == from->slid || asked->dlid == PERMISSIVE_LID ||
		       from->slid == PERMISSIVE_LID;
	return link_is_local(asked->link) == link_is_local(from->link) &&
	       (link_is_local(from->link) || gid_equal(&asked->dgid, &from->sgid));
}

/* A program that does RMPP itself gets all that follows the first segment too. */
static bool offer_segment(const struct umad *umad, const struct datagram *datagram)
{
	for (uint32_t i = 0; mad_is_rmpp(datagram->bytes) && i < MAX_MAD_AGENTS; i++)
		if (umad->agents[i].tag &&
		    umad->agents[i].tag == get32(datagram->bytes + MAD_TRANSACTION) &&
		    !umad->agents[i].interest.rmpp)
			return deliver(umad, i, datagram);
	return false;
}

static bool offer_response(struct umad *umad, const struct datagram *datagram)
{
	struct request *request = find_request(umad, datagram->bytes);

	if (!request)
		return offer_segment(umad, datagram);
	if (!is_from_asked(&request->send.route, &datagram->route))
		return false;
	if (deliver(umad, request->send.agent, datagram))
		end_request(request);
	else
		timer_start(&timers, &request->timer,
			    MAX(request->send.timeout_ms * MILLISECOND, SEGMENT_PATIENCE));
	return true;
}

/*
 * Each device sees only its own traffic. In a subnet the functions share the physical one's QP0 and
 * QP1, so a response finds its way back by its transaction id, and a request by its GRH.
 */
static bool is_at(const struct umad *umad, const struct datagram *datagram)
{
	if (datagram->route.link != LINK_SUBNET)
		return umad->device == datagram->device;
	if (mad_is_response(datagram->bytes))
		return subnet_rail(umad->device) == subnet_rail(datagram->device);
	return umad->device == (class_is_subnet(datagram->bytes[MAD_CLASS])
					? subnet_rail(datagram->device)
					: datagram->device);
}

bool umads_offer(const struct datagram *datagram)
{
	list_for_each(umad, &umads, struct umad, node)
		if (is_at(umad, datagram) && client_may_use(umad->client, &datagram->route) &&
		    (mad_is_response(datagram->bytes) ? offer_response(umad, datagram)
						      : offer_request(umad, datagram)))
			return true;
	return false;
}

static bool is_virtual(const struct umad *umad)
{
	return in_subnet() && subnet_function(umad->device);
}

/* A virtual function may look at the subnet and join groups, and may change nothing else there. */
static bool manages_subnet(const uint8_t *mad)
{
	if (management_serves(mad[MAD_CLASS]))
		return mad[MAD_METHOD] != METHOD_GET;
	return mad[MAD_CLASS] == CLASS_ADMINISTRATION &&
	       (mad_is_response(mad) ? !mad_is_rmpp(mad)
				     : get16(mad + MAD_ATTRIBUTE) == GUID_RECORD &&
					       (mad[MAD_METHOD] == METHOD_SET ||
						mad[MAD_METHOD] == METHOD_DELETE));
}

static bool may_leave(const struct umad *umad, const struct message_mad *send)
{
	bool subnet = class_is_subnet(send->bytes[MAD_CLASS]);
	/* In a subnet, a program's own QP may have asked the question that this answers. */
	bool is_for_program =
		!subnet && send->route.link == LINK_SUBNET && send->qpn > QPN_MANAGEMENT;

	if (is_virtual(umad) && manages_subnet(send->bytes))
		return drop(
			device_counters(umad->device), COUNT_XMIT_DISCARDS,
			"dropped a management datagram of class %#x and method %#x: a virtual function cannot manage the subnet",
			send->bytes[MAD_CLASS], send->bytes[MAD_METHOD]);
	if (!is_for_program &&
	    (send->qpn != (subnet ? QPN_SUBNET : QPN_MANAGEMENT) ||
	     (!subnet && send->qkey != QKEY_MANAGEMENT && !(send->qkey & QKEY_FROM_QP))))
		return drop(
			device_counters(umad->device), COUNT_BAD_QKEY,
			"dropped a management datagram for QP %#x with Q_Key %#x: its class belongs to QP%d",
			send->qpn, send->qkey, !subnet);
	return true;
}

static bool needs_rmpp(const struct umad *umad, const struct message_mad *send)
{
	return umad->agents[send->agent].interest.rmpp && mad_is_rmpp(send->bytes);
}

/* `whole` is the message, if it needs RMPP. */
static void transmit(const struct umad *umad, const struct message_mad *send, const uint8_t *whole)
{
	struct datagram datagram = { .route = send->route,
				     .peer_qp = send->qpn,
				     .qkey = send->qkey };

	memcpy(datagram.bytes, send->bytes, MAD_SIZE);
	if (!may_leave(umad, send))
		return;
	if (!needs_rmpp(umad, send))
		post_send(&datagram);
	else if (whole)
		rmpp_send(&datagram, whole, send->size);
}

static void on_timeout(struct timer *timer)
{
	struct request *request = container_of(timer, struct request, timer);
	struct message_mad *send = &request->send;

	if (send->retries--) {
		timer_start(&timers, timer, send->timeout_ms * MILLISECOND);
		transmit(request->umad, send, request->whole);
		return;
	}
	hand_over(request->umad,
		  &(struct ib_user_mad_hdr){ send->agent, ETIMEDOUT, send->timeout_ms,
					     .qpn = htobe32(send->qpn), .qkey = htobe32(send->qkey),
					     .lid = htobe16(send->route.dlid) },
		  send->bytes, MAD_HEADER_SIZE);
	end_request(request);
}

static int await_response(struct umad *umad, const struct message_mad *send, uint8_t *whole,
			  record_id record)
{
	bool is_duplicate = find_request(umad, send->bytes);
	bool may_add = !is_duplicate && record && umad->request_count < MAX_MAD_REQUESTS;
	struct request *request = may_add ? malloc(sizeof(*request)) : NULL;

	if (!request) {
		ledger_erase(&record);
		return is_duplicate ? EINVAL : ENOMEM;
	}
	*request =
		(struct request){ .umad = umad, .send = *send, .whole = whole, .record = record };
	LEDGER_WRITE(record, RECORD_MAD_REQUEST, &request->send);
	list_append(&umad->requests, &request->node);
	umad->request_count++;
	timer_init(&request->timer, on_timeout);
	timer_start(&timers, &request->timer, send->timeout_ms * MILLISECOND);
	return 0;
}

static int send_datagram(struct umad *umad, struct message_mad *send, const struct fd_list *fds)
{
	const struct registration *agent = &umad->agents[send->agent];
	bool is_request = !mad_is_response(send->bytes), is_long = needs_rmpp(umad, send);

	send->route.device = umad->device;
	if (!client_may_use(umad->client, &send->route) ||
	    class_is_subnet(send->bytes[MAD_CLASS]) != (agent->interest.qpn == QPN_SUBNET) ||
	    (is_long ? send->size < rmpp_header_size(send->bytes[MAD_CLASS])
		     : send->size > MAD_SIZE))
		return EINVAL;
	if (is_request)
		put32(send->bytes + MAD_TRANSACTION, agent->tag);

	uint8_t *whole = is_long ? umad_message_read(send, fds) : NULL;

	if (is_long && !whole)
		return errno;

	bool awaits = is_request && send->timeout_ms;
	int err = awaits ? await_response(umad, send, whole, ledger_reserve()) : 0;

	if (!err)
		transmit(umad, send, whole);
	if (err || !awaits)
		free(whole);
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

	if (interest->qpn > QPN_MANAGEMENT || interest->rmpp > 1 ||
	    (interest->qpn == QPN_SUBNET && !umad->client->hello.infiniband))
		return false;
	if (interest->class && class_is_subnet(interest->class) != (interest->qpn == QPN_SUBNET))
		return false;
	if (umad->is_issm || (is_server && interest->class == CLASS_CM) ||
	    (interest->rmpp && interest->class && !rmpp_header_size(interest->class)))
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
			       .device = record->device,
			       .is_issm = record->is_issm };
	client->umad_count++;
	list_init(&umad->requests);
	list_append(&umads, &umad->node);
	return umad;
}

bool umads_have_manager(uint32_t device)
{
	list_for_each(umad, &umads, struct umad, node)
		if (umad->is_issm && umad->device == device)
			return true;
	return false;
}

static int open_umad(struct client *client, const struct message_mad *command, struct fd_list *fds)
{
	struct umad_record record = { command->file, client->number, command->route.device,
				      command->what == MAD_OPEN_ISSM, command->info };

	if (fds->count != 1 || command->route.device >= client->hello.devices)
		return EINVAL;
	if (device_is_unplugged(command->route.device))
		return ENODEV;
	if (find_umad(command->file))
		return 0;
	if (record.is_issm && (!in_subnet() || subnet_function(record.device)))
		return EPERM;
	if (record.is_issm && umads_have_manager(record.device))
		return EAGAIN;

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

	if (command->what == MAD_OPEN || command->what == MAD_OPEN_ISSM)
		return open_umad(client, command, fds);
	if (!umad)
		return ENODEV;
	if (command->what == MAD_REGISTER)
		return add_agent(umad, command);
	if (command->agent >= MAX_MAD_AGENTS || !umad->agents[command->agent].tag)
		return EINVAL;
	if (command->what == MAD_SEND)
		return send_datagram(umad, command, fds);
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
		await_response(umad, send, NULL, id);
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
