/* The connection manager, through stock librdmacm. */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "verbs/rerun.h"

static struct sockaddr *address(const char *text, int port)
{
	static struct sockaddr_in6 ring[4];
	static unsigned int next;
	struct sockaddr_in6 *v6 = memset(&ring[next++ % 4], 0, sizeof(*v6));

	v6->sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET;
	v6->sin6_port = htons(port);
	inet_pton(v6->sin6_family, text,
		  v6->sin6_family == AF_INET ? (void *)&((struct sockaddr_in *)v6)->sin_addr
					     : &v6->sin6_addr);
	return (struct sockaddr *)v6;
}

/* On a channel of its own, unless one is given. */
static struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(channel ?: rdma_create_event_channel(), &id, NULL, space));
	return id;
}

static uint8_t private_data[256];

static void fail_for_lack_of(enum rdma_cm_event_type type)
{
	urnic("stat | grep -v '^  0x' | tail -n 30");
	fail_msg("no %s came:\n%s", rdma_event_str(type), printed);
}

/* Returns a copy, whose private data is in `private_data`. */
static struct rdma_cm_event take(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;

	do {
		if (!readable(channel->fd, 30000))
			fail_for_lack_of(type);
		assert_ok(rdma_get_cm_event(channel, &event));
		copy = *event;
		if (copy.param.conn.private_data_len)
			memcpy(private_data, copy.param.conn.private_data,
			       copy.param.conn.private_data_len);
		rdma_ack_cm_event(event);
	} while (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && type != copy.event);
	assert_string_equal(rdma_event_str(copy.event), rdma_event_str(type));
	return copy;
}

static int port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

static struct rdma_cm_id *listen_on(const char *text, enum rdma_port_space space, int backlog)
{
	struct rdma_cm_id *id = new_id(NULL, space);

	assert_ok(rdma_bind_addr(id, address(text, 0)));
	assert_ok(rdma_listen(id, backlog));
	return id;
}

static struct rdma_cm_id *resolve(struct rdma_cm_id *id, const char *text, int port)
{
	assert_ok(rdma_resolve_addr(id, NULL, address(text, port), 1000));
	take(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	assert_ok(rdma_resolve_route(id, 1000));
	take(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return id;
}

static struct rdma_cm_id *with_qp(struct rdma_cm_id *id)
{
	static struct ibv_cq *cq;
	static pid_t owner;

	if (owner != getpid())
		cq = ibv_create_cq(id->verbs, 4096, NULL, NULL, 0);
	owner = getpid();
	assert_ok(rdma_create_qp(id, NULL,
				 &(struct ibv_qp_init_attr){
					 NULL, cq, cq, NULL, { 4, 4, 1, 1, 0 }, IBV_QPT_RC, 0 }));
	return id;
}

static struct rdma_cm_id *client_of(int port)
{
	return with_qp(resolve(new_id(NULL, RDMA_PS_TCP), "127.0.0.1", port));
}

static void destroy(struct rdma_cm_id *id)
{
	if (id->qp)
		rdma_destroy_qp(id);
	assert_ok(rdma_destroy_id(id));
}

static struct rdma_cm_id *accept_next(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = with_qp(take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id);

	assert_ok(rdma_accept(id, NULL));
	return id;
}

static struct ibv_qp_attr attributes(struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr;

	assert_ok(ibv_query_qp(id->qp, &attr, 0x1fffff, &(struct ibv_qp_init_attr){ 0 }));
	return attr;
}

TEST(parameters_and_private_data_are_negotiated)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1),
			  *client = new_id(NULL, RDMA_PS_TCP);
	struct rdma_conn_param param = { a.buffer,
					 57,
					 .responder_resources = 3,
					 .initiator_depth = 5,
					 .retry_count = 10,
					 .rnr_retry_count = 2 };

