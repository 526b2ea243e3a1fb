/* Two processes that answer each other: who wakes whom, and what becomes of an ACK that waits. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "check.h"
#include "kit.h"

#define ROUNDS 300
/* 67 ms for each of seven retries would fail a test on a busy machine. */
#define TIMEOUT 17

enum habit {
	POLLS,
	BLOCKS,
	HAS_EVENT_LOOP
};

static struct {
	uint32_t qpns[2];
	int ready[2], channel_fd;
} * both;

static struct {
	int rank;
	enum habit habit;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	bool armed;
	uint32_t sent, completed, received;
	uint8_t out[QUEUE_DEPTH][5000], in[5000];
} own;

static void (*childs_ending)(void);

/* Each size takes another way through a ring, or over the network. */
static size_t size_of(uint32_t message)
{
	static const size_t sizes[] = { 8, 8, 8, 8, 3, 32, 33, 1024, 0, 4096, 5000 };

	return message < ROUNDS / 2 ? sizes[message % (sizeof(sizes) / sizeof(*sizes))] : 8;
}

static void meet(int stage)
{
	__atomic_store_n(&both->ready[own.rank], stage, __ATOMIC_SEQ_CST);
	await(__atomic_load_n(&both->ready[!own.rank], __ATOMIC_SEQ_CST) >= stage);
}

static void open_end(void)
{
	struct ibv_pd *pd = open_pd();

	own.channel = ibv_create_comp_channel(pd->context);
	own.cq = ibv_create_cq(pd->context, 4 * QUEUE_DEPTH, NULL, own.channel, 0);
	own.mr = ibv_reg_mr(pd, &own, sizeof(own), EVERY_RIGHT);
	own.qp = new_qp(pd, own.cq);
	both->qpns[own.rank] = own.qp->qp_num;
	meet(1);
	connect_qp(own.qp, both->qpns[!own.rank], TIMEOUT);
	require(!post_receive(own.qp, 0, own.mr, own.in, sizeof(own.in)));
	meet(2);
}

static void take_event(void)
{
	struct ibv_cq *cq;
	void *unused;

	require(!ibv_get_cq_event(own.channel, &cq, &unused) && cq == own.cq);
	ibv_ack_cq_events(cq, 1);
	own.armed = false;
}

static bool is_readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, milliseconds) == 1;
}

static struct ibv_wc next_completion(void)
{
	double began = clock_seconds();
	struct ibv_wc wc;

	while (!ibv_poll_cq(own.cq, 1, &wc)) {
		if (own.habit == POLLS) {
			require(clock_seconds() - began < PATIENCE_SECONDS);
			continue;
		}
		if (!own.armed) {
			own.armed = !ibv_req_notify_cq(own.cq, 0);
			continue;
		}
		require(own.habit == BLOCKS ||
			is_readable(own.channel->fd, PATIENCE_SECONDS * 1000));
		take_event();
	}
	require(wc.status == IBV_WC_SUCCESS);
	own.completed += wc.opcode == IBV_WC_SEND;
	return wc;
}

static void send_next(void)
{
	uint8_t *bytes = own.out[own.sent % QUEUE_DEPTH];

	write_pattern(bytes, size_of(own.sent), own.sent);
	require(!post_send(own.qp, 0, own.mr, bytes, size_of(own.sent)));
	own.sent++;
}

static void receive_next(void)
{
	struct ibv_wc wc;

	while ((wc = next_completion()).opcode != IBV_WC_RECV)
		;
	/* As on a card, a send completes before the answer to it. */
	require(own.completed == own.sent);
	require(wc.byte_len == size_of(own.received) &&
		has_pattern(own.in, wc.byte_len, own.received));
	own.received++;
}

static void receive_again(void)
{
	require(!post_receive(own.qp, 0, own.mr, own.in, sizeof(own.in)));
}

static void converse(void)
{
	open_end();
	/* A readable descriptor with no event then fails the call, and does not hang it. */
	if (own.habit == HAS_EVENT_LOOP)
		fcntl(own.channel->fd, F_SETFL, O_NONBLOCK);
	for (int round = 0; round < ROUNDS; round++) {
		if (!own.rank)
			send_next();
		receive_next();
		receive_again();
		if (own.rank)
			send_next();
	}
}

