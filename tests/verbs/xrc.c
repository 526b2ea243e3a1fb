/* XRC, within a process and between several. `a` sends. */
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "xrc_rig.h"

#define MESSAGE 5000

static int file, socket_to_peer;
static struct ibv_xrcd *xrcd;
static struct ibv_srq *srq;

static void open_side(void)
{
	xrcd = open_domain(file, O_CREAT);
	assert_non_null(xrcd);
	srq = create_srq(xrcd, rig.pd, b.cq);
}

static void open_all(void)
{
	file = memfd_create("domain", MFD_CLOEXEC);
	open_side();
	b.qp = create_target(xrcd);
	connect_sender(b.qp);
}

TEST(each_request_reaches_the_srq_that_it_names_with_that_srqs_pd)
{
	struct ibv_pd *pd = ibv_alloc_pd(rig.context);
	struct ibv_cq *cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, b.buffer, BUFFER_SIZE, ALL_RIGHTS);

	open_all();

	struct ibv_srq *other = create_srq(xrcd, pd, cq);
	struct ibv_sge all = span(&a, 0, 300000), back = span(&a, 500000, 300000),
		       old = span(&a, 900000, 8);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE_WITH_IMM, &all, 200000),
			   read = request(IBV_WR_RDMA_READ, &back, 200000),
			   add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &old, 900000);

	give_receive(srq, 1, span(&b, 0, 100000));
	give_receive(other, 2, (struct ibv_sge){ 0 });
	write.wr.rdma.rkey = mr->rkey;
	write.imm_data = 77;
	add.wr.atomic.compare_add = 5;
	send_to(number_of(srq), 0, 100000);
	post_to(number_of(other), write);
	post_to(number_of(srq), read);
	post_to(number_of(srq), add);
	for (int i = 0; i < 4; i++)
		done(a.cq);

	struct ibv_wc first = done(b.cq), second = done(cq);

	assert_true(first.wr_id == 1 && first.byte_len == 100000 && first.qp_num == b.qp->qp_num);
	assert_true(second.wr_id == 2 && second.imm_data == 77 &&
		    second.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
	assert_memory_equal(b.buffer, a.buffer, 100000);
	assert_memory_equal(a.buffer + 500000, a.buffer, 300000);
	assert_int_equal(*(uint64_t *)(b.buffer + 900000), 5);

	post_to(number_of(other), read);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
	assert_int_equal(state_of(b.qp), IBV_QPS_ERR);
	reconnect();
	post_to(number_of(srq), read);
	done(a.cq);
}

TEST(a_batch_must_name_its_srq_and_waits_for_a_receive)
{
	rig.init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	rig.init.send_ops_flags = IBV_QP_EX_WITH_SEND;
	open_all();

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int named = 0; named < 2; named++) {
		ibv_wr_start(qp);
		ibv_wr_send(qp);
		if (named)
			ibv_wr_set_xrc_srqn(qp, number_of(srq));
		with_data(qp, 0, MESSAGE);
		assert_int_equal(ibv_wr_complete(qp), named ? 0 : EINVAL);
	}
	assert_true(stays_empty(a.cq));
	give_receive(srq, 1, span(&b, 0, MESSAGE));
	done(b.cq);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, MESSAGE);
}

TEST(an_srq_of_another_domain_is_refused)
{
	open_all();

	struct ibv_srq *foreign = create_srq(open_domain(-1, O_CREAT), rig.pd, b.cq);

	give_receive(foreign, 1, span(&b, 0, MESSAGE));
	send_to(number_of(foreign), 0, MESSAGE);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
	expect_event(IBV_EVENT_QP_REQ_ERR, b.qp);
	assert_ok(ibv_destroy_srq(foreign));
	assert_true(all_zero(b.buffer, MESSAGE));
}

TEST(wrong_requests_get_the_errors_of_linux)
{
	struct ibv_recv_wr *bad, receive = { 0 };

	file = memfd_create("domain", MFD_CLOEXEC);
	assert_fails(open_domain(file, 0), EAGAIN);
	assert_fails(open_domain(9999, O_CREAT), EBADF);
	open_side();
	assert_fails(open_domain(file, O_CREAT | O_EXCL), EINVAL);

	struct ibv_xrcd *same = open_domain(file, 0), *other = open_domain(-1, O_CREAT);
	struct ibv_qp *target = create_target(xrcd), *handle = open_target(same, target->qp_num);
	uint32_t qpn = target->qp_num;

	assert_fails(open_target(other, qpn), EINVAL);
	assert_int_equal(post(target, request(IBV_WR_SEND, NULL, 0)), EINVAL);
	assert_int_equal(ibv_post_recv(target, &receive, &bad), EINVAL);
	assert_int_equal(move_to(target, IBV_QPS_RTR), EINVAL);
	assert_true(!move_to(target, IBV_QPS_INIT) && state_of(handle) == IBV_QPS_INIT);
	rig.init.send_cq = rig.init.recv_cq = a.cq;
	rig.init.srq = srq;
	assert_fails(ibv_create_qp_ex(rig.context, &rig.init), EINVAL);
	assert_true(ibv_close_xrcd(xrcd) == EBUSY && ibv_destroy_cq(b.cq) == EBUSY);
	assert_true(!ibv_destroy_qp(target) && state_of(handle) == IBV_QPS_INIT &&
		    !ibv_destroy_qp(handle));
	assert_fails(open_target(same, qpn), EINVAL);
	assert_true(!ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd) && !ibv_close_xrcd(same));
	assert_fails(open_domain(file, 0), EAGAIN);
}