	assert_ok(
		rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &(uint8_t){ 0x68 }, 1));
	assert_ok(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
				  &(uint8_t){ 14 }, 1));
	with_qp(resolve(client, "127.0.0.1", port_of(listener)));
	assert_fails(rdma_connect(client, &param), EINVAL);
	param.private_data_len = 56;
	assert_ok(rdma_connect(client, &param));

	struct rdma_cm_event event = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_cm_id *server = with_qp(event.id);

	assert_true(event.param.conn.responder_resources == 5 &&
		    event.param.conn.initiator_depth == 3 &&
		    event.param.conn.private_data_len == 56);
	assert_memory_equal(private_data, a.buffer, 56);
	assert_memory_equal(rdma_get_peer_addr(server), rdma_get_local_addr(client),
			    sizeof(struct sockaddr_in));
	assert_ok(rdma_accept(
		server, &(struct rdma_conn_param){ a.buffer + 100, 196, .responder_resources = 4,
						   .initiator_depth = 2, .rnr_retry_count = 6 }));
	assert_int_equal(
		take(client->channel, RDMA_CM_EVENT_ESTABLISHED).param.conn.private_data_len, 196);
	assert_memory_equal(private_data, a.buffer + 100, 196);
	take(server->channel, RDMA_CM_EVENT_ESTABLISHED);

	struct ibv_qp_attr near = attributes(client), far = attributes(server);

	assert_true(near.max_rd_atomic == 4 && near.max_dest_rd_atomic == 2 &&
		    near.retry_cnt == 7 && near.rnr_retry == 6 && near.timeout == 14);
	assert_true(far.max_rd_atomic == 2 && far.max_dest_rd_atomic == 4 && far.retry_cnt == 7 &&
		    far.rnr_retry == 2 && far.timeout == 14);
	assert_true(near.ah_attr.grh.traffic_class == 0x68 &&
		    far.ah_attr.grh.traffic_class == 0x68 && near.sq_psn == far.rq_psn);

	assert_ok(rdma_disconnect(client));
	take(server->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_ok(rdma_disconnect(server));
	assert_ok(take(client->channel, RDMA_CM_EVENT_DISCONNECTED).status);
	take(client->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST(rejections_carry_the_kernels_reasons)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP, 1),
			  *client = client_of(port_of(listener));

	assert_ok(rdma_connect(client, NULL));
	assert_ok(rdma_reject(take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id, a.buffer,
			      148));
	assert_int_equal(take(client->channel, RDMA_CM_EVENT_REJECTED).status, 28);
	assert_memory_equal(private_data, a.buffer, 148);

	/* A request that was never read goes with its listener. */
	int port = port_of(listener);
	assert_ok(rdma_connect(client = client_of(port), NULL));
	assert_true(readable(listener->channel->fd, 5000));
	destroy(listener);
	assert_int_equal(take(client->channel, RDMA_CM_EVENT_REJECTED).status, 28);
	assert_ok(rdma_connect(client = client_of(port), NULL));
	assert_int_equal(take(client->channel, RDMA_CM_EVENT_REJECTED).status, 8);
}

/*
 * The device waits 100 ms for a program that is late. On a busy machine the test itself can be
 * later than that. Such an attempt shows nothing, so it is made again.
 */
#define IN_TIME_SECONDS 0.09
#define ATTEMPTS 50

static void repeat_until_in_time(bool (*attempt)(void))
{
	for (int i = 0; i < ATTEMPTS; i++)
		if (attempt())
			return;
	fail_msg("none of %d attempts took less than %.2f s", ATTEMPTS, IN_TIME_SECONDS);
}

static bool listen_after_the_request(void)
{
	struct rdma_cm_id *listener = new_id(NULL, RDMA_PS_TCP);

	assert_ok(rdma_bind_addr(listener, address("0.0.0.0", 0)));
	struct rdma_cm_id *client = client_of(port_of(listener));
	double began = seconds();

	assert_ok(rdma_connect(client, NULL));
	usleep(10000);
	assert_ok(rdma_listen(listener, 1));
	if (seconds() - began >= IN_TIME_SECONDS)
		return false;
	take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
	return true;
}

TEST(a_request_may_come_just_before_its_listener)
{
	repeat_until_in_time(listen_after_the_request);
}

