/* Further jobs for `urnic why`, stuck and healthy, on the gallery's kit. CASE picks one. */
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/select.h>
#include <unistd.h>

#include "../../examples/hangs/kit.h"

int ranks = 2;

/* Rank 0 takes the sender's part, and stays. Rank 1 returns, with the message in its CQ. */
static void receive_one(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 0) {
		post_send(qp);
		await_completion();
	}
	barrier();
	if (rank == 0)
		poll_for_ever();
}

static void sleeps_in_select(void)
{
	fd_set set;

	receive_one();
	arrive();
	for (;;) {
		FD_ZERO(&set);
		FD_SET(channel->fd, &set);
		select(channel->fd + 1, &set, NULL, NULL, NULL);
	}
}

/* An event loop inside another, which also wakes for a timer. */
static void sleeps_in_nested_epoll(void)
{
	int inner = epoll_create1(0), outer = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };

	must(!epoll_ctl(inner, EPOLL_CTL_ADD, channel->fd, &event) &&
	     !epoll_ctl(outer, EPOLL_CTL_ADD, inner, &event));
	receive_one();
	arrive();
	for (;;)
		epoll_wait(outer, &event, 1, 100);
}

static void sleeps_on_duplicate(void)
{
	receive_one();
	arrive();
	poll(&(struct pollfd){ .fd = dup(channel->fd), .events = POLLIN }, 1, -1);
}

static void is_named_like_urnic(void)
{
	prctl(PR_SET_NAME, "urnic-test");
	sleeps_in_select();
}

static void sleeps_in_one_shot_epoll(void)
{
	int events = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN | EPOLLONESHOT };

	must(!epoll_ctl(events, EPOLL_CTL_ADD, channel->fd, &event) && !ibv_req_notify_cq(cq, 0));
	receive_one();
	arrive();
	for (;;)
		epoll_wait(events, &event, 1, -1);
}

static void sleeps_on_other_channel(void)
{
	must(!ibv_req_notify_cq(cq, 0));
	receive_one();
	must(channel = ibv_create_comp_channel(context));
	must((cq = ibv_create_cq(context, DEPTH, NULL, channel, 0)) && !ibv_req_notify_cq(cq, 0));
	arrive();
	await_event();
}

static void has_odd_name(void)
{
	prctl(PR_SET_NAME, "a\"b\033[2J\n\\\377");
	receive_one();
	arrive();
	await_event();
}

static void send_with(void (*spoil)(struct ibv_qp_attr *attr))
{
	struct connection connection = meet(!rank);

	spoil(&connection.attr);

	struct ibv_qp *qp = bring_up(connection);

	if (connection.attr.rnr_retry)
		post_receive(qp);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}

/* The receiver takes the message for a duplicate, and acknowledges it. */
static void expect_later_psn(struct ibv_qp_attr *attr)
{
	attr->rq_psn += rank ? 4 : 0;
}

static void expect_other_number(struct ibv_qp_attr *attr)
{
	attr->dest_qp_num += (uint32_t)rank;
}

static void send_to_other_lid(struct ibv_qp_attr *attr)
{
	attr->ah_attr.dlid += !rank;
}

static void send_to_other_host(struct ibv_qp_attr *attr)
{
	attr->ah_attr.grh.dgid.raw[15] += !rank;
}

static void never_retry(struct ibv_qp_attr *attr)
{
	attr->rnr_retry = 0;
}

static void spoil_nothing(struct ibv_qp_attr *attr)
{
	(void)attr;
}

/* Rank 0 takes its own number for the peer's. With the argument `both`, so does rank 1. */
static void connects_to_itself(void)
{
	struct connection connection = meet(!rank);

	if (rank == 0 || !strcmp(argument, "both"))
		connection.attr.dest_qp_num = connection.qp->qp_num;
	connection.attr.rq_psn = connection.attr.sq_psn;
	bring_up(connection);
	barrier();
	if (rank == 0)
		post_send(connection.qp);
	poll_for_ever();
}

/* The receive has no room. With the argument `write`, rank 0 uses a bad rkey instead. */
static void is_refused(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	must(!ibv_post_recv(qp, &(struct ibv_recv_wr){ 0 }, &(struct ibv_recv_wr *){ NULL }));
	barrier();
	if (rank == 0)
		must(!post(qp, *argument ? IBV_WR_RDMA_WRITE : IBV_WR_SEND, IBV_SEND_SIGNALED));
	poll_for_ever();
}

