/* Two connection managers under a virtual clock, with each message in turn lost, repeated or late.
 */
#include <errno.h>

#include "check.h"
#include "cm/cm.h"

enum fault {
	LOSE,
	REPEAT,
	DELAY,	     /* past the next few messages */
	REPEAT_LATE, /* the copy comes after the retries have begun */
	FAULTS,
};

static struct host {
	struct cm cm;
	struct cm_connection connections[4];
	int requests, released;
	uint16_t refusal, reason;
	char events[16]; /* a letter for each */
} hosts[2], *const client = &hosts[0], *const server = &hosts[1];

static struct letter {
	struct host *to;
	nanos due;
	uint8_t mad[MAD_SIZE];
} letters[256];

static int letter_count, sent, victim;
static enum fault fault;
static bool cut_off;
static nanos now;

static void enqueue(struct host *to, const struct cm_message *message, nanos delay)
{
	assert_in_range(letter_count, 0, COUNT(letters) - 1);
	letters[letter_count] = (struct letter){ to, now + delay };
	mad_build(letters[letter_count++].mad, message);
}

static void on_send(struct cm *cm, const struct route *route, const struct cm_message *message)
{
	struct host *to = cm == &client->cm ? server : client;
	bool hit = sent++ == victim;

	(void)route;
	if (!cut_off && !(hit && (fault == LOSE || fault == DELAY)))
		enqueue(to, message, 0);
	if (hit && fault != LOSE)
		enqueue(to, message,
			fault == REPEAT	 ? 0
			: fault == DELAY ? 30 * MILLISECOND
					 : 200 * MILLISECOND);
}

static struct cm_connection *on_request(struct cm *cm, const struct route *from,
					const struct cm_message *message, uint16_t *reason)
{
	struct host *host = container_of(cm, struct host, cm);

	(void)from;
	assert_int_equal(message->private_data[0], 42);
	*reason = host->refusal;
	return *reason ? NULL : &host->connections[host->requests++];
}

static struct host *host_of(const struct cm_connection *connection)
{
	return (const void *)connection < (const void *)server ? client : server;
}

static void on_event(struct cm_connection *connection, enum cm_event event,
		     const struct cm_message *message)
{
	struct host *host = host_of(connection);

	host->events[strlen(host->events)] = "PERUDT"[event];
	if (message)
		host->reason = message->reason;
}

static void on_release(struct cm_connection *connection)
{
	host_of(connection)->released++;
}

static void run_for(nanos duration)
{
	for (nanos end = now + duration; now < end; now += 5 * MILLISECOND) {
		client->cm.now = server->cm.now = now;
		for (int i = 0; i < letter_count; i++) {
			struct host *to = letters[i].to;
			struct cm_message message;

			if (!to || letters[i].due > now)
				continue;
			letters[i].to = NULL;
			assert_null(mad_parse(&message, letters[i].mad, MAD_SIZE));
			cm_receive(&to->cm, &(struct route){ 0 }, &message);
		}
		timers_run(&client->cm.timers, now);
		timers_run(&server->cm.timers, now);
	}
}

#define run_until(condition)                               \
	for (nanos began_ = now; !(condition); run_for(1)) \
	assert_true(now - began_ < 100 * SECOND)

static void request(int index, enum cm_kind kind)
{
	struct cm_message message = {
		.kind = kind, .guid = 1, .qpn = 11, .ack_timeout = 17, .private_data = { 42 }
	};

	assert_ok(cm_connect(&client->cm, &client->connections[index], &message));
}

static void begin(enum cm_kind kind)
{
	static const struct cm_ops ops = { on_send, on_request, on_event, on_release };

	memset(hosts, 0, sizeof(hosts));
	letter_count = sent = 0;
	cm_init(&client->cm, &ops, 1);
	cm_init(&server->cm, &ops, 2);
	client->cm.now = server->cm.now = now;
	request(0, kind);
}

static void expect_end(const char *at_client, const char *at_server, int requests)
{
	run_for(25 * SECOND);
	assert_string_equal(client->events, at_client);
	assert_string_equal(server->events, at_server);
	assert_int_equal(server->requests, requests);
	for (int i = 0; i < 2; i++)
		if (!hosts[i].connections[0].abandoned)
			cm_abandon(&hosts[i].cm, &hosts[i].connections[0]);
	assert_true(client->released == 1 && server->released == 1);
}

/* Runs the story once for each fault on each of its messages. */
static void under_each_fault(void (*story)(void))
{
	victim = -1;
	story();
	int messages = sent;
	for (victim = 0; victim < messages; victim++)
		for (fault = 0; fault < FAULTS; fault++)
			story();
}