static int try_bind(enum rdma_port_space space, const char *text, int port, int option)
{
	struct rdma_cm_id *id = new_id(NULL, space);

	if (option)
		assert_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &(int){ 1 }, sizeof(int)));
	return rdma_bind_addr(id, address(text, port)) ? errno : 0;
}

TEST(ports_conflict_as_in_the_kernel)
{
	int port = port_of(listen_on("0.0.0.0", RDMA_PS_TCP, 1));
	struct rdma_cm_id *sharer = new_id(NULL, RDMA_PS_TCP);

	assert_int_equal(try_bind(RDMA_PS_TCP, "127.0.0.1", port, RDMA_OPTION_ID_REUSEADDR),
			 EADDRNOTAVAIL);
	assert_int_equal(try_bind(RDMA_PS_TCP, "::", port, 0), EADDRNOTAVAIL);
	assert_ok(try_bind(RDMA_PS_TCP, "::", port, RDMA_OPTION_ID_AFONLY) |
		  try_bind(RDMA_PS_UDP, "0.0.0.0", port, 0));
	assert_int_equal(try_bind(RDMA_PS_TCP, "198.51.100.77", 0, 0), EADDRNOTAVAIL);

	assert_ok(rdma_set_option(sharer, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){ 1 },
				  sizeof(int)));
	assert_ok(rdma_bind_addr(sharer, address("127.0.0.1", 0)));
	assert_ok(try_bind(RDMA_PS_TCP, "127.0.0.1", port_of(sharer), RDMA_OPTION_ID_REUSEADDR));
	assert_fails(rdma_listen(sharer, 1), EADDRINUSE);
}

TEST(a_failed_accept_rejects_the_request)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1),
			  *client = client_of(port_of(listener));

	assert_ok(rdma_connect(client, NULL));

	struct rdma_cm_id *id = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	assert_fails(rdma_accept(id, &(struct rdma_conn_param){ a.buffer, 197, .qp_num = 99 }),
		     EINVAL);
	assert_int_equal(take(client->channel, RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST(the_backlog_holds_requests_back_until_there_is_room)
{
	struct rdma_cm_id *listener = listen_on("::", RDMA_PS_TCP, 2);
	unsigned long overflows = read_counter("hw_counters/cm_backlog_overflows");

	for (int i = 0; i < 5; i++)
		assert_ok(rdma_connect(client_of(port_of(listener)), NULL));
	for (double began = seconds();
	     read_counter("hw_counters/cm_backlog_overflows") < overflows + 3;)
		assert_true(seconds() - began < 10);
	for (int i = 0; i < 5; i++)
		take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST(a_program_may_manage_its_own_qp_and_notify)
{
	struct rdma_cm_id *listener = listen_on("::1", RDMA_PS_TCP, 1),
			  *client = resolve(new_id(NULL, RDMA_PS_TCP), "::1", port_of(listener));
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int mask;

	assert_true(!rdma_init_qp_attr(client, &attr, &mask) && !(mask & IBV_QP_AV));
	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = 0x1234 }));

	struct rdma_cm_id *server = accept_next(listener);

	take(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_true(!rdma_init_qp_attr(client, &attr, &mask) &&
		    attr.dest_qp_num == server->qp->qp_num &&
		    attributes(server).dest_qp_num == 0x1234);
	assert_ok(rdma_notify(server, IBV_EVENT_COMM_EST));
	take(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_ok(rdma_establish(client));
	assert_fails(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
}

TEST(migration_takes_unread_events_along)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	struct rdma_event_channel *old = id->channel, *new = rdma_create_event_channel();

	assert_ok(rdma_resolve_addr(id, NULL, address("127.0.0.1", 1), 1000) |
		  rdma_migrate_id(id, new));
	fcntl(old->fd, F_SETFL, O_NONBLOCK);
	assert_fails(rdma_get_cm_event(old, &(struct rdma_cm_event *){ 0 }), EAGAIN);
	assert_false(readable(old->fd, 0));
	take(new, RDMA_CM_EVENT_ADDR_RESOLVED);
	destroy(id);
}

struct poller {
	struct rdma_event_channel *channel;
	sem_t polled;
	enum rdma_cm_event_type last;
};

/* Reads two events, and dawdles between each poll and its read. */
static void *poll_then_read(void *argument)
{
	struct poller *poller = argument;
	struct rdma_cm_event *event;

	for (int i = 0; i < 2 && readable(poller->channel->fd, 30000); i++) {
		if (i)
			sem_post(&poller->polled);
		usleep(5000);
		if (rdma_get_cm_event(poller->channel, &event))
			break;
		poller->last = event->event;
		rdma_ack_cm_event(event);
		if (!i)
			sem_post(&poller->polled);
	}
	return NULL;
}

static bool withdraw_under_a_poller(bool by_leaving)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_UDP),
			  *spare = new_id(id->channel, RDMA_PS_UDP);
	struct poller poller = { .channel = id->channel };
	pthread_t thread;

	sem_init(&poller.polled, 0, 0);
	assert_ok(pthread_create(&thread, NULL, poll_then_read, &poller));
	assert_ok(rdma_resolve_addr(id, NULL, address("127.0.0.1", 1), 1000));
	sem_wait(&poller.polled);
	assert_ok(by_leaving ? rdma_join_multicast(id, address("239.1.2.3", 0), NULL)
			     : rdma_resolve_route(id, 1000));
	sem_wait(&poller.polled);

	double began = seconds();

	assert_ok(by_leaving ? rdma_leave_multicast(id, address("239.1.2.3", 0))
			     : rdma_destroy_id(id));

	/* On a busy machine the poller may have been too late. The spare id then frees it. */
	bool in_time = seconds() - began < IN_TIME_SECONDS;

	assert_ok(rdma_resolve_addr(spare, NULL, address("127.0.0.1", 1), 1000));
	pthread_join(thread, NULL);
	/* librdmacm reads the event and then queries the route, whose id may be gone by then. */
	if (poller.last == RDMA_CM_EVENT_ROUTE_ERROR)
		poller.last = RDMA_CM_EVENT_ROUTE_RESOLVED;
	if (in_time)
		assert_int_equal(poller.last, by_leaving ? RDMA_CM_EVENT_MULTICAST_JOIN
							 : RDMA_CM_EVENT_ROUTE_RESOLVED);
	return in_time;
}