static uint32_t exchange(uint32_t value)
{
	assert_int_equal(write(socket_to_peer, &value, 4), 4);
	assert_int_equal(read(socket_to_peer, &value, 4), 4);
	return value;
}

/* The child has a context, a handle to the file's domain and an SRQ of its own. */
static pid_t fork_peer(void (*child)(void))
{
	int sockets[2];

	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));

	pid_t pid = fork();

	socket_to_peer = sockets[!pid];
	close(sockets[!!pid]);
	if (pid)
		return pid;
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	rig_open();
	open_side();
	child();
	_exit(0);
}

static int reap(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	close(socket_to_peer);
	return status;
}

/* It gets every other message. */
static void take_messages(uint32_t first)
{
	for (uint32_t i = first; i < DEPTH; i += 2) {
		assert_int_equal(done(b.cq).wr_id, i);
		assert_memory_equal(b.buffer + (size_t)i * MESSAGE, a.buffer + (size_t)i * MESSAGE,
				    MESSAGE);
	}
}

static void give_receives(uint32_t first)
{
	for (uint32_t i = first; i < DEPTH; i += 2)
		give_receive(srq, i, span(&b, (size_t)i * MESSAGE, MESSAGE));
}

static void receive_odd_ones(void)
{
	give_receives(1);
	exchange(number_of(srq));
	take_messages(1);
	exchange(0);
}

TEST(one_receive_qp_delivers_to_the_srqs_of_two_processes)
{
	open_all();

	pid_t pid = fork_peer(receive_odd_ones);
	uint32_t numbers[] = { number_of(srq), exchange(0) };

	give_receives(0);
	for (uint32_t i = 0; i < DEPTH; i++)
		send_to(numbers[i % 2], (size_t)i * MESSAGE, MESSAGE);
	for (uint32_t i = 0; i < DEPTH; i++)
		done(a.cq);
	take_messages(0);
	exchange(0);
	assert_ok(reap(pid));
}

static void create_and_wait(void)
{
	exchange(create_target(xrcd)->qp_num);
	pause();
}

TEST(a_receive_qp_outlives_its_killed_creator_while_another_process_holds_it)
{
	file = memfd_create("domain", MFD_CLOEXEC);
	open_side();

	pid_t pid = fork_peer(create_and_wait);
	uint32_t qpn = exchange(0);

	b.qp = open_target(xrcd, qpn);
	assert_non_null(b.qp);
	connect_sender(b.qp);
	assert_true(!kill(pid, SIGKILL) && WIFSIGNALED(reap(pid)));
	give_receives(0);
	for (uint32_t i = 0; i < DEPTH; i += 2)
		send_to(number_of(srq), (size_t)i * MESSAGE, MESSAGE);
	take_messages(0);
	assert_ok(ibv_destroy_qp(b.qp));
	/* The agent learns of the death in its own time. */
	for (double began = seconds(); (b.qp = open_target(xrcd, qpn)); usleep(1000))
		assert_true(!ibv_destroy_qp(b.qp) && seconds() - began < 30);
}

static void hold_and_await_the_error(void)
{
	struct ibv_qp *target = open_target(xrcd, exchange(0));

	assert_int_equal(state_of(target), IBV_QPS_RTS);
	exchange(0);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, target);
	assert_int_equal(state_of(target), IBV_QPS_ERR);
}

TEST(every_holder_hears_of_an_error)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, BUFFER_SIZE);

	open_all();

	pid_t pid = fork_peer(hold_and_await_the_error);

	exchange(b.qp->qp_num);
	exchange(0);
	post_to(number_of(srq), wr);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
	assert_ok(reap(pid));
}

TEST(a_domain_holds_its_file_however_that_was_opened_but_not_its_locks)
{
	static const int modes[] = { O_RDONLY, O_WRONLY, O_RDWR };

	/* On ext4, a new file gets the inode that was freed last. */
	for (size_t i = 0; i < 2 * COUNT(modes); i++) {
		char path[] = "/var/tmp/urnic-xrcd-XXXXXX";
		int made = mkstemp(path), fd = open(path, modes[i / 2]);

		assert_true(made >= 0 && !unlink(path) && !flock(fd, LOCK_EX));
		assert_non_null(open_domain(fd, O_CREAT | O_EXCL));
		assert_true(!close(fd) && !flock(made, LOCK_EX | LOCK_NB) && !close(made));
	}
}
