/* `urnic fault` and `urnic stat`, aimed at this process. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "verbs/rerun.h"
#include "verbs/xrc_rig.h"

static void expect_port(enum ibv_event_type type, enum ibv_port_state state)
{
	struct ibv_async_event event;
	struct ibv_port_attr port;

	assert_true(readable(rig.context->async_fd, 10000));
	assert_ok(ibv_get_async_event(rig.context, &event) | ibv_query_port(rig.context, 1, &port));
	assert_true(event.event_type == type && event.element.port_num == 1 && port.state == state);
	assert_int_equal(read_counter("state"), state);
	ibv_ack_async_event(&event);
}

TEST(a_port_that_comes_back_in_time_costs_only_retries)
{
	rig.attr.timeout = 18;
	open_pair();
	assert_ok(urnic("fault port-down"));
	expect_port(IBV_EVENT_PORT_ERR, IBV_PORT_DOWN);
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	assert_true(stays_empty(a.cq) && all_zero(b.buffer, 100000));
	assert_ok(urnic("fault port-up --device urnic0"));
	expect_port(IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
}

TEST(a_port_that_stays_down_uses_up_the_retries)
{
	assert_ok(urnic("fault port-down"));
	rig.attr.timeout = 8;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_ok(urnic("fault port-up"));
}

TEST(each_function_has_its_own_port_state)
{
	if (!rerun_with("URNIC_DEVICES=2"))
		return;

	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *second = ibv_open_device(list[1]);
	struct ibv_port_attr port;

	ibv_free_device_list(list);
	open_pair();
	assert_ok(urnic("fault port-down --device urnic1") | ibv_query_port(second, 1, &port));
	assert_true(port.state == IBV_PORT_DOWN && readable(second->async_fd, 0) &&
		    !readable(rig.context->async_fd, 0));
	assert_ok(urnic("fault fatal --device urnic1 --pid %d", getpid()));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	assert_ok(urnic("fault port-up") | ibv_close_device(second));
}

TEST(one_qp_moves_to_error)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | urnic("fault qp %#x", b.qp->qp_num));
	expect_event(IBV_EVENT_QP_FATAL, b.qp);
	expect(b.cq, IBV_WC_WR_FLUSH_ERR);
	assert_true(state_of(b.qp) == IBV_QPS_ERR && state_of(a.qp) == IBV_QPS_RTS);
	assert_int_equal(urnic("fault qp 5"), 1);
	expect_line("^urnic: there is no QP 0x5");
}

TEST(an_xrc_receive_qp_moves_to_error_and_what_the_program_has_no_qp_for_does_not)
{
	struct ibv_xrcd *xrcd = open_domain(-1, O_CREAT);
	uint32_t srq = number_of(create_srq(xrcd, rig.pd, b.cq));

	b.qp = create_target(xrcd);
	rig.attr.timeout = 8;
	connect_sender(b.qp);
	/* The domain has taken the number before the SRQ's. */
	assert_true(urnic("fault qp %#x", srq - 1) == 1 && urnic("fault qp %#x", srq) == 1);
	assert_ok(urnic("fault qp %#x", b.qp->qp_num));
	expect_event(IBV_EVENT_QP_FATAL, b.qp);
	assert_int_equal(state_of(b.qp), IBV_QPS_ERR);
	post_to(srq, request(IBV_WR_RDMA_WRITE, NULL, 0));
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_fatal_error_raises_no_qps_event_for_an_xrc_srq)
{
	struct ibv_xrcd *xrcd = open_domain(-1, O_CREAT);
	struct ibv_srq *srq = create_srq(xrcd, rig.pd, b.cq);
	struct ibv_qp *target = create_target(xrcd);

	assert_ok(urnic("fault fatal --pid %d", getpid()));
	expect_event(IBV_EVENT_DEVICE_FATAL, NULL);
	assert_true(!readable(rig.context->async_fd, 0) && state_of(target) == IBV_QPS_ERR);
	assert_true(!ibv_destroy_qp(target) && !ibv_destroy_srq(srq) && !ibv_close_xrcd(xrcd));
}

