/* urnic's copies beside the program's own kernels, frees, graphs, forks and exit. */
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>

#include "kit.h"

#define DATA 100000
#define ROUNDS 10

static struct buffer near, gpu;

static void begin(void)
{
	open_gpu_pair(0);
	near = in_host(&a);
	fill(near.bytes, BUFFER_SIZE, 1);
}

static int rounds_seen;

/* The flag lies right behind the data, where the two could be taken for one copy. */
static void check_rounds(void *unused)
{
	(void)unused;
	for (uint64_t round = 1; round <= ROUNDS; round++) {
		if (!spin_until(gpu.bytes + DATA, round) || load_word(gpu.bytes) != round ||
		    load_word(gpu.bytes + DATA / 2) != round)
			break;
		__atomic_store_n(&rounds_seen, (int)round, __ATOMIC_RELEASE);
	}
}

static void *send_rounds(void *as_one_message)
{
	uint64_t *words = (void *)near.bytes;

	for (int round = 1; round <= ROUNDS; round++) {
		words[0] = words[DATA / 16] = words[DATA / 8] = (uint64_t)round;
		move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, as_one_message ? DATA + 8 : DATA);
		if (!as_one_message) {
			move(IBV_WR_RDMA_WRITE, &near, &gpu, DATA, 8);
			done(a.cq);
		}
		done(a.cq);
		await(__atomic_load_n(&rounds_seen, __ATOMIC_ACQUIRE) == round);
	}
	return NULL;
}

static pthread_t start_rounds(bool as_one_message)
{
	pthread_t sender;

	rounds_seen = 0;
	standin_launch(NULL, check_rounds, NULL);
	assert_ok(pthread_create(&sender, NULL, send_rounds, as_one_message ? &gpu : NULL));
	return sender;
}

TEST(a_kernel_sees_the_data_before_its_flag_while_the_program_synchronises)
{
	begin();
	gpu = in_gpu(MIB);

	pthread_t sender = start_rounds(false);

	assert_ok(cuCtxSynchronize());
	pthread_join(sender, NULL);
	assert_int_equal(rounds_seen, ROUNDS);
}

TEST(a_kernel_sees_the_last_bytes_last_while_the_program_registers_and_frees)
{
	begin();
	gpu = in_gpu(MIB);

	uint64_t other = allocate(DATA);
	pthread_t sender = start_rounds(true);

	assert_ok(ibv_dereg_mr(registered(other, DATA).mr));
	assert_ok(cuMemFree_v2(other));
	pthread_join(sender, NULL);
	assert_int_equal(rounds_seen, ROUNDS);
}

TEST(a_graph_that_is_being_captured_is_not_spoilt)
{
	struct cu_stream *stream;
	int mode = CU_CAPTURE_GLOBAL;
	void *graph;

	begin();

	uint64_t address = allocate(DATA);

	assert_ok(cuStreamCreate(&stream, CU_NON_BLOCKING));
	assert_ok(cuStreamBeginCapture_v2(stream, CU_CAPTURE_GLOBAL));
	gpu = registered(address, DATA);
	write_and_check(&near, &gpu, 0, DATA);
	assert_ok(cuStreamEndCapture(stream, &graph));
	assert_ok(cuThreadExchangeStreamCaptureMode(&mode));
	assert_int_equal(mode, CU_CAPTURE_GLOBAL);
}

static bool returned;

static void *resume_later(void *unused)
{
	(void)unused;
	usleep(30000);

	bool early = __atomic_load_n(&returned, __ATOMIC_ACQUIRE);

	standin_pause(false);
	return early ? &returned : NULL;
}

static int revoke_access(int way, struct ibv_mw *window)
{
	if (window)
		return ibv_dealloc_mw(window);
	if (way == 2)
		return ibv_rereg_mr(gpu.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				    IBV_ACCESS_LOCAL_WRITE);
	return way ? ibv_destroy_qp(b.qp) : ibv_dereg_mr(gpu.mr);
}

