/* Management datagrams: into a live connection manager, and to a port's own agents. */
#include "cm/cm.h"
#include "fuzz.h"
#include "wire/management.h"

#define CONNECTIONS 4

static struct cm cm;
static struct cm_connection connections[CONNECTIONS];
static int used, released;

static void on_send(struct cm *own, const struct route *route, const struct cm_message *message)
{
	struct cm_message again;
	uint8_t mad[MAD_SIZE];

	(void)own;
	(void)route;
	mad_build(mad, message);
	require(!mad_parse(&again, mad, MAD_SIZE) && again.kind == message->kind);
}

static struct cm_connection *on_request(struct cm *own, const struct route *from,
					const struct cm_message *message, uint16_t *reason)
{
	struct ip_endpoint source, destination;
	uint16_t space;

	(void)own;
	(void)from;
	*reason = cm_get_endpoints(message, &space, &source, &destination)
			  ? 0
			  : CM_REJ_INVALID_SERVICE_ID;
	return *reason || used == CONNECTIONS ? NULL : &connections[used++];
}

static void on_event(struct cm_connection *connection, enum cm_event event,
		     const struct cm_message *message)
{
	(void)event;
	(void)message;
	require(!connection->abandoned);
}

static void on_release(struct cm_connection *connection)
{
	require(connection->abandoned);
	released++;
}

static void take_datagram(const struct record *record, const struct cm_connection *connection)
{
	struct cm_message message;
	uint8_t mad[MAD_SIZE];

	mad_parse(&message, record->bytes, record->size);
	read_record(mad, sizeof(mad), record);
	if (mad_parse(&message, mad, sizeof(mad))) {
		management_answer(mad, &(struct port_facts){ .may_set = record->kind & 4 });
		return;
	}
	/* The ids are random, and so not to be guessed. */
	if (record->kind & 4)
		message.remote_id = (uint32_t)connection->by_local_id.key;
	cm_receive(&cm, &(struct route){ 0 }, &message);
}

static void pass_time(nanos duration)
{
	timers_run(&cm.timers, cm.now);
	cm.now += duration;
	timers_run(&cm.timers, cm.now);
}

static void act(const struct record *record, struct cm_connection *connection)
{
	int action = record->kind >> 4;

	if (action < 8)
		take_datagram(record, connection);
	else if (action > 12 || connection->abandoned)
		pass_time((nanos)record->size * SECOND);
	else if (action == 8)
		cm_accept(connection, &(struct cm_message){ 0 });
	else if (action == 9)
		cm_reject(connection, &(struct cm_message){ .reason = CM_REJ_CONSUMER });
	else if (action == 10)
		cm_establish(connection);
	else if (action == 11)
		cm_disconnect(connection);
	else
		cm_abandon(&cm, connection);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct cm_ops ops = { on_send, on_request, on_event, on_release };

	/* Each input leaves the tables empty. */
	cm_init(&cm, &ops, 1);
	cm.now = 0;
	memset(connections, 0, sizeof(connections));
	released = 0;
	used = 2;
	cm_connect(&cm, &connections[0], &(struct cm_message){ .kind = CM_REQ });
	cm_connect(&cm, &connections[1], &(struct cm_message){ .kind = CM_SIDR_REQ });
	for (struct record record = { 0 }; next_record(&data, &size, &record);)
		act(&record, &connections[record.kind % 4 % used]);

	/* Whatever the peer has said, every connection can still be ended. */
	for (int i = 0; i < used; i++)
		if (!connections[i].abandoned)
			cm_abandon(&cm, &connections[i]);
	for (int i = 0; i < 4; i++)
		pass_time(200 * SECOND);
	require(released == used);
	return 0;
}
