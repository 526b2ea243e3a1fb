/* Sends the subnet administrator one record at a time, and repeats it until there is an answer. */
#include "agent/mad/administrator.h"

#include <stdlib.h>

#include "abi/subnet.h"
#include "base/log.h"
#include "base/sys.h"
#include "wire/bytes.h"
#include "wire/port_attributes.h"

/* No umadN file gets this upper half of a transaction id. */
#define OWN_TAG 0
#define RESEND_PERIOD (250 * MILLISECOND)
#define LEAVE_PATIENCE (3 * SECOND)
#define MAX_QUESTIONS 65536

struct question {
	struct list node;      /* in `questions`, the oldest first */
	struct client *client; /* NULL if no process awaits the answer */
	struct message_sa asked;
	uint32_t transaction;
	nanos next_send, deadline;
	bool joined; /* a join stays on the list for as long as it holds */
};

static struct list questions = LIST_INIT(questions);
static uint32_t question_count;
static bool unregistered[MAX_DEVICES], registering[MAX_DEVICES];

static struct question *ask(struct client *client, const struct message_sa *what, nanos patience)
{
	static uint32_t last_transaction;
	struct question *question =
		question_count < MAX_QUESTIONS ? malloc(sizeof(*question)) : NULL;

	if (!question)
		return NULL;
	/* A successor of this agent must not take our answers for its own. */
	last_transaction = last_transaction ? last_transaction + 1 : (uint32_t)sys_random();
	*question = (struct question){ .client = client,
				       .asked = *what,
				       .transaction = last_transaction,
				       .deadline = sys_now() + patience };
	list_append(&questions, &question->node);
	question_count++;
	return question;
}

static void forget(struct question *question)
{
	if (question->asked.what == SA_REGISTER_GUID)
		registering[question->asked.device] = false;
	list_remove(&question->node);
	question_count--;
	free(question);
}

static bool is_same_group(const struct question *one, const struct question *other)
{
	return other->asked.what != SA_FIND_PATH && other->asked.what != SA_REGISTER_GUID &&
	       one->asked.what != SA_FIND_PATH && one->asked.device == other->asked.device &&
	       !memcmp(one->asked.record, other->asked.record, sizeof(struct in6_addr));
}

/* A port is a member as long as any of its processes is. */
static void leave(struct question *join)
{
	struct message_sa what = join->asked;
	bool is_last = true;

	list_for_each(other, &questions, struct question, node)
		if (other != join && other->asked.what == SA_JOIN && is_same_group(join, other) &&
		    other->asked.record[MEMBER_AT_STATE] == what.record[MEMBER_AT_STATE])
			is_last = false;
	forget(join);
	what.what = SA_LEAVE;
	what.mask = MEMBER_IDENTITY;
	if (is_last)
		ask(NULL, &what, LEAVE_PATIENCE);
}

static void tell(const struct question *question, int err, const uint8_t *record)
{
	struct message notice = { .type = MESSAGE_SA, .sa = question->asked };

	notice.sa.error = err;
	if (record)
		memcpy(notice.sa.record, record, sizeof(notice.sa.record));
	if (question->client)
		outbox_send(&question->client->outbox, &notice);
}

static bool has_manager(uint32_t device)
{
	const struct fabric_port *port = subnet_port(device);

	return load_relaxed(&port->state) == IBV_PORT_ACTIVE &&
	       load_relaxed(&port->settings.manager_lid);
}

static struct question *find_asked(const struct client *client, uint32_t serial)
{
	list_for_each(question, &questions, struct question, node)
		if (question->client == client && question->asked.serial == serial)
			return question;
	return NULL;
}

int administrator_command(struct client *client, const struct message_sa *command)
{
	if (!in_subnet() || command->device >= MIN(client->hello.devices, MAX_DEVICES) ||
	    command->what > SA_LEAVE)
		return EINVAL;

	struct question *known = find_asked(client, command->serial);

	if (command->what == SA_LEAVE && known && known->asked.what == SA_JOIN)
		leave(known);
	if (command->what == SA_LEAVE || known)
		return 0;
	if (!has_manager(command->device))
		return EAGAIN;
	return ask(client, command, command->timeout_ms * MILLISECOND) ? 0 : ENOMEM;
}