TEST(after_a_fatal_error_posts_fail_requests_flush_and_teardown_works)
{
	struct ibv_srq *srq =
		ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });
	struct ibv_recv_wr *bad;

	open_pair();
	post_op(IBV_WR_SEND, 0, 8);
	assert_ok(post_recv(a.qp, 2, span(&a, 0, 8)) | urnic("fault fatal --pid %d", getpid()));
	expect_event(IBV_EVENT_DEVICE_FATAL, NULL);
	assert_int_equal(expect(a.cq, IBV_WC_WR_FLUSH_ERR).wr_id +
				 expect(a.cq, IBV_WC_WR_FLUSH_ERR).wr_id,
			 3);
	assert_true(post(a.qp, request(IBV_WR_SEND, NULL, 0)) == EIO &&
		    post_recv(b.qp, 1, span(&b, 0, 8)) == EIO);
	assert_int_equal(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 0 }, &bad), EIO);
	assert_fails(ibv_alloc_pd(rig.context), EIO);
	assert_ok(move_to(a.qp, IBV_QPS_ERR) | ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp) |
		  ibv_destroy_srq(srq));
	assert_ok(ibv_destroy_cq(a.cq) | ibv_destroy_cq(b.cq) | ibv_dereg_mr(a.mr) |
		  ibv_dereg_mr(b.mr) | ibv_dealloc_pd(rig.pd));

	after_each(NULL);
	rig_open();
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
}

TEST(a_stopped_process_takes_its_fault_when_it_resumes)
{
	int status;
	pid_t pid = fork();

	if (!pid) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		rig_open();
		open_pair();
		raise(SIGSTOP);
		expect_event(IBV_EVENT_DEVICE_FATAL, NULL);
		_exit(0);
	}
	assert_true(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
	urnic("fault fatal --pid %d", pid);
	assert_ok(kill(pid, SIGCONT));
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_ok(status);
}

TEST(a_wrong_fault_is_refused_with_the_valid_forms)
{
	static const char *const wrong[] = { "",
					     "explode",
					     "qp",
					     "qp x",
					     "qp 1 2",
					     "port-up --pid 1",
					     "fatal --pid 0",
					     "fatal --device" };

	for (size_t i = 0; i < COUNT(wrong); i++) {
		assert_int_equal(urnic("fault %s", wrong[i]), 2);
		expect_line("^urnic: .*give port-down\\|port-up");
	}
	assert_int_equal(urnic("fault port-down --device mlx5_0"), 1);
	assert_int_equal(urnic("fault fatal --pid 1"), 1);
}

TEST(stat_shows_each_qp_and_escapes_the_programs_name)
{
	char pattern[300];

	prctl(PR_SET_NAME, "a\"b\033[2J\n\xff");
	rig.attr.min_rnr_timer = 20;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	done(a.cq);
	assert_ok(post(a.qp, request(IBV_WR_SEND, NULL, 0)) | post_recv(a.qp, 1, span(&a, 0, 8)));
	for (unsigned long naks = read_counter("hw_counters/rnr_nak_retry_err");
	     read_counter("hw_counters/rnr_nak_retry_err") < naks + 2;)
		assert_true(stays_empty(a.cq));
	assert_ok(urnic("stat --json | LD_PRELOAD= python3 -m json.tool --compact"));
	snprintf(
		pattern, sizeof(pattern),
		"\"qpn\":%u,\"device\":0,\"type\":\"RC\",\"state\":\"RTS\",\"peer\":.\"qpn\":%u,[^}]*\"link\":\"local\"}",
		a.qp->qp_num, b.qp->qp_num);
	expect_line(pattern);
	expect_line(
		"\"send_queue\":.\"used\":1,\"depth\":64},\"recv_queue\":.\"used\":1,\"depth\":64,\"shared\":false},\"bytes_sent\":5000,\"bytes_received\":0,\"retransmissions\":[1-9][0-9]*,\"rnr_waits\":[1-9]");
	expect_line("\"bytes_sent\":0,\"bytes_received\":5000");
	assert_ok(urnic("stat"));
	expect_line("^process [0-9]+ \\(a\\\\x22b\\\\x1b\\[2J\\\\x0a\\\\xff\\)$");
	expect_line(
		" RC +RTS +1/64 +1/64 +5 kB +0 B +[1-9][0-9]* +[1-9][0-9]* +- +local +0x[0-9a-f]+ at ");
	expect_line(
		"^ +oldest: SEND of 0 bytes .wr_id 0x1., for [0-9.]+ s or more; it waits for a receive$");
	expect_line("^  [0-9]+ +0 +0/1023 +no +0 +0$");
	urnic("stat --watch | head -n 20");
	expect_line("^urnic0 +up .*b/s .*b/s");
}