static void sends_in_sqd(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 0) {
		must(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_SQD },
				    IBV_QP_STATE));
		post_send(qp);
	}
	poll_for_ever();
}

static void sends_to_destroyed(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 1)
		must(!ibv_destroy_qp(qp));
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}

static void send_after(const char *its_fault)
{
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	if (rank == 0)
		fault("%s", its_fault);
	barrier();
	if (rank == 0)
		post_send(qp);
	poll_for_ever();
}

static void is_partitioned(void)
{
	send_after("partition node1 node2");
}

static void is_partitioned_one_way(void)
{
	send_after("partition node2 node1 --one-way");
}

static void host_crashes(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	if (rank == 1)
		arrive();
	barrier();
	while (rank == 1)
		pause();
	fault("crash node2");
	post_send(qp);
	poll_for_ever();
}

/* Rank 1 is to refill its SRQ at an event, which it never reads. */
static void srq_runs_dry(void)
{
	struct connection connection = meet(!rank);
	struct ibv_pd *pd = connection.qp->pd;
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = DEPTH, .max_sge = 1 } };
	struct ibv_qp_init_attr plan = { .send_cq = cq,
					 .recv_cq = cq,
					 .srq = ibv_create_srq(pd, &shared),
					 .cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_recv_wr *bad;

	must(plan.srq && (connection.qp = ibv_create_qp(pd, &plan)));
	must(!ibv_post_srq_recv(plan.srq, &(struct ibv_recv_wr){ 0 }, &bad));
	must(!ibv_modify_srq(plan.srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT));
	must(!ibv_modify_qp(connection.qp, &connection.attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	connection.attr.dest_qp_num = swap_numbers(!rank, connection.qp->qp_num);
	bring_up(connection);
	barrier();
	for (int i = 0; rank == 0 && i < 2; i++)
		must(!ibv_post_send(connection.qp, &(struct ibv_send_wr){ .opcode = IBV_WR_SEND },
				    &(struct ibv_send_wr *){ NULL }));
	poll_for_ever();
}

/* It has no device open then, and has not taken ADDR_RESOLVED. */
static void has_only_an_id(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct rdma_cm_id *id;

	must(!ibv_close_device(context));
	if (rank == 1)
		must(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP) &&
		     !rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 10000));
	sleep_for_ever();
}

/* A child holds the thread that would answer, as a frozen cgroup does. Nothing looks stopped. */
static void does_not_answer(void)
{
	char name[32] = "";
	glob_t threads;
	size_t at = 0;

	connect_to(!rank);
	if (rank == 0)
		poll_for_ever();
	must(!glob("/proc/self/task/*/comm", 0, NULL, &threads));
	for (; strcmp(name, "urnic-control\n") != 0; at++) {
		FILE *file = at < threads.gl_pathc ? fopen(threads.gl_pathv[at], "re") : NULL;

		must(file && fgets(name, sizeof(name), file) && !fclose(file));
	}

	long thread = strtol(threads.gl_pathv[at - 1] + strlen("/proc/self/task/"), NULL, 10);

	prctl(PR_SET_PTRACER, getpid());
	if (fork())
		for (;;)
			pause();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	must(!ptrace(PTRACE_SEIZE, (pid_t)thread, NULL, NULL) &&
	     !ptrace(PTRACE_INTERRUPT, (pid_t)thread, NULL, NULL));
	sleep_for_ever();
}

static void listener_is_stopped(void)
{
	cm_begin();
	if (rank == 0)
		sleep_for_ever();
	arrive();
	raise(SIGSTOP);
}

/* Half of QPS for each rank, in a chain at whose end a rank is stopped. Every QP has a send. */
static void is_crowded(void)
{
	long each = strtol(getenv("QPS") ?: "2", NULL, 10) / 2 / (ranks - 1);
	struct ibv_qp **next = (struct ibv_qp **)calloc((size_t)each, sizeof(*next));

	for (long i = 0; i < each; i++) {
		if (rank)
			connect_to(rank - 1);
		if (rank + 1 < ranks)
			next[i] = connect_to(rank + 1);
	}
	barrier();
	for (long i = 0; i < each && next[i]; i++)
		post_send(next[i]);
	if (rank + 1 < ranks || getenv("NOBODY_STOPS"))
		poll_for_ever();
	arrive();
	raise(SIGSTOP);
}