static bool destroy_under_a_poller(void)
{
	return withdraw_under_a_poller(false);
}

static bool leave_under_a_poller(void)
{
	return withdraw_under_a_poller(true);
}

TEST(a_thread_that_has_polled_gets_its_event_before_a_destroy)
{
	repeat_until_in_time(destroy_under_a_poller);
}

TEST(a_thread_that_has_polled_gets_its_event_before_a_leave)
{
	repeat_until_in_time(leave_under_a_poller);
}

static void *read_one_event(void *channel)
{
	struct rdma_cm_event *event;

	if (!rdma_get_cm_event(channel, &event))
		rdma_ack_cm_event(event);
	return NULL;
}

TEST(a_destroy_withdraws_the_events_that_no_thread_comes_for)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;
	pthread_t thread;

	assert_ok(rdma_resolve_addr(id, NULL, address("127.0.0.1", 1), 1000));
	assert_ok(pthread_create(&thread, NULL, read_one_event, channel));
	pthread_join(thread, NULL);
	assert_ok(rdma_resolve_route(id, 1000));
	assert_true(readable(channel->fd, 5000));
	destroy(id);
	assert_false(readable(channel->fd, 0));
}

TEST(a_datagram_service_is_resolved_or_unreachable)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_UDP, 1),
			  *client = resolve(new_id(NULL, RDMA_PS_UDP), "127.0.0.1",
					    port_of(listener));

	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ a.buffer, 180 }));
	struct rdma_cm_id *server = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	assert_memory_equal(private_data, a.buffer, 180);
	assert_ok(rdma_accept(server,
			      &(struct rdma_conn_param){ a.buffer + 200, 136, .qp_num = 0x777 }));

	struct rdma_ud_param found = take(client->channel, RDMA_CM_EVENT_ESTABLISHED).param.ud;
	assert_true(found.qp_num == 0x777 && found.qkey == RDMA_UDP_QKEY &&
		    ibv_create_ah(rig.pd, &found.ah_attr));
	assert_memory_equal(private_data, a.buffer + 200, 136);

	assert_ok(rdma_disconnect(client));
	client = resolve(new_id(NULL, RDMA_PS_UDP), "127.0.0.1", 9);
	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ 0 }));
	assert_int_equal(take(client->channel, RDMA_CM_EVENT_UNREACHABLE).status, 1);
}

