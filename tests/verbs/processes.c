/* Peers in other processes and threads, and what their ends do to a connection. */
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "rig.h"

static int socket_to_peer;

static uint32_t exchange(uint32_t value)
{
	assert_int_equal(write(socket_to_peer, &value, 4), 4);
	assert_int_equal(read(socket_to_peer, &value, 4), 4);
	return value;
}

/* The child is `b`, in the context and the region that it inherits. */
static pid_t fork_peer(void (*child)(void))
{
	int sockets[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	pid_t pid = fork();
	struct end *own = pid ? &a : &b;

	if (!pid)
		setenv("CMOCKA_TEST_ABORT", "1", 1);
	socket_to_peer = sockets[!pid];
	close(sockets[!!pid]);
	create_qp(own);
	bring_up(own->qp, exchange(own->qp->qp_num), IBV_QPS_RTS);
	for (int i = 0; i < DEPTH; i++)
		assert_ok(post_recv(own->qp, i, span(own, 500000, 100000)));
	exchange(0);
	if (!pid) {
		child();
		_exit(0);
	}
	return pid;
}

static int reap(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	close(socket_to_peer);
	return status;
}

static void wait_for_parent(void)
{
	exchange(0);
}

TEST(a_peer_that_calls_no_verb_serves_writes_and_reads)
{
	pid_t pid = fork_peer(wait_for_parent);
	struct ibv_sge back = span(&a, 400000, 400000);

	post_op(IBV_WR_RDMA_WRITE, 0, 400000);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_READ, &back, 0)));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(a.buffer, a.buffer + 400000, 400000);
	/* The child's pages are its own. */
	assert_true(all_zero(b.buffer, 400000));
	exchange(0);
	assert_ok(reap(pid));
}

TEST(a_fork_leaves_the_parents_connections_alone)
{
	open_pair();
	pid_t pid = fork();
	if (!pid)
		_exit(post(a.qp, request(IBV_WR_SEND, NULL, 0)) != EIO || ibv_destroy_qp(b.qp) ||
		      ibv_close_device(rig.context));

	int status;
	assert_true(waitpid(pid, &status, 0) == pid && !status);
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
}

/* A ping-pong first, so that acknowledgements have begun to wait for answers. */
static void answer_then_leave(void)
{
	for (int i = 0; i < 20; i++) {
		done(b.cq);
		assert_ok(post(b.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }));
	}
	done(b.cq);
	if (on_udp())
		exit(0);
	raise(SIGKILL);
}

TEST(a_message_is_acknowledged_however_soon_its_receiver_ends)
{
	pid_t pid = fork_peer(answer_then_leave);

	for (int i = 0; i < 20; i++) {
		assert_ok(post(a.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }));
		done(a.cq);
	}
	post_op(IBV_WR_SEND, 0, 8);
	assert_int_equal(done(a.cq).opcode, IBV_WC_SEND);
	reap(pid);
}

TEST(a_killed_peer_uses_up_the_retries)
{
	rig.attr.timeout = 10;
	pid_t pid = fork_peer(wait_for_parent);

	kill(pid, SIGSTOP);
	waitpid(pid, NULL, WUNTRACED);
	post_op(IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE);
	kill(pid, SIGKILL);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	reap(pid);
}

TEST(a_stopped_peer_only_delays_its_partner)
{
	/* On the network a stopped peer is a silent one, and needs a long timeout. */
	rig.attr.timeout = on_udp() ? 18 : 8;
	rig.attr.retry_cnt = on_udp() ? 7 : 0;
	pid_t pid = fork_peer(wait_for_parent);

	kill(pid, SIGSTOP);
	waitpid(pid, NULL, WUNTRACED);
	post_op(IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE);
	assert_true(stays_empty(a.cq) && stays_empty(a.cq));
	kill(pid, SIGCONT);
	done(a.cq);
	exchange(0);
	assert_ok(reap(pid));
}

#define THREADS 4
#define ADDS 3000

static void *add_many(void *argument)
{
	struct end *end = argument;
	struct ibv_sge sge = span(end, 0, 8);
	struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	add.wr.atomic.compare_add = 1;
	for (int i = 0; i < ADDS; i++) {
		assert_ok(post(end->qp, add));
		if (i % 64 == 0)
			assert_ok(ibv_dereg_mr(ibv_reg_mr(rig.pd, a.buffer, 8, 0)));
		done(end->cq);
	}
	return NULL;
}

TEST(threads_on_shared_and_separate_qps_lose_no_atomic)
{
	pthread_t threads[THREADS];
	struct end ends[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		if (i % 2 == 0) {
			a.cq = ibv_create_cq(rig.context, 16, NULL, NULL, 0);
			b.cq = ibv_create_cq(rig.context, 16, NULL, NULL, 0);
			open_pair();
		}
		ends[i] = a;
		ends[i].buffer += 64 * i;
	}
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, add_many, &ends[i]);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(*(uint64_t *)b.buffer, THREADS * ADDS);
}

TEST(ten_thousand_connected_qps_all_work)
{
	static struct ibv_qp *senders[5000];

	rig.init.cap = (struct ibv_qp_cap){ 2, 2, 1, 1, 0 };
	b.cq = a.cq;
	for (size_t i = 0; i < COUNT(senders); i++) {
		open_pair();
		senders[i] = a.qp;
	}
	for (size_t i = 0; i < COUNT(senders); i++) {
		a.qp = senders[i];
		post_op(IBV_WR_RDMA_WRITE, 8 * i, 8);
		for (int left = i % 100 == 99 ? 100 : 0; left; left--)
			done(a.cq);
	}
	assert_memory_equal(a.buffer, b.buffer, 8 * COUNT(senders));
}