TEST(rules_strike_a_connection_that_is_running_until_they_are_off)
{
	rig.attr.timeout = 8;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);

	unsigned long duplicates = read_counter("hw_counters/duplicate_request");

	assert_ok(urnic("fault rules duplicate=2nd@write"));
	for (int i = 0; i < 3; i++) {
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
		done(a.cq);
	}
	assert_true(read_counter("hw_counters/duplicate_request") > duplicates);
	assert_ok(urnic("fault rules loss=100%%@write --pid %d", getpid()));
	post_op(IBV_WR_RDMA_READ, 0, 8);
	done(a.cq);
	post_op(IBV_WR_RDMA_WRITE, 8, 8);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_true(all_zero(b.buffer + 8, 8));
	/* They hold for a new connection too. */
	reconnect();
	post_op(IBV_WR_RDMA_WRITE, 8, 8);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_ok(urnic("fault rules off"));
	reconnect();
	post_op(IBV_WR_RDMA_WRITE, 0, 100000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100000);
}

static void *switch_rules_on(void *is_done)
{
	int status = system("\"$TEST_URNIC\" fault rules loss=1%,duplicate=1%,reorder=1%,seed=1");

	__atomic_store_n((int *)is_done, status ? -1 : 1, __ATOMIC_RELEASE);
	return NULL;
}

/* The first half of each buffer is written, and the second read. */
static void stream_until(const int *is_done, uint32_t length)
{
	const size_t half = BUFFER_SIZE / 2;

	for (unsigned int round = 0, after = 0; after < 2; round++) {
		after += __atomic_load_n(is_done, __ATOMIC_ACQUIRE) != 0;
		memset(a.buffer, (int)round, length);
		memset(b.buffer + half, (int)round, length);
		for (int i = 0; i < 4; i++)
			post_op(i % 2 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ, i % 2 ? 0 : half,
				length);
		for (int i = 0; i < 4; i++)
			done(a.cq);
		assert_memory_equal(a.buffer, b.buffer, length);
		assert_memory_equal(a.buffer + half, b.buffer + half, length);
	}
}

TEST(rules_that_begin_amid_a_stream_lose_no_data)
{
	static const uint32_t lengths[] = { 8, 100000, BUFFER_SIZE / 2 };

	open_pair();
	for (size_t i = 0; i < COUNT(lengths); i++) {
		pthread_t thread;
		int is_done = 0;

		assert_ok(pthread_create(&thread, NULL, switch_rules_on, &is_done));
		stream_until(&is_done, lengths[i]);
		assert_ok(pthread_join(thread, NULL) | urnic("fault reset"));
		assert_int_equal(is_done, 1);
		reconnect();
	}
}

TEST(the_list_has_what_is_in_force_and_a_reset_ends_it)
{
	open_pair();
	assert_ok(urnic("fault reset") | urnic("fault list"));
	assert_string_equal(printed, "");
	assert_ok(urnic("fault hold %#x", a.qp->qp_num) |
		  urnic("fault rules ' Delay = 60s,' seed=3"));
	assert_ok(urnic("fault port-down") | urnic("fault list"));
	expect_line("^rules delay=60s,seed=3$");
	expect_line("^port-down --device urnic0$");
	expect_line("^hold 0x[0-9a-f]+$");
	assert_ok(urnic("fault list --json"));
	expect_line(
		"^\\{\"faults\":\\[\\{\"kind\":\"rules\",\"from_option\":false,\"words\":\"rules delay=60s,seed=3\"\\},");
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_ok(urnic("fault reset") | urnic("fault list"));
	assert_string_equal(printed, "");
	done(a.cq);
	expect_port(IBV_EVENT_PORT_ERR, IBV_PORT_ACTIVE);
	expect_port(IBV_EVENT_PORT_ACTIVE, IBV_PORT_ACTIVE);
}

TEST(a_reset_lets_go_of_delayed_packets)
{
	rig.attr.timeout = 0;
	open_pair();
	assert_ok(urnic("fault rules delay=60s@write"));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_true(stays_empty(a.cq));
	assert_ok(urnic("fault reset"));
	done(a.cq);
}

TEST(rules_from_the_start_are_listed_and_stay)
{
	if (!rerun_with("URNIC_FAULT=fail=EIO@alloc_mw,seed=5"))
		return;
	assert_ok(urnic("fault reset") | urnic("fault list"));
	expect_line("^rules fail=EIO@alloc_mw,seed=5 --pid [0-9]+  # from --fault$");
}

TEST(wrong_rules_are_refused)
{
	assert_int_equal(urnic("fault rules lose=1%%"), 2);
	expect_line("^urnic: `urnic fault rules` cannot have 'lose=1%'");
	assert_int_equal(urnic("fault rules fail=EIO@reg_mr"), 2);
	expect_line("give hold and fail to --fault");
	assert_int_equal(urnic("fault rules"), 2);
	assert_int_equal(urnic("fault rules loss=1st --pid 1"), 1);
	assert_int_equal(urnic("fault reset now"), 2);
}