static void be_child(void)
{
	own.rank = 1;
	converse();
	childs_ending();
}

static pid_t converse_with_child(enum habit habit, void (*ending)(void))
{
	both = shared_memory(sizeof(*both));
	own.habit = habit;
	childs_ending = ending;

	pid_t child = start_child(be_child);

	converse();
	return child;
}

static void finish(void)
{
	next_completion();
}

CHILD_TEST(two_event_loops_lose_no_wake_up)
{
	require(!await_child(converse_with_child(HAS_EVENT_LOOP, finish)));
}

CHILD_TEST(nor_do_two_threads_that_block)
{
	require(!await_child(converse_with_child(BLOCKS, finish)));
}

static void answer_on(void)
{
	for (int round = 0; round < ROUNDS / 3; round++) {
		receive_next();
		receive_again();
		send_next();
	}
	finish();
}

CHILD_TEST(a_send_completes_first_even_if_the_network_begins_to_cut_datagrams)
{
	if (!on_network())
		return;

	pid_t child = converse_with_child(POLLS, answer_on);

	/* NOLINTNEXTLINE(cert-env33-c) */
	require(!system("ASAN_OPTIONS=detect_leaks=0 ip link set lo gso_max_segs 1"));
	for (int round = 0; round < ROUNDS / 3; round++) {
		send_next();
		receive_next();
		receive_again();
	}
	require(!await_child(child));
	/* NOLINTNEXTLINE(cert-env33-c) */
	require(!system("ASAN_OPTIONS=detect_leaks=0 ip link set lo gso_max_segs 65535"));
}

static int last_signal;

static void end_at_next_message(void)
{
	receive_next();
	if (last_signal)
		raise(last_signal);
	syscall(SYS_exit_group, 0);
}

static pid_t expect_last_ack(int signal)
{
	last_signal = signal;

	pid_t child = converse_with_child(POLLS, end_at_next_message);

	send_next();
	next_completion();
	return child;
}

CHILD_TEST(an_ack_survives_an_exit_without_farewell)
{
	require(!await_child(expect_last_ack(0)));
}

CHILD_TEST(and_sigkill)
{
	require(WIFSIGNALED(await_child(expect_last_ack(SIGKILL))));
}

CHILD_TEST(and_a_breakpoint)
{
	/* A ring's index waits for the process, which a peer on the same host can afford. */
	if (!on_network())
		return;

	pid_t child = expect_last_ack(SIGSTOP);

	await(is_stopped(child));
	kill(child, SIGCONT);
	require(!await_child(child));
}

static void stop_armed(void)
{
	require(!ibv_req_notify_cq(own.cq, 0));
	both->channel_fd = own.channel->fd;
	raise(SIGSTOP);
}

static void stop_for_two_messages(void)
{
	finish();
	stop_armed();
	take_event();
	require(ibv_poll_cq(own.cq, 1, &(struct ibv_wc){ 0 }) == 1 &&
		has_pattern(own.in, size_of(ROUNDS), ROUNDS));
	meet(3);

	/* No receive is posted for the second. */
	stop_armed();
}

/* With every thread of the receiver stopped, only the sender can have done it. */
CHILD_TEST(a_sender_rings_the_channel_only_for_a_message_that_will_complete)
{
	char path[64];

	if (on_network())
		return;

	pid_t child = converse_with_child(POLLS, stop_for_two_messages);

	await(is_stopped(child));
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", child, both->channel_fd);

	int fd = open(path, O_RDONLY | O_NONBLOCK);

	require(fd >= 0 && !is_readable(fd, 0));
	send_next();
	require(is_readable(fd, 0));
	kill(child, SIGCONT);
	next_completion();
	meet(3);

	await(is_stopped(child));
	send_next();
	require(!is_readable(fd, 0));
	kill(child, SIGCONT);
	require(!await_child(child));
}
