/* What the scripts beside this file trace. Each runs one of these by its name. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "verbs/rerun.h"
#include "verbs/rig.h"

#define THREADS 4

static void send_one(uint32_t length)
{
	assert_ok(post_recv(b.qp, 7, span(&b, 0, BUFFER_SIZE)));
	post_op(IBV_WR_SEND, 0, length);
	done(a.cq);
	done(b.cq);
}

TEST(operations)
{
	struct ibv_sge sge;

	open_pair();
	/* The second small one takes the fast path. */
	send_one(8);
	send_one(9);
	send_one(BUFFER_SIZE);
	sge = span(&a, 0, 10);

	struct ibv_send_wr unsignalled = request(IBV_WR_RDMA_WRITE, &sge, 0);

	unsignalled.send_flags = 0;
	assert_ok(post(a.qp, unsignalled));
	post_op(IBV_WR_RDMA_READ, 0, BUFFER_SIZE);
	post_op(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	done(a.cq);
	done(a.cq);
}

/* The fast path sends these in one go, and they arrive and complete together. */
TEST(chain)
{
	struct ibv_send_wr requests[8];
	struct ibv_sge lists[COUNT(requests)];

	open_pair();
	send_one(20);
	for (uint32_t i = 0; i < COUNT(requests); i++) {
		lists[i] = span(&a, 0, i + 1);
		requests[i] = request(i % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, &lists[i], 100);
		requests[i].next = i + 1 < COUNT(requests) ? &requests[i + 1] : NULL;
		requests[i].send_flags = i % 2 ? IBV_SEND_SIGNALED : 0;
		assert_ok(i % 2 ? post_recv(b.qp, 7, span(&b, 0, 8)) : 0);
	}
	assert_ok(post(a.qp, *requests));
	for (uint32_t i = 0; i < COUNT(requests) / 2; i++) {
		done(a.cq);
		done(b.cq);
	}
}

TEST(datagrams)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();

	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.wr.ud.ah = make_ah();
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	for (int i = 0; i < 3; i++) {
		assert_ok(post_recv(b.qp, 7, span(&b, 0, 200)) | post(a.qp, wr));
		done(a.cq);
		done(b.cq);
	}
	assert_ok(ibv_destroy_ah(wr.wr.ud.ah));
}

static void send_without_receive(void)
{
	unsigned long before = read_counter("hw_counters/rnr_nak_retry_err");

	post_op(IBV_WR_SEND, 0, 20);
	for (double began = seconds(); read_counter("hw_counters/rnr_nak_retry_err") < before + 2;)
		assert_true(seconds() - began < 60 && stays_empty(a.cq));
}

TEST(late_receive)
{
	open_pair();
	send_without_receive();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 20)));
	done(a.cq);
	done(b.cq);
}

TEST(hang)
{
	open_pair();
	send_one(8);
	send_without_receive();
	printf("hangs as %d\n", getpid());
	fflush(stdout);
	sleep(100);
}

TEST(failure)
{
	open_pair();
	assert_ok(urnic("fault hold %#x", a.qp->qp_num) | urnic("fault release"));

	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	wr.wr.rdma.rkey = ~wr.wr.rdma.rkey;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_null(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1));
	assert_ok(urnic("fault port-down") | urnic("fault port-up"));
}

/* With --strict the kernel brings in and clears every page, which cannot be quick. */
TEST(registration)
{
	const size_t size = 64 << 20;
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(rig.pd, memory, size, IBV_ACCESS_LOCAL_WRITE);

	assert_non_null(mr);
	assert_ok(ibv_dereg_mr(mr) | munmap(memory, size));
}

static void *write_some(void *unused)
{
	for (uint32_t i = 0; i < DEPTH / THREADS; i++)
		post_op(IBV_WR_RDMA_WRITE, 0, 0);
	return unused;
}

TEST(threads)
{
	pthread_t threads[THREADS];

	open_pair();
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_create(&threads[i], NULL, write_some, NULL));
	for (int i = 0; i < DEPTH; i++)
		done(a.cq);
	for (int i = 0; i < THREADS; i++)
		assert_ok(pthread_join(threads[i], NULL));
}

TEST(flood)
{
	open_pair();
	for (int i = 0; i < 10000; i++)
		send_one(8);
	send_one(77);
}

TEST(forked)
{
	int status;

	open_pair();
	send_one(1);

	pid_t child = fork();

	if (!child) {
		rig_open();
		open_pair();
		send_one(2);
		_exit(0);
	}
	assert_true(waitpid(child, &status, 0) == child && !status);
	send_one(3);
}
