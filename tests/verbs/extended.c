/* ibv_wr_*(), extended CQs, domains, device memory and pacing. */
#include <time.h>

#include "rig.h"

TEST(a_batch_carries_every_opcode)
{
	static const enum ibv_wc_opcode order[] = { IBV_WC_SEND,	 IBV_WC_SEND,
						    IBV_WC_RDMA_WRITE,	 IBV_WC_RDMA_WRITE,
						    IBV_WC_ATOMIC_WRITE, IBV_WC_FETCH_ADD,
						    IBV_WC_COMP_SWAP,	 IBV_WC_RDMA_READ };
	struct ibv_qp_ex *qp = open_extended(0x7f | IBV_QP_EX_WITH_ATOMIC_WRITE);
	uint64_t far = (uintptr_t)b.buffer, forty = 40, *results = (uint64_t *)(a.buffer + 4096);

	for (size_t i = 0; i < 3; i++)
		assert_ok(post_recv(b.qp, i, span(&b, 100 * i, 100)));
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	with_data(qp, 0, 100);
	ibv_wr_send_imm(qp, 5);
	ibv_wr_set_inline_data_list(
		qp, 2, (struct ibv_data_buf[]){ { a.buffer + 100, 30 }, { a.buffer + 130, 70 } });
	ibv_wr_rdma_write(qp, b.mr->rkey, far + 200);
	ibv_wr_set_inline_data(qp, a.buffer + 200, 100);
	ibv_wr_rdma_write_imm(qp, b.mr->rkey, far + 300, 6);
	ibv_wr_set_sge_list(qp, 2, (struct ibv_sge[]){ span(&a, 300, 1), span(&a, 301, 99) });
	ibv_wr_atomic_write(qp, b.mr->rkey, far + 400, &forty);
	ibv_wr_atomic_fetch_add(qp, b.mr->rkey, far + 400, 2);
	with_data(qp, 4096, 8);
	ibv_wr_atomic_cmp_swp(qp, b.mr->rkey, far + 400, 42, 43);
	with_data(qp, 4104, 8);
	ibv_wr_rdma_read(qp, b.mr->rkey, far + 400);
	with_data(qp, 4112, 8);
	assert_ok(ibv_wr_complete(qp));

	for (size_t i = 0; i < COUNT(order); i++)
		assert_int_equal(done(a.cq).opcode, order[i]);
	assert_memory_equal(a.buffer, b.buffer, 400);
	assert_true(results[0] == 40 && results[1] == 42 && results[2] == 43);
	done(b.cq);
	assert_int_equal(done(b.cq).imm_data, 5);
	assert_int_equal(done(b.cq).imm_data, 6);
}

TEST(a_failed_or_aborted_batch_posts_nothing)
{
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_RDMA_WRITE);
	struct ibv_qp_init_attr init;

	assert_ok(ibv_query_qp(a.qp, &rig.attr, IBV_QP_CAP, &init));
	for (int flaw = 0; flaw < 4; flaw++) {
		ibv_wr_start(qp);
		for (uint32_t i = 0; i < (flaw == 3 ? init.cap.max_send_wr + 1 : 1); i++) {
			ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
			with_data(qp, 0, 8);
		}
		if (flaw == 1)
			ibv_wr_send(qp);
		if (flaw == 2)
			ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
		if (flaw)
			assert_int_equal(ibv_wr_complete(qp),
					 ((int[]){ 0, EOPNOTSUPP, EINVAL, ENOMEM })[flaw]);
		else
			ibv_wr_abort(qp);
	}
	assert_true(stays_empty(a.cq) && all_zero(b.buffer, 8));
}

TEST(an_extended_cq_stamps_its_completions)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 8,
					    .wc_flags =
						    IBV_WC_STANDARD_FLAGS |
						    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
						    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.context, &attr);
	struct ibv_values_ex before = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK }, after = before;

	b.cq = ibv_cq_ex_to_cq(cq);
	open_pair();
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), ENOENT);
	assert_ok(ibv_query_rt_values_ex(rig.context, &before) |
		  post_recv(b.qp, 9, span(&b, 0, 100)));
	post_op(IBV_WR_SEND, 0, 77);
	done(a.cq);
	assert_ok(ibv_query_rt_values_ex(rig.context, &after) |
		  ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	assert_true(cq->wr_id == 9 && !cq->status && ibv_wc_read_opcode(cq) == IBV_WC_RECV &&
		    ibv_wc_read_byte_len(cq) == 77 && ibv_wc_read_qp_num(cq) == b.qp->qp_num);
	assert_in_range(ibv_wc_read_completion_ts(cq), before.raw_clock.tv_nsec,
			after.raw_clock.tv_nsec);
	assert_in_range(ibv_wc_read_completion_wallclock_ns(cq) / 1000000000, time(NULL) - 60,
			time(NULL) + 1);
	assert_int_equal(ibv_next_poll(cq), ENOENT);
	ibv_end_poll(cq);
}