TEST(each_verb_that_revokes_access_waits_for_the_copy)
{
	for (int way = 0; way < 4; way++) {
		pthread_t thread;
		void *early;

		begin();
		gpu = in_gpu(DATA);
		assert_ok(ibv_rereg_mr(gpu.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				       ALL_RIGHTS | IBV_ACCESS_MW_BIND));

		struct ibv_mw *window = way == 3 ? bound_window(&gpu, DATA) : NULL;
		struct buffer target = gpu;

		target.mr = &(struct ibv_mr){ .rkey = window ? window->rkey : gpu.mr->rkey };
		returned = false;
		stall_gpu();
		move(IBV_WR_RDMA_WRITE, &near, &target, 0, 1000);
		await_stalled_copy();
		assert_ok(pthread_create(&thread, NULL, resume_later, NULL));
		assert_ok(revoke_access(way, window));
		__atomic_store_n(&returned, true, __ATOMIC_RELEASE);
		assert_memory_equal(gpu.bytes, near.bytes, 1000);
		pthread_join(thread, &early);
		assert_null(early);
		done(a.cq);
	}
}

static void *destroy_qp(void *qp)
{
	return ibv_destroy_qp(qp) ? qp : NULL;
}

TEST(a_destruction_that_waits_holds_up_no_other_verb)
{
	pthread_t thread;
	void *failed;

	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	await_stalled_copy();
	assert_ok(pthread_create(&thread, NULL, destroy_qp, b.qp));
	assert_true(stays_empty(a.cq));
	open_pair();
	standin_pause(false);
	pthread_join(thread, &failed);
	assert_null(failed);
	done(a.cq);
}

TEST(why_names_a_copy_that_does_not_end)
{
	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	await_stalled_copy();
	assert_true(urnic("why"));
	standin_pause(false);
	expect_line("waits for a copy to or from GPU memory");
	done(a.cq);
}

TEST(a_send_that_is_repeated_needs_its_key_again)
{
	begin();
	gpu = in_gpu(DATA);

	struct ibv_sge sge = part(&gpu, 0, DATA);

	assert_ok(post(a.qp, aimed(IBV_WR_SEND, &sge, &near, 0)));
	assert_true(stays_empty(a.cq));
	assert_ok(ibv_dereg_mr(gpu.mr));
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
}

TEST(a_forked_child_gets_errors_and_leaves_its_parent_alone)
{
	int status;

	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	await_stalled_copy();

	pid_t child = fork();

	if (!child) {
		struct ibv_cq *cq = ibv_create_cq(rig.context, 10, NULL, NULL, 0);

		a.cq = b.cq = cq;
		open_pair();
		move(IBV_WR_RDMA_WRITE, &gpu, &near, 0, 1000);
		_exit(next_wc(cq).status != IBV_WC_LOC_PROT_ERR ||
		      ibv_reg_mr(rig.pd, (void *)gpu.address, 8, 0) || ibv_dereg_mr(gpu.mr));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	standin_pause(false);
	assert_int_equal(status, 0);
	done(a.cq);
	write_and_check(&near, &gpu, 0, DATA);
}

static void write_after_cuda_has_ended(void)
{
	struct ibv_wc wc;

	if (!gpu.mr)
		return;
	/* The copy that was under way at exit() has got through. */
	if (ibv_poll_cq(a.cq, 1, &wc) < 0 || memcmp(gpu.bytes, near.bytes, 1000) != 0)
		_exit(2);
	open_pair();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	while (!next_wc(a.cq).status)
		;
	fputs("1 test(s) has had its error\n", stderr);
	_exit(0);
}

TEST(exit_lets_copies_land_and_later_ones_fail_quietly)
{
	pthread_t thread;

	if (!rerun_with("")) {
		expect_line("has had its error");
		assert_null(strstr(printed, "CUDA_ERROR"));
		return;
	}
	atexit(write_after_cuda_has_ended);
	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	await_stalled_copy();
	assert_ok(pthread_create(&thread, NULL, resume_later, NULL) ?: pthread_detach(thread));
	exit(1);
}

static void *report_and_resume(void *unused)
{
	(void)unused;
	usleep(30000);
	fputs("1 test(s) is still there\n", stderr);
	standin_pause(false);
	return NULL;
}

TEST(an_immediate_exit_waits_for_the_copy_too)
{
	pthread_t thread;

	if (!rerun_with("")) {
		expect_line("is still there");
		return;
	}
	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 1000);
	await_stalled_copy();
	assert_ok(pthread_create(&thread, NULL, report_and_resume, NULL) ?: pthread_detach(thread));
	_exit(0);
}

