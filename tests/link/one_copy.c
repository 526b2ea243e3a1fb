/* Large messages between two processes, which go by reference wherever the host allows that. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "verbs/rerun.h"
#include "verbs/rig.h"

#define MIB (1U << 20)
#define SIZE (6 * MIB)
#define POISON 0xdd
#define ROUNDS 8
#define COUNTER "hw_counters/rx_one_copy_bytes"

/* The memory is shared only so that the parent can check both ends. */
static struct side {
	uint8_t *memory;
	struct ibv_mr *mr;
	uint32_t rkey; /* the other side's */
	struct end *end;
} parent, child, *self;
static int control;
static pid_t peer;

static uint32_t exchange(uint32_t value)
{
	assert_int_equal(write(control, &value, 4), 4);
	assert_int_equal(read(control, &value, 4), 4);
	return value;
}

static struct ibv_sge part(size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)self->memory + offset, length, self->mr->lkey };
}

static void post_parts(enum ibv_wr_opcode opcode, struct ibv_sge *list, int count, size_t offset)
{
	const struct side *other = self == &parent ? &child : &parent;

	assert_ok(post(self->end->qp,
		       (struct ibv_send_wr){
			       .sg_list = list,
			       .num_sge = count,
			       .opcode = opcode,
			       .send_flags = IBV_SEND_SIGNALED,
			       .wr.rdma = { (uintptr_t)other->memory + offset, self->rkey } }));
}

static void post_whole(enum ibv_wr_opcode opcode)
{
	post_parts(opcode, (struct ibv_sge[]){ part(0, SIZE) }, 1, 0);
}

static uint8_t *shared_memory(uint8_t *old)
{
	return memset(
		old ?: mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
		0, SIZE);
}

/* The first large message lets both ends find out that they reach each other. */
static void connect_to_child(void (*act)(void))
{
	int sockets[2];

	parent = (struct side){ shared_memory(parent.memory), .end = &a };
	child = (struct side){ shared_memory(child.memory), .end = &b };
	assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
	peer = fork();
	self = peer ? &parent : &child;
	if (!peer) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	}
	control = sockets[!peer];
	close(sockets[!!peer]);
	self->mr = ibv_reg_mr(rig.pd, self->memory, SIZE, ALL_RIGHTS | IBV_ACCESS_MW_BIND);
	create_qp(self->end);
	bring_up(self->end->qp, exchange(self->end->qp->qp_num), IBV_QPS_RTS);
	self->rkey = exchange(self->mr->rkey);
	post_whole(IBV_WR_RDMA_WRITE);
	done(self->end->cq);
	exchange(0);
	if (!peer) {
		act();
		_exit(0);
	}
}

static void end_child(void)
{
	int status;

	exchange(0);
	assert_true(waitpid(peer, &status, 0) == peer && !status);
	close(control);
}

static void kill_child(void)
{
	assert_ok(kill(peer, SIGKILL));
	assert_int_equal(waitpid(peer, NULL, 0), peer);
	close(control);
}

static void stop_child(void)
{
	assert_ok(kill(peer, SIGSTOP));
	assert_int_equal(waitpid(peer, NULL, WUNTRACED), peer);
}

static void wait_for_parent(void)
{
	exchange(0);
}

/* Whether a child may copy from its parent, found out without urnic. */
static bool host_allows_one_copy(void)
{
	static char byte;
	struct iovec one = { &byte, 1 };
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit(process_vm_readv(getppid(), &one, 1, &one, 1, 0) != 1);
	return waitpid(pid, &status, 0) == pid && !status;
}

static void write_and_read_back(size_t offset, uint32_t length)
{
	struct ibv_sge list[] = { part(offset, length / 3), part(offset + length / 3, 5),
				  part(offset + length / 3 + 5, length - length / 3 - 5) };

	fill(parent.memory, SIZE, length);
	memset(child.memory, 0, SIZE);
	post_parts(IBV_WR_RDMA_WRITE, list, 3, offset);
	done(a.cq);
	assert_memory_equal(child.memory + offset, parent.memory + offset, length);
	assert_true(all_zero(child.memory, offset) &&
		    all_zero(child.memory + offset + length, SIZE - offset - length));

	memset(parent.memory, 0, SIZE);
	post_parts(IBV_WR_RDMA_READ, list, 3, offset);
	done(a.cq);
	assert_memory_equal(parent.memory, child.memory, SIZE);
}

static void expect_one_copy(bool expected)
{
	unsigned long before = read_counter(COUNTER);

	write_and_read_back(1, 5 * MIB + 777);
	if (expected)
		assert_in_range(read_counter(COUNTER) - before, 9 * MIB, 11 * MIB);
	else
		assert_int_equal(read_counter(COUNTER), before);
}

