/* Common mistakes, and the line that --explain has for each. */
#include "verbs/rerun.h"

/* The body makes the mistake, in a process of its own. */
#define MISTAKE(name, pattern) TEST_PRINTS(name, "URNIC_EXPLAIN=1", "^urnic: .*" pattern)

static void write_with(uint32_t rkey, uint32_t length, enum ibv_wc_status status)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	wr.wr.rdma.rkey = rkey;
	assert_ok(post(a.qp, wr));
	expect(a.cq, status);
}

static void send_datagram(uint32_t qkey, uint32_t receive_size)
{
	struct ibv_sge sge = span(&a, 0, 64);

	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, receive_size)));
	assert_ok(post(a.qp, (struct ibv_send_wr){ .sg_list = &sge,
						   .num_sge = 1,
						   .opcode = IBV_WR_SEND,
						   .wr.ud = { make_ah(), b.qp->qp_num, qkey } }));
	/* It takes what has arrived. */
	state_of(b.qp);
}

MISTAKE(a_wrong_rkey,
	"WRITE of 8 bytes at 0x[0-9a-f]+ refused: rkey 0x1234 is not the key of any region")
{
	open_pair();
	write_with(0x1234, 8, IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(a_write_past_the_region,
	"WRITE of 4096 bytes at 0x[0-9a-f]+ refused: rkey 0x[0-9a-f]+ covers only 2048 bytes from there")
{
	open_pair();
	write_with(ibv_reg_mr(rig.pd, b.buffer, 2048, ALL_RIGHTS)->rkey, 4096,
		   IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(a_region_without_the_access_flag, "rkey 0x[0-9a-f]+ lacks IBV_ACCESS_REMOTE_WRITE")
{
	open_pair();
	write_with(ibv_reg_mr(rig.pd, b.buffer, 2048, IBV_ACCESS_REMOTE_READ)->rkey, 8,
		   IBV_WC_REM_ACCESS_ERR);
}

MISTAKE(a_qp_without_the_access_flag, "qp_access_flags lacks IBV_ACCESS_REMOTE_WRITE")
{
	rig.attr.qp_access_flags = 0;
	open_pair();
	write_with(b.mr->rkey, 8, IBV_WC_REM_INV_REQ_ERR);
}

MISTAKE(a_region_of_another_pd, "lkey 0x[0-9a-f]+ belongs to another protection domain")
{
	open_pair();
	a.mr = ibv_reg_mr(ibv_alloc_pd(rig.context), a.buffer, 8, 0);
	write_with(b.mr->rkey, 8, IBV_WC_LOC_PROT_ERR);
}

MISTAKE(no_receive_posted, "gave up after 0 RNR retries: QP 0x[0-9a-f]+ has no receive posted")
{
	rig.attr.rnr_retry = 0;
	open_pair();
	post_op(IBV_WR_SEND, 0, 8);
	expect(a.cq, IBV_WC_RNR_RETRY_EXC_ERR);
}

MISTAKE(a_wrong_psn, "dropped RC WRITE_ONLY with PSN 0x100: it expects PSN 0x4d")
{
	rig.attr.sq_psn = 0x100;
	rig.attr.timeout = 8;
	open_pair();
	write_with(b.mr->rkey, 8, IBV_WC_RETRY_EXC_ERR);
}

MISTAKE(a_wrong_qp_number, "dropped RC WRITE_ONLY: there is no QP 0x[0-9a-f]+")
{
	rig.attr.timeout = 8;
	open_pair();
	bring_up(a.qp, b.qp->qp_num + 100, IBV_QPS_RTS);
	write_with(b.mr->rkey, 8, IBV_WC_RETRY_EXC_ERR);
}

MISTAKE(a_peer_that_is_not_ready, "dropped RC WRITE_ONLY: the QP is in INIT")
{
	rig.attr.timeout = 8;
	open_pair();
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_INIT);
	write_with(b.mr->rkey, 8, IBV_WC_RETRY_EXC_ERR);
}

MISTAKE(no_grh, "RoCE needs a GRH; set is_global")
{
	rig.attr.ah_attr.is_global = 0;
	assert_fails(ibv_create_ah(rig.pd, &rig.attr.ah_attr), EINVAL);
}

MISTAKE(a_wrong_qkey,
	"dropped a datagram from QP 0x[0-9a-f]+: its Q_Key is 0x5, and ours is 0x11223344")
{
	send_datagram(5, 1000);
}

MISTAKE(no_room_for_the_grh, "the receive has no room for its 64 bytes and the GRH's 40")
{
	send_datagram(QKEY, 64);
}

MISTAKE(a_missing_attribute, "modify_qp INIT->RTR: IBV_QP_MIN_RNR_TIMER is missing")
{
	create_qp(&a);
	bring_up(a.qp, 1, IBV_QPS_INIT);
	rig.attr.qp_state = IBV_QPS_RTR;
	assert_int_equal(ibv_modify_qp(a.qp, &rig.attr,
				       mask_for(IBV_QPT_RC, IBV_QPS_RTR) & ~IBV_QP_MIN_RNR_TIMER),
			 EINVAL);
}

MISTAKE(a_cq_that_is_too_small, "a CQ has overrun: .* all of its 1 entries")
{
	a.cq = ibv_create_cq(rig.context, 1, NULL, NULL, 0);
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect_event(IBV_EVENT_CQ_ERR, a.cq);
}

MISTAKE(a_post_after_an_error,
	"flushes 1 sends and 0 receives with IBV_WC_WR_FLUSH_ERR: it is in ERR")
{
	open_pair();
	write_with(~b.mr->rkey, 8, IBV_WC_REM_ACCESS_ERR);
	write_with(b.mr->rkey, 8, IBV_WC_WR_FLUSH_ERR);
}

TEST(probes_and_an_orderly_end_need_no_word)
{
	if (!rerun_with("URNIC_EXPLAIN=1")) {
		assert_null(strstr(printed, "urnic:"));
		return;
	}
	open_pair();
	assert_ok(ibv_query_ece(a.qp, &(struct ibv_ece){ 0 }));
	assert_fails(ibv_reg_dmabuf_mr(rig.pd, 0, 0, 0, -1, 0), EOPNOTSUPP);
	assert_ok(post_recv(a.qp, 1, span(&a, 0, 8)));
	assert_ok(move_to(a.qp, IBV_QPS_ERR));
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
	write_with(b.mr->rkey, 8, IBV_WC_WR_FLUSH_ERR);
}

TEST(repeats_are_limited_and_without_the_option_nothing_is_said)
{
	if (rerun_with("URNIC_EXPLAIN=1")) {
		for (int i = 0; i < 1000; i++)
			assert_null(ibv_create_cq(rig.context, -i, NULL, NULL, 0));
		return;
	}
	expect_line("more like this are hidden");
	assert_true(strlen(printed) < 2000 && !rerun_with("URNIC_EXPLAIN=0") &&
		    !strstr(printed, "urnic:"));
}

TEST(a_line_that_comes_again_is_only_counted)
{
	int lines = 0;

	if (rerun_with("URNIC_EXPLAIN=1")) {
		for (int i = 0; i < 999; i++)
			assert_null(ibv_create_cq(rig.context, 0, NULL, NULL, 0));
		return;
	}
	for (const char *at = printed; (at = strstr(at, "urnic: ")); at++)
		lines++;
	assert_int_equal(lines, 3);
	expect_line("refused.* \\(10 times so far\\)");
	expect_line("refused.* \\(100 times so far\\)");
}