static void send_question(const struct question *question)
{
	static const struct {
		uint8_t method, attribute;
	} forms[] = {
		[SA_FIND_PATH] = { METHOD_GET, PATH_RECORD },
		[SA_JOIN] = { METHOD_SET, MEMBER_RECORD },
		[SA_LEAVE] = { METHOD_DELETE, MEMBER_RECORD },
		[SA_REGISTER_GUID] = { METHOD_SET, GUID_RECORD },
	};
	const struct message_sa *asked = &question->asked;
	/* The physical function speaks for the virtual ones. */
	uint32_t rail = subnet_rail(asked->device);
	struct datagram datagram = { .route = subnet_route_to_manager(rail),
				     .peer_qp = QPN_MANAGEMENT,
				     .qkey = QKEY_MANAGEMENT,
				     .bytes = { 1, CLASS_ADMINISTRATION, ADMINISTRATION_VERSION,
						forms[asked->what].method } };

	put64(datagram.bytes + MAD_TRANSACTION, (uint64_t)OWN_TAG << 32 | question->transaction);
	put16(datagram.bytes + MAD_ATTRIBUTE, forms[asked->what].attribute);
	put64(datagram.bytes + SA_AT_MASK, asked->mask);
	memcpy(datagram.bytes + SA_AT_RECORD, asked->record, sizeof(asked->record));
	if (has_manager(rail))
		post_send(&datagram);
}

static void conclude(struct question *question, int err, const uint8_t *record)
{
	tell(question, err, record);
	if (question->asked.what == SA_JOIN && !err) {
		question->joined = true;
		/* The administrator may have chosen the group's GID. */
		memcpy(question->asked.record, record, sizeof(struct in6_addr));
	} else if (question->asked.what == SA_JOIN && err == ETIMEDOUT) {
		leave(question);
	} else {
		forget(question);
	}
}

bool administrator_take(const struct datagram *datagram)
{
	const uint8_t *bytes = datagram->bytes;
	uint16_t status = get16(bytes + MAD_STATUS);

	if (bytes[MAD_CLASS] != CLASS_ADMINISTRATION || !mad_is_response(bytes) ||
	    get32(bytes + MAD_TRANSACTION) != OWN_TAG)
		return false;
	list_for_each(question, &questions, struct question, node) {
		if (question->transaction != (uint32_t)get64(bytes + MAD_TRANSACTION) ||
		    question->joined || status & STATUS_BUSY)
			continue;
		if (question->asked.what == SA_REGISTER_GUID && status)
			break;
		if (question->asked.what == SA_REGISTER_GUID)
			unregistered[question->asked.device] = false;
		conclude(question, status ? EINVAL : 0, bytes + SA_AT_RECORD);
		break;
	}
	return true;
}

void administrator_abandon(const struct client *client)
{
	list_for_each_safe(question, &questions, struct question, node) {
		if (question->client == client && question->asked.what == SA_JOIN)
			leave(question);
		else if (question->client == client)
			forget(question);
	}
}

void administrator_reset(uint32_t device)
{
	unregistered[device] = subnet_function(device);
	list_for_each_safe(question, &questions, struct question, node) {
		if (question->asked.device == device && question->joined) {
			tell(question, ENETRESET, NULL);
			leave(question);
		} else if (question->asked.device == device &&
			   question->asked.what == SA_REGISTER_GUID) {
			forget(question);
		}
	}
}

static void register_guid(uint32_t device)
{
	uint32_t function = subnet_function(device);
	struct message_sa what = { .what = SA_REGISTER_GUID,
				   .device = device,
				   .mask = GUID_RECORD_PLACE | GUID_RECORD_FIRST << function };

	put16(what.record, load_relaxed(&subnet_port(device)->settings.lid));
	put64(what.record + sizeof(uint64_t) * (1 + function), subnet_guid(lab_host, device));
	registering[device] = ask(NULL, &what, LEAVE_PATIENCE);
}

/* The administrator may serve two questions in any order, so those about one group take turns. */
static bool must_wait(const struct question *question)
{
	if (question->asked.what == SA_FIND_PATH)
		return false;
	list_for_each(other, &questions, struct question, node) {
		if (other == question)
			break;
		if (!other->joined && is_same_group(question, other) &&
		    other->asked.what != question->asked.what)
			return true;
	}
	return false;
}

nanos administrator_run(void)
{
	nanos now = sys_now(), due = NEVER;

	list_for_each_safe(question, &questions, struct question, node)
		if (!question->joined && question->next_send && now >= question->deadline)
			conclude(question, ETIMEDOUT, NULL);
	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		if (unregistered[device] && !registering[device] && has_manager(device))
			register_guid(device);
	list_for_each(question, &questions, struct question, node) {
		if (question->joined || must_wait(question))
			continue;
		if (now >= question->next_send) {
			question->next_send = now + RESEND_PERIOD;
			send_question(question);
		}
		due = MIN(due, MIN(question->next_send, question->deadline));
	}
	return due;
}
