/* Creating QPs, their states, and what errors and resets do to their requests. */
#include "rig.h"

static struct ibv_qp *try_create(struct ibv_qp_cap cap, struct ibv_qp_cap *real)
{
	struct ibv_qp_init_attr init = {
		.send_cq = a.cq, .recv_cq = a.cq, .cap = cap, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(rig.pd, &init);

	if (real)
		*real = init.cap;
	return qp;
}

TEST(real_sizes_are_written_back_and_usable)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct ibv_qp_cap cap;
	struct ibv_qp *qp = try_create((struct ibv_qp_cap){ 5, 9, 2, 3, 50 }, &cap);

	assert_true(cap.max_send_wr >= 5 && cap.max_recv_wr >= 9 && cap.max_send_sge >= 2 &&
		    cap.max_recv_sge >= 3 && cap.max_inline_data >= 50);
	assert_ok(ibv_query_qp(qp, &attr, IBV_QP_CAP, &init));
	assert_memory_equal(&init.cap, &cap, sizeof(cap));
	bring_up(qp, 0, IBV_QPS_INIT);
	for (uint32_t i = 0; i < cap.max_recv_wr; i++)
		assert_ok(post_recv(qp, i, span(&a, 0, 8)));
	assert_int_equal(post_recv(qp, 0, span(&a, 0, 8)), ENOMEM);
}

TEST(sizes_past_a_limit_are_refused)
{
	uint32_t wr = (uint32_t)rig.device.max_qp_wr + 1, sge = (uint32_t)rig.device.max_sge + 1;
	struct ibv_qp_cap caps[] = { { wr, 1, 1, 1, 0 },
				     { 1, wr, 1, 1, 0 },
				     { 1, 1, sge, 1, 0 },
				     { 1, 1, 1, sge, 0 },
				     { 1, 1, 1, 1, 1 << 20 } };

	for (size_t i = 0; i < COUNT(caps); i++)
		assert_fails(try_create(caps[i], NULL), EINVAL);
}

TEST(the_maxima_work_together_and_a_queue_may_be_empty)
{
	uint32_t sge = (uint32_t)rig.device.max_sge,
		 wr = rig.device.max_qp_wr < 32768 ? (uint32_t)rig.device.max_qp_wr : 32768;

	assert_non_null(try_create((struct ibv_qp_cap){ wr, wr, sge, sge, 256 }, NULL));
	assert_non_null(try_create((struct ibv_qp_cap){ 1, 0, 1, 0, 0 }, NULL));
}

TEST(each_step_needs_all_its_attributes_and_no_other)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UD; type++) {
		rig.init.qp_type = type;
		create_qp(&a);
		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int mask = mask_for(type, to);

			rig.attr.qp_state = to;
			for (int bit = 2; bit <= mask; bit <<= 1)
				if (mask & bit)
					assert_int_equal(
						ibv_modify_qp(a.qp, &rig.attr, mask & ~bit),
						EINVAL);
			assert_int_equal(ibv_modify_qp(a.qp, &rig.attr,
						       mask | (to == IBV_QPS_RTS ? IBV_QP_RQ_PSN
										 : IBV_QP_SQ_PSN)),
					 EINVAL);
			assert_int_equal(state_of(a.qp), to - 1);
			assert_ok(ibv_modify_qp(a.qp, &rig.attr, mask));
			assert_int_equal(state_of(a.qp), to);
		}
	}
}

TEST(states_cannot_be_skipped_or_walked_back)
{
	create_qp(&a);
	assert_int_equal(move_to(a.qp, IBV_QPS_RTR), EINVAL);
	bring_up(a.qp, 0, IBV_QPS_INIT);
	assert_int_equal(move_to(a.qp, IBV_QPS_RTS), EINVAL);
	bring_up(a.qp, a.qp->qp_num, IBV_QPS_RTS);
	assert_int_equal(move_to(a.qp, IBV_QPS_RTR), EINVAL);
	assert_int_equal(move_to(a.qp, IBV_QPS_INIT), EINVAL);
	assert_int_equal(move_to(a.qp, IBV_QPS_SQE), EINVAL);
	assert_ok(move_to(a.qp, IBV_QPS_ERR));
	assert_int_equal(move_to(a.qp, IBV_QPS_INIT), EINVAL);
}

TEST(values_out_of_range_are_refused)
{
	struct ibv_qp_attr good = rig.attr;
	struct {
		enum ibv_qp_state step;
		uint8_t *field, value;
	} cases[] = {
		{ IBV_QPS_INIT, &rig.attr.port_num, 2 },
		{ IBV_QPS_RTR, &rig.attr.ah_attr.is_global, 0 },
		{ IBV_QPS_RTR, &rig.attr.max_dest_rd_atomic, 255 },
		{ IBV_QPS_RTR, (uint8_t *)&rig.attr.path_mtu, 6 },
		{ IBV_QPS_RTS, &rig.attr.max_rd_atomic, 255 },
		{ IBV_QPS_RTS, &rig.attr.timeout, 32 },
	};

	create_qp(&a);
	for (size_t i = 0; i < COUNT(cases); i++) {
		rig.attr = good;
		bring_up(a.qp, a.qp->qp_num, cases[i].step - 1);
		*cases[i].field = cases[i].value;
		assert_int_equal(move_to(a.qp, cases[i].step), EINVAL);
	}
}