TEST(a_cq_that_ignores_overruns_drops_the_excess)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = 1,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN |
						     IBV_CREATE_CQ_ATTR_SINGLE_THREADED };

	b.cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(rig.context, &attr));
	open_pair();
	for (int i = 0; i < 3; i++) {
		assert_ok(post_recv(b.qp, i, span(&b, 0, 8)));
		post_op(IBV_WR_SEND, 0, 8);
		done(a.cq);
	}
	assert_true(done(b.cq).wr_id == 0 && state_of(b.qp) == IBV_QPS_RTS &&
		    !readable(rig.context->async_fd, 0));
}

TEST(a_qp_can_refuse_its_own_multicasts)
{
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 7, 7, 8 } };

	rig.init.qp_type = IBV_QPT_UD;
	rig.init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	rig.init.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	open_pair();
	assert_ok(ibv_attach_mcast(a.qp, &group, 0) | ibv_attach_mcast(b.qp, &group, 0));
	assert_ok(post_recv(a.qp, 1, span(&a, 0, GRH)) | post_recv(b.qp, 1, span(&b, 0, GRH)));
	rig.attr.ah_attr.grh.dgid = group;
	assert_ok(post(a.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
						   .wr.ud = { make_ah(), 0xffffff, QKEY } }));
	done(b.cq);
	assert_true(stays_empty(a.cq));
}

static void *counting_alloc(struct ibv_pd *pd, void *live, size_t size, size_t alignment,
			    uint64_t resource)
{
	(void)pd;
	(void)resource;
	++*(int *)live;
	return aligned_alloc(alignment, size);
}

static void counting_free(struct ibv_pd *pd, void *live, void *memory, uint64_t resource)
{
	(void)pd;
	(void)resource;
	--*(int *)live;
	free(memory);
}

TEST(a_parent_domain_lends_its_allocator_and_shares_its_pd)
{
	int live = 0;
	struct ibv_td *td = ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_parent_domain_init_attr attr = { rig.pd,	   td,	 3, counting_alloc,
						    counting_free, &live };

	rig.init.pd = ibv_alloc_parent_domain(rig.context, &attr);
	open_extended(IBV_QP_EX_WITH_RDMA_WRITE);
	assert_int_equal(live, 2);
	post_op(IBV_WR_RDMA_WRITE, 0, 100);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 100);
	assert_true(ibv_dealloc_td(td) == EBUSY && ibv_dealloc_pd(rig.init.pd) == EBUSY);
	assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp) | live);
	assert_ok(ibv_dealloc_pd(rig.init.pd));
	assert_ok(ibv_dealloc_td(td));
}

TEST(device_memory_takes_remote_writes)
{
	struct ibv_dm *dm = ibv_alloc_dm(rig.context, &(struct ibv_alloc_dm_attr){ .length = 256 });
	struct ibv_mr *mr = ibv_reg_dm_mr(rig.pd, dm, 64, 128, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);
	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	open_pair();
	wr.wr.rdma.remote_addr = 4;
	wr.wr.rdma.rkey = mr->rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_ok(ibv_memcpy_from_dm(b.buffer, dm, 68, 100));
	assert_memory_equal(a.buffer, b.buffer, 100);
	assert_int_equal(ibv_free_dm(dm), EBUSY);
}

TEST(a_rate_limit_holds_a_transfer_back_until_it_is_lifted)
{
	open_pair();
	assert_ok(ibv_modify_qp_rate_limit(
		a.qp, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 80000 }));

	double began = seconds();
	post_op(IBV_WR_RDMA_WRITE, 0, 1000000);
	done(a.cq);
	assert_true(seconds() - began > 0.09);
	assert_memory_equal(a.buffer, b.buffer, 1000000);

	assert_ok(ibv_modify_qp_rate_limit(a.qp,
					   &(struct ibv_qp_rate_limit_attr){ .rate_limit = 1 }));
	post_op(IBV_WR_RDMA_WRITE, 0, 1000000);
	assert_true(stays_empty(a.cq));
	assert_ok(ibv_modify_qp_rate_limit(a.qp, &(struct ibv_qp_rate_limit_attr){ 0 }));
	done(a.cq);
}
