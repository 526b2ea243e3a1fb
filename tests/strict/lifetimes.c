/* Batches that are not ended, and objects that are used after their end. */
#include "strict/modes.h"

static struct ibv_poll_cq_attr no_options;

/* An extended CQ for `a`, which has one completion waiting and gets another. */
static struct ibv_cq_ex *cq_with_completions(uint32_t flags)
{
	struct ibv_cq_init_attr_ex init = { .cqe = 8,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = flags };
	struct ibv_cq_ex *cq = ibv_create_cq_ex(rig.context, &init);

	a.cq = ibv_cq_ex_to_cq(cq);
	open_pair();
	for (int i = 0; i < 2; i++)
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
	while (ibv_start_poll(cq, &no_options) == ENOENT)
		;
	return cq;
}

static void start_twice(uint32_t flags)
{
	struct ibv_cq_ex *cq = cq_with_completions(flags);
	int err;

	while ((err = ibv_start_poll(cq, &no_options)) == ENOENT)
		;
	assert_int_equal(err, if_strict(EDEADLK));
	ibv_end_poll(cq);
}

REFUSED(a_missing_end_poll, "ibv_start_poll follows .* without ibv_end_poll")
{
	start_twice(0);
}

REFUSED(the_same_without_locks, "ibv_start_poll follows .* without ibv_end_poll")
{
	start_twice(IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
}

REFUSED(a_plain_poll_within_a_batch, "ibv_poll_cq follows .* without ibv_end_poll")
{
	struct ibv_cq_ex *cq = cq_with_completions(0);
	struct ibv_wc wc;

	assert_int_equal(ibv_poll_cq(a.cq, 1, &wc) == -EDEADLK, is_strict());
	ibv_end_poll(cq);
}

REFUSED(ending_a_poll_that_found_nothing, "ibv_end_poll follows no successful ibv_start_poll")
{
	struct ibv_cq_ex *cq =
		ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){ .cqe = 8 });

	assert_int_equal(ibv_start_poll(cq, &no_options), ENOENT);
	assert_int_equal(ibv_next_poll(cq), is_strict() ? EINVAL : ENOENT);
	ibv_end_poll(cq);
}

REFUSED(reading_a_field_that_was_not_asked_for, "qp_num is read, but wc_flags did not ask")
{
	struct ibv_cq_ex *cq = cq_with_completions(0);

	assert_int_equal(ibv_wc_read_qp_num(cq) == a.qp->qp_num, !is_strict());
	ibv_end_poll(cq);
}

REFUSED(a_missing_wr_complete, "ibv_wr_start follows ibv_wr_start without ibv_wr_complete")
{
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_RDMA_WRITE);

	for (int i = 0; i < 2; i++) {
		ibv_wr_start(qp);
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
		with_data(qp, 0, 8);
	}
	assert_int_equal(ibv_wr_complete(qp), if_strict(EDEADLK));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
}

REFUSED(inline_on_a_read, "RDMA_READ has IBV_SEND_INLINE")
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, &sge, 0);

	open_pair();
	wr.send_flags |= IBV_SEND_INLINE;
	assert_int_equal(post(a.qp, wr), if_strict(EINVAL));
	if (!is_strict())
		done(a.cq);
	assert_int_equal(all_zero(a.buffer, 8), !is_strict());
}

/* By default the memory is freed, as libibverbs frees it, so these run only with the two options.
 */
static bool with_each_option(const char *const patterns[], size_t count)
{
	static const char *const options[] = { CHECK, STRICT };

	for (size_t i = 0; i < COUNT(options); i++) {
		if (rerun_with(options[i]))
			return true;
		for (size_t line = 0; line < count; line++)
			expect_line(patterns[line]);
	}
	return false;
}

#define WITH_EACH_OPTION(...)                                  \
	with_each_option((const char *const[]){ __VA_ARGS__ }, \
			 COUNT(((const char *const[]){ __VA_ARGS__ })))

TEST(a_second_destroy)
{
	if (!WITH_EACH_OPTION("QP 0x[0-9a-f]+, from ibv_create_qp.*: it is destroyed again",
			      "CQ, from .*: it is destroyed again", "a context is closed again"))
		return;
	create_qp(&a);

	struct ibv_context *context = ibv_open_device(rig.context->device);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_srq *srq =
		ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 1 } });
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
	struct ibv_ah *ah = make_ah();

	for (int err = 0; err <= EINVAL; err += EINVAL) {
		assert_int_equal(ibv_destroy_qp(a.qp), err);
		assert_int_equal(ibv_destroy_cq(a.cq), err);
		assert_int_equal(ibv_dereg_mr(a.mr), err);
		assert_int_equal(ibv_destroy_ah(ah), err);
		assert_int_equal(ibv_destroy_srq(srq), err);
		assert_int_equal(ibv_dealloc_mw(mw), err);
		assert_int_equal(ibv_dealloc_pd(pd), err);
		assert_int_equal(ibv_destroy_comp_channel(channel), err);
		assert_int_equal(ibv_close_device(context), -!!err);
	}
}

TEST(a_post_after_a_destroy)
{
	if (!WITH_EACH_OPTION("QP 0x[0-9a-f]+, from .*: a send is posted after it was destroyed",
			      "SRQ, from .*: a receive is posted after it was destroyed"))
		return;
	rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });

	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_RDMA_WRITE);
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_recv_wr *bad, recv = { .num_sge = 0 };

	assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_qp(b.qp) | ibv_destroy_srq(rig.init.srq));
	assert_int_equal(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)), EINVAL);
	assert_int_equal(ibv_post_srq_recv(rig.init.srq, &recv, &bad), EINVAL);
	assert_int_equal(ibv_post_recv(b.qp, &recv, &bad), EINVAL);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	with_data(qp, 0, 8);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	assert_true(stays_empty(a.cq) && all_zero(b.buffer, 8));
}

TEST(other_verbs_after_a_destroy)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC };
	struct ibv_wc wc;

	if (!WITH_EACH_OPTION("CQ, from .*: it is polled after it was destroyed",
			      "address handle, from .*: a send names it after it was destroyed",
			      "a verb was given an object that has been destroyed"))
		return;
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();

	struct ibv_send_wr wr = { .opcode = IBV_WR_SEND, .wr.ud.ah = make_ah() };

	assert_ok(ibv_destroy_ah(wr.wr.ud.ah));
	assert_int_equal(post(a.qp, wr), EINVAL);
	assert_ok(ibv_destroy_qp(a.qp) | ibv_destroy_cq(a.cq));
	assert_int_equal(move_to(a.qp, IBV_QPS_ERR), EINVAL);
	assert_int_equal(ibv_poll_cq(a.cq, 1, &wc), -EINVAL);
	assert_int_equal(ibv_req_notify_cq(a.cq, 0), EINVAL);
	init.send_cq = init.recv_cq = a.cq;
	assert_fails(ibv_create_qp(rig.pd, &init), EINVAL);
	assert_int_equal(ibv_query_ece(a.qp, &(struct ibv_ece){ 0 }), EINVAL);
}

TEST(a_bind_after_a_destroy)
{
	if (!WITH_EACH_OPTION("a verb was given an object that has been destroyed"))
		return;
	open_pair();

	struct ibv_mr *mr = ibv_reg_mr(rig.pd, a.buffer, 8, IBV_ACCESS_MW_BIND);
	struct ibv_mw *mw = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .bind_info = {
					    .mr = mr, .addr = (uintptr_t)a.buffer, .length = 8 } };

	assert_ok(ibv_dereg_mr(mr));
	assert_int_equal(ibv_bind_mw(a.qp, mw, &bind), EINVAL);
}