/* The rest are healthy. This one has work to do before it gets to its completions. */
static void is_busy_elsewhere(void)
{
	receive_one();
	sleep_for_ever();
}

/* It takes the completions of its sends only when a message wakes it. */
static void reaps_sends_lazily(void)
{
	struct ibv_cq *sends = cq;
	struct ibv_qp *qp = connect_to(!rank);

	post_receive(qp);
	barrier();
	if (rank == 0)
		poll_for_ever();
	post_send(qp);
	cq = ibv_create_cq(context, DEPTH, NULL, channel, 0);
	must(cq && cq != sends && !ibv_req_notify_cq(cq, 0));
	arrive();
	await_event();
}

/* At almost any moment, a send is waiting for a receive. */
static void receives_slowly(void)
{
	struct ibv_qp *qp = connect_to(!rank);

	barrier();
	arrive();
	for (;;) {
		if (rank == 0) {
			post_send(qp);
		} else {
			usleep(100000);
			post_receive(qp);
		}
		await_completion();
	}
}

/* A server that keeps the QP of a client who has left. */
static void outlives_client(void)
{
	struct rdma_cm_id *id = cm_begin();

	if (rank == 1) {
		id = cm_await(id, RDMA_CM_EVENT_CONNECT_REQUEST);
		cm_create_qp(id);
		must(!rdma_accept(id, NULL));
	}
	cm_await(id, RDMA_CM_EVENT_ESTABLISHED);
	barrier();
	if (rank == 1) {
		cm_await(id, RDMA_CM_EVENT_DISCONNECTED);
		poll_for_ever();
	}
	arrive();
	raise(SIGKILL);
}

/* Without this variable, urnic takes a process for no rank. The kit needs only RANK. */
__attribute__((constructor)) static void hide_rank(void)
{
	if (getenv("NO_RANKS"))
		unsetenv("WORLD_SIZE");
}

/* As outlives_client(), for a server that finds its clients by TCP. */
static void outlives_tcp_client(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	must(!bind(listener, (struct sockaddr *)&address, sizeof(address)) && !listen(listener, 1));
	connect_to(!rank);
	barrier();
	if (rank == 1)
		poll_for_ever();
	arrive();
	raise(SIGKILL);
}

void run_rank(void)
{
	static const struct {
		const char *name;
		void (*run)(void);
		void (*spoil)(struct ibv_qp_attr *attr);
	} cases[] = {
#define RUN(function) { .name = #function, .run = (function) }
#define SPOIL(function)                                \
	{                                              \
		.name = #function, .spoil = (function) \
	}
		RUN(sleeps_in_select),
		RUN(sleeps_in_nested_epoll),
		RUN(has_odd_name),
		RUN(sends_in_sqd),
		RUN(sends_to_destroyed),
		RUN(is_partitioned),
		RUN(listener_is_stopped),
		RUN(is_crowded),
		RUN(does_not_answer),
		RUN(is_partitioned_one_way),
		RUN(host_crashes),
		RUN(srq_runs_dry),
		RUN(has_only_an_id),
		RUN(is_busy_elsewhere),
		RUN(reaps_sends_lazily),
		RUN(receives_slowly),
		RUN(outlives_client),
		SPOIL(expect_later_psn),
		SPOIL(expect_other_number),
		SPOIL(send_to_other_lid),
		SPOIL(send_to_other_host),
		SPOIL(never_retry),
		SPOIL(spoil_nothing),
		RUN(sleeps_on_duplicate),
		RUN(is_named_like_urnic),
		RUN(sleeps_in_one_shot_epoll),
		RUN(sleeps_on_other_channel),
		RUN(connects_to_itself),
		RUN(is_refused),
		RUN(outlives_tcp_client),
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		if (strcmp(cases[i].name, getenv("CASE") ?: "") != 0)
			continue;
		if (cases[i].run)
			cases[i].run();
		else
			send_with(cases[i].spoil);
	}
	give_up("CASE");
}
