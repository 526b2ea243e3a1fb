/* The extensions of urnicdv.h. */
#include <infiniband/urnicdv.h>

#include "rig.h"

static uint64_t finish_atomic(struct ibv_qp_ex *qp)
{
	with_data(qp, 0, 8);
	assert_ok(ibv_wr_complete(qp));
	done(a.cq);
	return *(uint64_t *)b.buffer;
}

TEST(masked_atomics_keep_to_their_fields)
{
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
					     IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
	uint64_t far = (uintptr_t)b.buffer;

	assert_true(urnicdv_is_supported(rig.context->device) &&
		    !urnicdv_is_supported(&(struct ibv_device){ 0 }));
	*(uint64_t *)b.buffer = 0x0001ffff00ff7fff;
	ibv_wr_start(qp);
	urnicdv_wr_masked_fetch_add(qp, b.mr->rkey, far, 0x0001000100010001, 0x8000800080008000);
	assert_int_equal(finish_atomic(qp), 0x0002000001008000);
	assert_int_equal(*(uint64_t *)a.buffer, 0x0001ffff00ff7fff);
	ibv_wr_start(qp);
	urnicdv_wr_masked_cmp_swp(qp, b.mr->rkey, far, 0x7000, 0xffff, UINT64_MAX,
				  0xff00000000000000);
	assert_int_equal(finish_atomic(qp), 0x0002000001008000);
	ibv_wr_start(qp);
	urnicdv_wr_masked_cmp_swp(qp, b.mr->rkey, far, 0xdead8000, 0xffff, UINT64_MAX,
				  0xff00000000000000);
	assert_int_equal(finish_atomic(qp), 0xff02000001008000);
}

TEST(fast_registration_is_ordered_and_undone_by_invalidation)
{
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_LOCAL_INV);
	struct ibv_mr *mr = urnicdv_alloc_fast_mr(rig.pd, 2);
	uint64_t base = (uintptr_t)a.buffer,
		 pages[2][2] = { { base + 8192, base }, { base + 4096, base + 16384 } };
	struct urnicdv_fast_reg reg = { .page_count = 2,
					.page_size = 4096,
					.iova = 0x5000 + 96,
					.length = 6000,
					.key = mr->lkey };

	ibv_wr_start(qp);
	for (size_t i = 0; i < 2; i++) {
		reg.pages = pages[i];
		reg.key = ibv_inc_rkey(reg.key);
		urnicdv_wr_reg_mr(qp, mr, &reg);
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer + 6000 * i);
		ibv_wr_set_sge(qp, reg.key, reg.iova, 6000);
		ibv_wr_local_inv(qp, reg.key);
	}
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer);
	ibv_wr_set_sge(qp, reg.key, reg.iova, 8);
	assert_ok(ibv_wr_complete(qp));

	for (size_t i = 0; i < 2; i++) {
		assert_int_equal(done(a.cq).opcode, URNICDV_WC_REG_MR);
		done(a.cq);
		done(a.cq);
		assert_memory_equal(b.buffer + 6000 * i, (void *)(pages[i][0] + 96), 4000);
		assert_memory_equal(b.buffer + 6000 * i + 4000, (void *)pages[i][1], 2000);
	}
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
}

TEST(draining_full_queues_leaves_every_completion_in_the_cq)
{
	struct ibv_wc wc[2 * DEPTH];

	open_pair();
	for (int i = 0; i < DEPTH; i++) {
		post_op(IBV_WR_SEND, 0, 8);
		assert_ok(post_recv(a.qp, i, span(&a, 0, 8)));
	}
	assert_ok(urnicdv_drain_sq(a.qp) | urnicdv_drain_rq(a.qp));
	assert_int_equal(ibv_poll_cq(a.cq, 2 * DEPTH, wc), 2 * DEPTH);
}

TEST(arming_reports_completions_that_already_wait)
{
	bool waiting = true;

	open_pair();
	assert_true(!urnicdv_req_notify_cq(b.cq, 1, &waiting) && !waiting);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	post_op(IBV_WR_SEND, 0, 8);
	done(a.cq);
	assert_true(!urnicdv_req_notify_cq(b.cq, 0, &waiting) && waiting &&
		    !readable(rig.channel->fd, 0));
}
