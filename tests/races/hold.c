/* Held DMA: `urnic fault hold` and `release`, and the rule of --fault. */
#include "verbs/rerun.h"

#define SMALL 5000
#define LONG (BUFFER_SIZE - 1)

static void hold(const struct end *end)
{
	assert_ok(urnic("fault hold %#x", end->qp->qp_num));
}

static void release(const struct end *end)
{
	assert_ok(urnic("fault release %u", end->qp->qp_num));
}

static void assert_nothing_happens(void)
{
	assert_true(stays_empty(a.cq) && stays_empty(b.cq) && all_zero(b.buffer, BUFFER_SIZE));
}

TEST(a_held_sender_reads_its_buffer_only_when_it_is_released)
{
	open_pair();
	hold(&a);
	post_op(IBV_WR_RDMA_WRITE, 0, SMALL);
	assert_nothing_happens();
	assert_ok(urnic("stat --json"));
	expect_line("\"held\":true");
	fill(a.buffer, SMALL, 77);
	assert_ok(urnic("fault release"));
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, SMALL);
	assert_int_equal(urnic("fault release"), 1);
	expect_line("^urnic: no QP is held");
}

TEST(a_write_lands_after_its_sender_has_timed_out)
{
	rig.attr.timeout = 8;
	rig.attr.retry_cnt = 1;
	open_pair();
	hold(&b);
	post_op(IBV_WR_RDMA_WRITE, 0, SMALL);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_ok(move_to(a.qp, IBV_QPS_RESET));
	assert_nothing_happens();
	release(&b);
	assert_memory_equal(a.buffer, b.buffer, SMALL);
}

/* With no timeout, nothing but the release itself can bring about a repeat. */
TEST(a_held_receiver_makes_up_for_every_kind_of_request)
{
	rig.attr.timeout = 0;
	open_pair();
	/* Twice, so that the next long one goes by reference where it can. */
	for (int i = 0; i < 2; i++) {
		post_op(IBV_WR_RDMA_WRITE, 0, LONG);
		done(a.cq);
	}
	memset(b.buffer, 0, BUFFER_SIZE);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, SMALL)));
	hold(&b);
	post_op(IBV_WR_SEND, 0, SMALL);
	post_op(IBV_WR_RDMA_WRITE, SMALL, LONG - SMALL);
	post_op(IBV_WR_RDMA_READ, 0, 8);
	assert_nothing_happens();
	release(&b);
	assert_int_equal(done(b.cq).byte_len, SMALL);
	for (int i = 0; i < 3; i++)
		done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, LONG);
}

TEST(a_response_waits_at_a_held_reader_without_a_timeout)
{
	rig.attr.timeout = 18;
	open_pair();
	hold(&b);
	post_op(IBV_WR_RDMA_READ, 0, SMALL);
	hold(&a);
	release(&b);
	assert_true(stays_empty(a.cq) && !all_zero(a.buffer, 8));
	release(&a);
	done(a.cq);
	assert_true(all_zero(a.buffer, SMALL));
}

TEST(a_datagram_is_kept)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, GRH + 100)));
	hold(&b);

	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.wr.ud.ah = make_ah();
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_nothing_happens();
	release(&b);
	done(b.cq);
	assert_memory_equal(a.buffer, b.buffer + GRH, 100);
}

static void hold_a_write(const struct end *end)
{
	rig.attr.timeout = 0;
	open_pair();
	hold(end);
	post_op(IBV_WR_RDMA_WRITE, 0, SMALL);
	assert_nothing_happens();
}

static void reset_stops_it(const struct end *end)
{
	hold_a_write(end);
	assert_ok(move_to(end->qp, IBV_QPS_RESET));
	release(end);
	reconnect();
	assert_nothing_happens();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
}

TEST(a_reset_of_the_sender_stops_it_for_good)
{
	reset_stops_it(&a);
}

TEST(a_reset_of_the_receiver_stops_it_for_good)
{
	reset_stops_it(&b);
}

TEST(an_error_flushes_it)
{
	hold_a_write(&a);
	assert_ok(move_to(a.qp, IBV_QPS_ERR));
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
	release(&a);
	assert_nothing_happens();
}

TEST(a_destruction_stops_it_for_good)
{
	hold_a_write(&b);
	assert_ok(ibv_destroy_qp(b.qp));
	assert_int_equal(urnic("fault release"), 1);
	assert_nothing_happens();
}

TEST(a_deregistration_of_the_target_stops_it_for_good)
{
	hold_a_write(&b);
	assert_ok(ibv_dereg_mr(b.mr));
	release(&b);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_nothing_happens();
}

TEST(a_deregistration_of_the_source_stops_it_for_good)
{
	hold_a_write(&a);
	assert_ok(ibv_dereg_mr(a.mr));
	release(&a);
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
	assert_nothing_happens();
}

TEST(a_rule_holds_the_request_that_it_names_until_a_release)
{
	if (!rerun_with("URNIC_FAULT=hold=60s:2nd@write,seed=1"))
		return;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	post_op(IBV_WR_RDMA_READ, 0, 8);
	post_op(IBV_WR_RDMA_WRITE, 8, 8);
	post_op(IBV_WR_RDMA_WRITE, 16, 8);
	done(a.cq);
	done(a.cq);
	assert_true(stays_empty(a.cq) && all_zero(b.buffer + 8, 16));
	release(&a);
	done(a.cq);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 24);
}

TEST(a_rule_lets_go_after_its_time)
{
	if (!rerun_with("URNIC_FAULT=hold=200ms,seed=1"))
		return;
	open_pair();

	double began = seconds();

	post_op(IBV_WR_RDMA_READ, 0, 8);
	done(a.cq);
	assert_true(seconds() - began >= 0.2 && all_zero(a.buffer, 8));
}

TEST(a_wrong_command_or_rule_is_named)
{
	open_pair();
	assert_int_equal(urnic("fault hold 5"), 1);
	expect_line("^urnic: there is no QP 0x5");
	assert_int_not_equal(urnic("fault hold"), 0);
	expect_line("hold QPN");
	assert_int_not_equal(urnic("run --fault hold=1s@ack true"), 0);
	expect_line("a kind of request");
}