static void connect_after(nanos hesitation)
{
	begin(CM_REQ);
	run_until(server->requests);
	run_for(hesitation);
	assert_ok(cm_accept(server->connections, &(struct cm_message){ .guid = 2, .qpn = 22 }));
	run_until(client->events[0]);
	run_for(hesitation);
	assert_ok(cm_accept(client->connections, NULL));
}

static void connect_and_leave_at_once(void)
{
	connect_after(0);
	assert_ok(cm_disconnect(client->connections));
	run_until(strchr(server->events, 'D'));
	assert_ok(cm_disconnect(server->connections));
	expect_end("PDT", "EDT", 1);
}

static void connect_slowly_and_both_leave(void)
{
	connect_after(20 * SECOND);
	run_until(server->events[0]);
	assert_ok(cm_disconnect(client->connections) | cm_disconnect(server->connections));
	expect_end("PDT", "EDT", 1);
}

static void die_once_connected(void)
{
	connect_after(0);
	cm_abandon(&server->cm, server->connections);
	run_until(strchr(client->events, 'D'));
	assert_ok(cm_disconnect(client->connections));
	run_for(SECOND);
	expect_end("PDT", "", 1);
}

static void reject(void)
{
	begin(CM_REQ);
	run_until(server->requests);
	assert_ok(
		cm_reject(server->connections, &(struct cm_message){ .reason = CM_REJ_CONSUMER }));
	expect_end("R", "", 1);
	assert_int_equal(client->reason, CM_REJ_CONSUMER);
}

static void find_no_listener(void)
{
	begin(CM_REQ);
	server->refusal = CM_REJ_INVALID_SERVICE_ID;
	expect_end("R", "", 0);
	assert_int_equal(client->reason, CM_REJ_INVALID_SERVICE_ID);
}

static void resolve_service(void)
{
	begin(CM_SIDR_REQ);
	run_until(server->requests);
	assert_ok(cm_accept(server->connections, &(struct cm_message){ .qpn = 22 }));
	expect_end("P", "", 1);
}

TEST(a_short_connection_survives_each_fault)
{
	under_each_fault(connect_and_leave_at_once);
}

TEST(slow_programs_are_waited_for_and_disconnections_may_cross)
{
	under_each_fault(connect_slowly_and_both_leave);
}

TEST(a_death_is_a_disconnection_under_each_fault)
{
	under_each_fault(die_once_connected);
}

TEST(rejections_survive_each_fault)
{
	under_each_fault(reject);
	under_each_fault(find_no_listener);
}

TEST(service_resolution_survives_each_fault)
{
	under_each_fault(resolve_service);
}

TEST(silence_ends_a_request_and_a_disconnection)
{
	victim = -1;
	cut_off = true;
	begin(CM_REQ);
	expect_end("U", "", 0);

	cut_off = false;
	connect_after(0);
	run_until(server->events[0]);
	cut_off = true;
	assert_ok(cm_disconnect(client->connections));
	run_for(25 * SECOND);
	cut_off = false;
	assert_string_equal(client->events, "PDT");
}

TEST(a_listener_that_never_decides_is_given_up_on)
{
	victim = -1;
	begin(CM_REQ);
	run_for(60 * SECOND);
	assert_string_equal(client->events, "");
	expect_end("U", "R", 1);
}

TEST(a_qp_may_connect_again_during_time_wait)
{
	victim = -1;
	connect_after(0);
	run_until(server->events[0]);
	assert_ok(cm_disconnect(client->connections) | cm_disconnect(server->connections));
	run_until(strchr(server->events, 'D'));
	request(1, CM_REQ);
	run_for(50 * MILLISECOND);
	assert_int_equal(server->requests, 2);
}

TEST(data_establishes_a_connection_whose_rtu_is_lost)
{
	victim = 2;
	fault = LOSE;
	connect_after(0);
	assert_ok(cm_establish(server->connections));
	assert_int_equal(cm_establish(server->connections), EISCONN);
	run_for(SECOND);
	assert_string_equal(server->events, "E");
}

TEST(a_qp_that_is_offered_twice_ends_its_stale_connection)
{
	victim = -1;
	connect_after(0);
	run_until(server->events[0]);
	request(1, CM_REQ);
	run_until(strchr(client->events, 'R'));
	assert_true(client->reason == CM_REJ_STALE && server->requests == 1);
	assert_string_equal(client->events, "PDR");
}