TEST(writes_and_reads_of_any_shape_arrive_whole_and_touch_nothing_else)
{
	bool allowed = host_allows_one_copy();

	connect_to_child(wait_for_parent);
	expect_one_copy(allowed);
	write_and_read_back(4096, MIB);
	write_and_read_back(4095, 2 * MIB + 1);
	end_child();
}

/* Each direction has 64 MiB and then 48 by reference, and then at least 48 through the ring. */
TEST(a_long_stream_tries_the_ring_too_and_stays_whole)
{
	bool allowed = host_allows_one_copy();

	connect_to_child(wait_for_parent);

	unsigned long before = read_counter(COUNTER);

	for (uint32_t i = 1; i <= 36; i++)
		write_and_read_back(i, 5 * MIB + i);
	assert_in_range((read_counter(COUNTER) - before) / MIB, allowed ? 2 * 100 : 0,
			allowed ? 2 * 132 : 0);
	end_child();
}

TEST(the_option_turns_it_off)
{
	if (!rerun_with("URNIC_ONE_COPY=Off"))
		return;
	connect_to_child(wait_for_parent);
	expect_one_copy(false);
	end_child();
}

static void receive_late_then_too_short(void)
{
	struct ibv_sge list[] = { part(0, 3 * MIB + 1), part(3 * MIB + 1, 3 * MIB - 1) };
	struct ibv_recv_wr *bad;

	while (!read_counter("hw_counters/out_of_buffer"))
		usleep(1000);
	assert_ok(
		ibv_post_recv(b.qp, &(struct ibv_recv_wr){ .sg_list = list, .num_sge = 2 }, &bad));
	assert_int_equal(done(b.cq).byte_len, SIZE);
	assert_memory_equal(child.memory, parent.memory, SIZE);
	assert_ok(post_recv(b.qp, 0, part(0, MIB)));
	expect(b.cq, IBV_WC_LOC_LEN_ERR);
	exchange(0);
}

TEST(a_send_waits_for_its_receive_and_fails_on_one_that_is_too_short)
{
	connect_to_child(receive_late_then_too_short);
	fill(parent.memory, SIZE, 3);
	post_whole(IBV_WR_SEND);
	done(a.cq);
	post_whole(IBV_WR_SEND);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
	end_child();
}

static void watch_last_byte(void)
{
	for (int round = 1; round <= ROUNDS; round++) {
		while (__atomic_load_n(&child.memory[SIZE - 1], __ATOMIC_ACQUIRE) != round)
			;
		for (size_t at = 0; at < SIZE; at += 4096)
			assert_int_equal(child.memory[at], round);
		exchange(0);
	}
	exchange(0);
}

TEST(the_last_byte_lands_last)
{
	connect_to_child(watch_last_byte);
	for (int round = 1; round <= ROUNDS; round++) {
		memset(parent.memory, round, SIZE);
		post_whole(IBV_WR_RDMA_WRITE);
		done(a.cq);
		exchange(0);
	}
	end_child();
}

TEST(memory_that_is_gone_gives_the_errors_that_it_gives_by_value)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		enum ibv_wc_status status;
	} cases[] = { { IBV_WR_RDMA_WRITE, IBV_WC_LOC_PROT_ERR },
		      { IBV_WR_RDMA_READ, IBV_WC_LOC_PROT_ERR } };

	for (size_t i = 0; i < COUNT(cases); i++) {
		connect_to_child(wait_for_parent);
		make_hole(parent.memory + MIB, 4096);
		post_whole(cases[i].opcode);
		expect(a.cq, cases[i].status);
		assert_ok(mprotect(parent.memory + MIB, 4096, PROT_READ | PROT_WRITE));
		end_child();
	}
}

static void lose_a_page(void)
{
	make_hole(child.memory + MIB, 4096);
	exchange(0);
	exchange(0);
}