static pid_t spawn(void (*child)(int port), int port)
{
	pid_t pid = fork();

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		child(port);
		_exit(0);
	}
	return pid;
}

static void send_and_die(int port)
{
	struct rdma_cm_id *id = client_of(port);
	struct ibv_sge sge = { (uintptr_t)a.buffer, 16, 0 };

	assert_int_equal(try_bind(RDMA_PS_TCP, "0.0.0.0", port, 0), EADDRNOTAVAIL);
	assert_ok(rdma_connect(id, NULL));
	take(id->channel, RDMA_CM_EVENT_ESTABLISHED);
	assert_ok(post(id->qp, (struct ibv_send_wr){ .sg_list = &sge,
						     .num_sge = 1,
						     .opcode = IBV_WR_SEND,
						     .send_flags = IBV_SEND_INLINE }));
	raise(SIGKILL);
}

TEST(a_killed_process_frees_its_port_and_its_data_comes_first)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 1);
	pid_t pid = spawn(send_and_die, port_of(listener));
	struct rdma_cm_id *server =
		with_qp(take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id);
	struct ibv_mr *mr = ibv_reg_mr(server->pd, b.buffer, 16, IBV_ACCESS_LOCAL_WRITE);

	assert_ok(post_recv(server->qp, 1, (struct ibv_sge){ (uintptr_t)b.buffer, 16, mr->lkey }) |
		  rdma_accept(server, NULL));
	take(server->channel, RDMA_CM_EVENT_ESTABLISHED);
	take(server->channel, RDMA_CM_EVENT_DISCONNECTED);
	assert_memory_equal(a.buffer, b.buffer, 16);
	assert_int_equal(waitpid(pid, NULL, 0), pid);
	assert_ok(try_bind(RDMA_PS_TCP, "127.0.0.1", ntohs(rdma_get_dst_port(server)), 0));
}

#define MANY 1000

static void connect_many(int port)
{
	static struct rdma_cm_id *ids[MANY];
	struct rdma_event_channel *channel = rdma_create_event_channel();

	for (int i = 0; i < MANY; i++)
		ids[i] = with_qp(resolve(new_id(channel, RDMA_PS_TCP), "127.0.0.1", port));
	for (int i = 0; i < MANY; i++)
		assert_ok(rdma_connect(ids[i], NULL));
	for (int i = 0; i < MANY; i++)
		take(channel, RDMA_CM_EVENT_ESTABLISHED);
	pause();
}

TEST(a_thousand_connections_are_open_at_once)
{
	static struct rdma_cm_id *ids[MANY];
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 0);
	pid_t pid = spawn(connect_many, port_of(listener));

	for (int i = 0; i < MANY; i++)
		ids[i] = with_qp(take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id);
	for (int i = 0; i < MANY; i++)
		assert_ok(rdma_accept(ids[i], NULL));
	for (int i = 0; i < MANY; i++) {
		struct rdma_cm_id *id = take(listener->channel, RDMA_CM_EVENT_ESTABLISHED).id;

		assert_ok(post(id->qp, (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
							     .send_flags = IBV_SEND_SIGNALED }));
		while (done(id->qp->send_cq).qp_num != id->qp->qp_num)
			;
	}
	kill(pid, SIGKILL);
	for (int i = 0; i < MANY; i++)
		destroy(take(listener->channel, RDMA_CM_EVENT_DISCONNECTED).id);
	waitpid(pid, NULL, 0);
}