/* ThreadSanitizer's own thread outlives main(). */
#if !defined(__SANITIZE_THREAD__)
static void report_and_leave(void)
{
	fputs("1 test(s) has ended\n", stderr);
	_exit(0);
}

TEST_PRINTS(a_region_keeps_no_process_alive_after_pthread_exit_in_main, "", "has ended")
{
	atexit(report_and_leave);
	begin();
	gpu = in_gpu(DATA);
	pthread_exit(NULL);
}
#endif

/* Errors. */

/* The next allocation has the same address. */
static void free_under_region(void)
{
	assert_ok(cuMemFree_v2(gpu.address));
	assert_int_equal(allocate(DATA), gpu.address);
}

TEST_PRINTS(
	a_write_to_freed_memory_fails_and_stops_its_flag, "",
	"a copy fails in the GPU memory of region .*: the memory was freed while it was registered")
{
	begin();
	gpu = in_gpu(DATA);

	struct buffer flag = in_gpu(8);

	free_under_region();
	assert_ok(post_recv(b.qp, 5, part(&flag, 0, 8)));
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &flag, 4, 4);
	await_stalled_copy();
	move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 2000);
	move(IBV_WR_RDMA_WRITE_WITH_IMM, &near, &flag, 0, 4);
	assert_true(stays_empty(b.cq));
	standin_pause(false);
	done(a.cq);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(expect(b.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 5);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
	assert_true(all_zero(gpu.bytes, DATA) && all_zero(flag.bytes, 4));
}

TEST(no_flag_lands_when_many_qps_fail_together)
{
	struct ibv_qp *senders[100];
	struct ibv_wc wc;

	begin();
	gpu = in_gpu(DATA);

	struct buffer flag = in_gpu(8);
	struct ibv_sge sge = part(&near, 0, 4);

	free_under_region();
	a.cq = ibv_create_cq(rig.context, 4 * COUNT(senders), NULL, NULL, 0);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &near, &flag, 4, 4);
	await_stalled_copy();
	for (size_t i = 0; i < COUNT(senders); i++) {
		open_pair();
		senders[i] = a.qp;
		move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 64);
	}
	assert_true(stays_empty(a.cq));
	for (size_t i = 0; i < COUNT(senders); i++)
		assert_ok(post(senders[i], aimed(IBV_WR_RDMA_WRITE, &sge, &flag, 0)));
	assert_true(stays_empty(a.cq));
	standin_pause(false);
	for (size_t i = 0; i < 2 * COUNT(senders); i++) {
		wc = next_wc(a.cq);
		assert_int_not_equal(wc.status, IBV_WC_SUCCESS);
	}
	assert_true(all_zero(flag.bytes, 4));
}

TEST(memory_may_be_freed_as_soon_as_a_write_is_seen)
{
	begin();
	for (int round = 0; round < 50; round++) {
		gpu = in_gpu(DATA);
		move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 8);
		assert_true(spin_until(gpu.bytes, load_word(near.bytes)));
		assert_ok(cuMemFree_v2(gpu.address));
		done(a.cq);
		assert_ok(ibv_dereg_mr(gpu.mr));
	}
}