TEST(so_does_the_peers)
{
	for (int reading = 0; reading < 2; reading++) {
		connect_to_child(lose_a_page);
		exchange(0);
		post_whole(reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
		expect(a.cq, IBV_WC_REM_ACCESS_ERR);
		end_child();
	}
}

/* Each of these gives the program its memory back. */
static void take_memory_back(int way)
{
	if (way % 4 == 0)
		assert_ok(ibv_dereg_mr(parent.mr));
	else if (way % 4 == 1)
		assert_ok(ibv_destroy_qp(a.qp));
	else
		assert_ok(move_to(a.qp, way % 4 == 2 ? IBV_QPS_RESET : IBV_QPS_ERR));
}

static enum ibv_wr_opcode childs_opcode;

/* Keeps two requests in flight until one fails, or the parent speaks. */
static void stream(void)
{
	struct ibv_wc wc = { 0 };

	post_whole(childs_opcode);
	post_whole(childs_opcode);
	while (!wc.status && !readable(control, 0))
		if (ibv_poll_cq(b.cq, 1, &wc) && !wc.status)
			post_whole(childs_opcode);
	stays_empty(b.cq);
	exchange(0);
}

static void let_it_run(int round)
{
	struct ibv_wc wc;

	for (double began = seconds(); seconds() - began < 0.001 + round * 0.0003;)
		ibv_poll_cq(a.cq, 0, &wc);
}

TEST(a_stopped_peer_neither_holds_up_nor_reads_memory_that_was_taken_back)
{
	childs_opcode = IBV_WR_RDMA_READ;
	for (int round = 0; round < ROUNDS; round++) {
		bool pushing = round >= ROUNDS / 2;

		connect_to_child(pushing ? wait_for_parent : stream);
		for (int i = 0; pushing && i < 8; i++)
			post_whole(IBV_WR_RDMA_WRITE);
		let_it_run(round % 4);
		stop_child();
		take_memory_back(round);
		memset(parent.memory, POISON, SIZE);
		assert_ok(kill(peer, SIGCONT));
		usleep(10000);
		end_child();
		assert_true(all_zero(child.memory, SIZE));
		while (ibv_poll_cq(a.cq, 1, &(struct ibv_wc){ 0 }))
			;
	}
}

TEST(nor_does_it_write_there)
{
	childs_opcode = IBV_WR_RDMA_WRITE;
	for (int round = 0; round < ROUNDS; round++) {
		connect_to_child(stream);
		let_it_run(round);
		stop_child();
		take_memory_back(round);
		memset(parent.memory, POISON, SIZE);
		assert_ok(kill(peer, SIGCONT));
		end_child();
		assert_null(memchr(parent.memory, 0, SIZE));
	}
}

#define READS 8

static void read_until_refused(void)
{
	struct ibv_wc wc;

	for (int i = 0; i < READS; i++)
		post_whole(IBV_WR_RDMA_READ);
	exchange(0);
	while (!(wc = next_wc(b.cq)).status)
		post_whole(IBV_WR_RDMA_READ);
	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	exchange(0);
}

TEST(a_read_whose_region_ends_midway_is_refused)
{
	for (int round = 0; round < 4 * ROUNDS; round++) {
		connect_to_child(read_until_refused);
		exchange(0);
		let_it_run(round % 4);
		assert_ok(ibv_dereg_mr(parent.mr));
		end_child();
		while (ibv_poll_cq(a.cq, 1, &(struct ibv_wc){ 0 }))
			;
	}
}

TEST(a_peer_that_is_killed_in_the_midst_fails_the_request)
{
	struct ibv_wc wc = { 0 };

	rig.attr.timeout = 10;
	connect_to_child(wait_for_parent);
	for (int i = 0; i < DEPTH; i++)
		post_whole(i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
	done(a.cq);
	kill_child();
	while (!wc.status)
		wc = next_wc(a.cq);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
}

static uint32_t filters_answer;

static void forbid_remote_copies(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, filters_answer),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	assert_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	assert_ok(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
			  &(struct sock_fprog){ COUNT(code), code }));
	/* In a container, the count of filters is trusted for 10 ms. */
	usleep(20000);
	exchange(0);
	exchange(0);
}

TEST(the_ring_takes_over_when_a_program_forbids_itself_those_calls_even_on_pain_of_death)
{
	static const uint32_t answers[] = { SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ERRNO | EPERM };

	for (size_t i = 0; i < COUNT(answers); i++) {
		filters_answer = answers[i];
		connect_to_child(forbid_remote_copies);
		exchange(0);
		write_and_read_back(1, 5 * MIB);
		write_and_read_back(1, 4 * MIB);
		end_child();
	}
}

TEST(the_doctor_names_the_path)
{
	bool allowed = host_allows_one_copy();

	assert_ok(urnic("doctor"));
	expect_line(allowed ? "^ok .*take one copy" : "^advice .*take two copies");
	assert_ok(urnic("doctor --one-copy off"));
	expect_line("^advice .*take two copies, through the ring: --one-copy is off");
	assert_int_equal(urnic("run --one-copy sometimes true"), 2);
	expect_line("auto, off or allow-ptrace");
}