static pid_t agent_pid(void)
{
	struct sockaddr_storage name = { AF_UNIX };
	socklen_t size = 3 + (socklen_t)sprintf((char *)&name + 3, "urnic/%u/0", geteuid());
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	struct ucred peer;

	assert_ok(connect(fd, (struct sockaddr *)&name, size));
	assert_ok(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }));
	close(fd);
	return peer.pid;
}

struct usage {
	long descriptors, pages;
};

static struct usage usage_of(pid_t pid)
{
	struct usage usage = { 0 };
	char text[64];

	sprintf(text, "/proc/%d/fd", pid);
	DIR *directory = opendir(text);
	while (readdir(directory))
		usage.descriptors++;
	closedir(directory);
	sprintf(text, "/proc/%d/statm", pid);
	FILE *file = fopen(text, "r");
	usage.pages = strtol(strchr(fgets(text, sizeof(text), file), ' '), NULL, 10);
	fclose(file);
	return usage;
}

static void cycle(struct rdma_cm_id *listener, struct rdma_event_channel *channel, int times)
{
	while (times--) {
		struct rdma_cm_id *client = new_id(channel, RDMA_PS_TCP);

		/* This also shortens time-wait, during which the agent rightly holds memory. */
		assert_ok(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
					  &(uint8_t){ 10 }, 1));
		assert_ok(rdma_connect(with_qp(resolve(client, "127.0.0.1", port_of(listener))),
				       NULL));

		struct rdma_cm_id *server = accept_next(listener);

		take(channel, RDMA_CM_EVENT_ESTABLISHED);
		take(server->channel, RDMA_CM_EVENT_ESTABLISHED);
		assert_ok(rdma_disconnect(client));
		take(server->channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy(server);
		take(channel, RDMA_CM_EVENT_DISCONNECTED);
		destroy(client);
	}
}

TEST(ten_thousand_cycles_leave_memory_and_descriptors_flat)
{
	struct rdma_cm_id *listener = listen_on("0.0.0.0", RDMA_PS_TCP, 0);
	struct rdma_event_channel *channel = rdma_create_event_channel();
	pid_t pids[] = { getpid(), agent_pid() };

	cycle(listener, channel, 1000);
	struct usage before[] = { usage_of(pids[0]), usage_of(pids[1]) };
	cycle(listener, channel, 10000);
	for (int i = 0; i < 2; i++) {
		assert_in_range(usage_of(pids[i]).descriptors, 0, before[i].descriptors + 2);
		/* A sanitizer holds freed memory back. A leak of one id per cycle would be 1,500
		 * pages. */
		if (!getenv("SANITIZER_RUNTIME"))
			assert_in_range(usage_of(pids[i]).pages, 0, before[i].pages + 400);
	}
}

/* The ids above are left open, as a program may leave them. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:librdmacm.so\n";
}

TEST(each_end_learns_the_others_ece_options)
{
	struct rdma_cm_id *listener = listen_on("127.0.0.1", RDMA_PS_TCP, 1);
	struct rdma_cm_id *client =
		resolve(new_id(NULL, RDMA_PS_TCP), "127.0.0.1", port_of(listener));
	struct ibv_ece ece = { 0xabcdef, 0x12345678 }, got;

	assert_ok(rdma_set_local_ece(client, &ece));
	assert_ok(rdma_connect(client, &(struct rdma_conn_param){ .qp_num = 0x777 }));

	struct rdma_cm_id *server = take(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;

	assert_ok(rdma_get_remote_ece(server, &got));
	assert_memory_equal(&got, &ece, sizeof(ece));
	ece.options = 0x10305070;
	assert_ok(rdma_set_local_ece(server, &ece));
	assert_ok(rdma_accept(server, &(struct rdma_conn_param){ .qp_num = 0x778 }));
	take(client->channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
	assert_ok(rdma_get_remote_ece(client, &got));
	assert_memory_equal(&got, &ece, sizeof(ece));
	destroy(client);
	destroy(server);
	destroy(listener);
}