TEST(each_use_of_freed_memory_has_its_own_status)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		bool local;
		uint32_t length;
		enum ibv_wc_status status;
	} cases[] = {
		{ IBV_WR_SEND, true, 8, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_READ, true, 8, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_RDMA_READ, true, DATA, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, true, 8, IBV_WC_LOC_PROT_ERR },
		{ IBV_WR_SEND, false, 8, IBV_WC_REM_OP_ERR },
		{ IBV_WR_SEND, false, DATA, IBV_WC_REM_OP_ERR },
		{ IBV_WR_RDMA_READ, false, DATA, IBV_WC_REM_ACCESS_ERR },
		{ IBV_WR_ATOMIC_FETCH_AND_ADD, false, 8, IBV_WC_REM_ACCESS_ERR },
	};

	begin();
	gpu = in_gpu(DATA);
	free_under_region();
	for (size_t i = 0; i < COUNT(cases); i++) {
		struct ibv_sge sge = part(cases[i].local ? &gpu : &near, 0, cases[i].length);
		struct ibv_send_wr wr =
			aimed(cases[i].opcode, &sge, cases[i].local ? &near : &gpu, 0);

		reconnect();
		assert_ok(post_recv(b.qp, 7, part(&gpu, 0, DATA)));
		/* An error completes even so. */
		wr.send_flags = 0;
		wr.wr_id = 100 + i;
		assert_ok(post(a.qp, wr));
		assert_int_equal(expect(a.cq, cases[i].status).wr_id, 100 + i);
		if (cases[i].status == IBV_WC_REM_OP_ERR)
			assert_int_equal(expect(b.cq, IBV_WC_LOC_PROT_ERR).wr_id, 7);
		assert_int_equal(state_of(a.qp), IBV_QPS_ERR);
		assert_true(all_zero(gpu.bytes, DATA));
	}
}

TEST_PRINTS(an_error_of_cuda_fails_its_request_and_those_behind_it, "",
	    "a copy fails in the GPU memory of region .*: CUDA_ERROR_ILLEGAL_ADDRESS")
{
	begin();
	gpu = in_gpu(DATA);
	stall_gpu();
	standin_fail(CU_ILLEGAL_ADDRESS);
	move(IBV_WR_RDMA_READ, &gpu, &near, 0, 1000);
	move(IBV_WR_RDMA_WRITE, &near, &near, 0, 0);
	await_stalled_copy();
	assert_true(stays_empty(a.cq));
	standin_pause(false);
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
	assert_true(stays_empty(a.cq));
}

TEST(a_reset_of_the_device_ends_its_regions_and_new_ones_work)
{
	begin();
	gpu = in_gpu(DATA);
	write_and_check(&near, &gpu, 0, 100);

	struct buffer old = gpu;

	start_gpu(0);
	gpu = in_gpu(DATA);
	write_and_check(&near, &gpu, 0, DATA);
	move(IBV_WR_RDMA_WRITE, &near, &old, 0, 100);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(standin_counts().pageable, 0);
}

TEST_PRINTS(
	check_names_memory_that_is_freed_while_it_is_registered, "URNIC_CHECK=region",
	"memory region .*, from .*: its 100000 bytes of GPU memory at .* were freed while it was registered")
{
	begin();
	gpu = in_gpu(DATA);
	assert_ok(cuMemFree_v2(gpu.address));
	assert_ok(ibv_dereg_mr(gpu.mr));
}

TEST(check_leaves_a_neighbour_within_the_rounded_pages_alone)
{
	if (!rerun_with("URNIC_CHECK=region")) {
		assert_null(strstr(printed, "freed"));
		return;
	}
	begin();

	uint64_t neighbour = allocate(100), own = allocate(DATA);

	gpu = registered(neighbour, own - neighbour + DATA);
	assert_ok(cuMemFree_v2(neighbour));
	write_and_check(&near, &gpu, own - neighbour, DATA);
	assert_ok(ibv_dereg_mr(gpu.mr));
	assert_ok(cuMemFree_v2(own));
}