TEST(query_reports_the_attributes_and_the_advancing_psn)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	done(a.cq);
	assert_ok(ibv_query_qp(b.qp, &attr, 0x1fffff & ~IBV_QP_ALT_PATH, &init));
	assert_true(attr.path_mtu == IBV_MTU_1024 && attr.dest_qp_num == a.qp->qp_num &&
		    attr.timeout == 16 && attr.retry_cnt == 7);
	assert_true(attr.qp_access_flags == REMOTE_RIGHTS && attr.max_rd_atomic == 16 &&
		    init.recv_cq == b.cq);
	assert_memory_equal(&attr.ah_attr.grh.dgid, &rig.attr.ah_attr.grh.dgid, 16);
	assert_int_equal(attr.rq_psn, 77 + 5);
}

TEST(posting_too_early_is_refused)
{
	create_qp(&a);
	assert_int_equal(post_recv(a.qp, 1, span(&a, 0, 8)), EINVAL);
	bring_up(a.qp, a.qp->qp_num, IBV_QPS_RTR);
	assert_int_equal(post(a.qp, request(IBV_WR_SEND, NULL, 0)), EINVAL);
}

TEST(error_flushes_outstanding_and_later_requests_in_order)
{
	struct ibv_send_wr wr = request(IBV_WR_SEND, NULL, 0);
	uint64_t next[2] = { 0, 100 };

	open_pair();
	wr.send_flags = 0;
	for (wr.wr_id = 0; wr.wr_id < 10; wr.wr_id++) {
		if (wr.wr_id == 6)
			assert_ok(move_to(a.qp, IBV_QPS_ERR));
		assert_ok(post(a.qp, wr));
		assert_ok(post_recv(a.qp, 100 + wr.wr_id, span(&a, 0, 8)));
	}
	for (int i = 0; i < 20; i++) {
		struct ibv_wc wc = expect(a.cq, IBV_WC_WR_FLUSH_ERR);

		assert_int_equal(wc.wr_id, next[wc.wr_id >= 100]++);
		assert_int_equal(wc.qp_num, a.qp->qp_num);
	}
	assert_true(stays_empty(a.cq));
}

static void check_purge(bool destroy)
{
	struct end ends[2] = { a, a };

	ends[0].cq = ends[1].cq = ibv_create_cq(rig.context, 15, NULL, NULL, 0);
	/* Each round starts at another place in the ring. */
	for (int round = 0; round < 20; round++) {
		for (int i = 0; i < 2; i++) {
			create_qp(&ends[i]);
			bring_up(ends[i].qp, 0, IBV_QPS_INIT);
			assert_ok(move_to(ends[i].qp, IBV_QPS_ERR));
		}
		for (int i = 0; i < 11; i++)
			assert_ok(post_recv(ends[i % 2].qp, i, span(&a, 0, 8)));
		assert_ok(destroy ? ibv_destroy_qp(ends[0].qp)
				  : move_to(ends[0].qp, IBV_QPS_RESET));
		for (int i = 1; i < 11; i += 2)
			assert_int_equal(expect(ends[0].cq, IBV_WC_WR_FLUSH_ERR).wr_id, i);
		assert_ok(ibv_poll_cq(ends[0].cq, 1, &(struct ibv_wc){ 0 }));
	}
}

TEST(reset_removes_only_its_own_completions)
{
	check_purge(false);
}

TEST(destroy_removes_only_its_own_completions)
{
	check_purge(true);
}

TEST(a_qp_works_again_after_reset)
{
	open_pair();
	post_op(IBV_WR_SEND, 0, 100);
	assert_ok(move_to(a.qp, IBV_QPS_ERR));
	reconnect();
	assert_ok(post_recv(b.qp, 5, span(&b, 0, 300)));
	post_op(IBV_WR_SEND, 0, 200);
	assert_int_equal(done(b.cq).byte_len, 200);
	done(a.cq);
}

TEST(objects_in_use_refuse_to_be_destroyed)
{
	create_qp(&a);
	assert_int_equal(ibv_destroy_cq(a.cq), EBUSY);
	assert_int_equal(ibv_destroy_comp_channel(rig.channel), EBUSY);
	assert_ok(ibv_dereg_mr(a.mr) | ibv_dereg_mr(b.mr));
	assert_int_equal(ibv_dealloc_pd(rig.pd), EBUSY);
	assert_ok(ibv_destroy_qp(a.qp));
	assert_ok(ibv_destroy_cq(a.cq));
	assert_ok(ibv_dealloc_pd(rig.pd));
}

TEST(the_first_packet_in_rtr_raises_comm_est)
{
	open_pair();
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTR);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	expect_event(IBV_EVENT_COMM_EST, b.qp);
}

TEST(sqd_finishes_what_has_begun_and_holds_the_rest)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp_init_attr init;

	open_pair();
	post_op(IBV_WR_SEND, 0, 8);
	assert_ok(ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	post_op(IBV_WR_RDMA_WRITE, 64, 8);
	assert_ok(ibv_query_qp(a.qp, &attr, IBV_QP_STATE, &init));
	assert_true(attr.sq_draining && !readable(rig.context->async_fd, 10));
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	assert_int_equal(done(a.cq).opcode, IBV_WC_SEND);
	expect_event(IBV_EVENT_SQ_DRAINED, a.qp);
	assert_true(stays_empty(a.cq) && all_zero(b.buffer + 64, 8));
	assert_ok(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
				IBV_QP_STATE));
	assert_int_equal(done(a.cq).opcode, IBV_WC_RDMA_WRITE);
}
