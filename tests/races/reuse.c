/* The liberties of --hostile that are about first and second uses: QP numbers, and on-demand pages.
 */
#include "verbs/rerun.h"

#define PAGE 4096

static bool number_is_reused(void)
{
	open_pair();

	uint32_t old = b.qp->qp_num;

	assert_ok(ibv_destroy_qp(b.qp));
	create_qp(&b);
	reconnect();
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 5000);
	return b.qp->qp_num == old;
}

TEST(a_new_qp_gets_the_number_of_the_last_that_was_destroyed)
{
	if (rerun_with("URNIC_HOSTILE=7,qp-number"))
		assert_true(number_is_reused());
}

TEST(without_that_liberty_the_number_rests)
{
	if (rerun_with("URNIC_HOSTILE=7,no-qp-number"))
		assert_false(number_is_reused());
}

static void open_on_demand(void)
{
	open_pair();
	b.mr = ibv_reg_mr(rig.pd, b.buffer, BUFFER_SIZE, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	assert_non_null(b.mr);
}

static unsigned long naks_for(enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	unsigned long before = read_counter("hw_counters/rnr_nak_retry_err");

	if (opcode == IBV_WR_SEND)
		assert_ok(post_recv(b.qp, 1, span(&b, offset, length)));
	post_op(opcode, offset, length);
	done(a.cq);
	if (opcode == IBV_WR_SEND)
		done(b.cq);
	if (opcode != IBV_WR_ATOMIC_FETCH_AND_ADD)
		assert_memory_equal(a.buffer + offset, b.buffer + offset, length);
	return read_counter("hw_counters/rnr_nak_retry_err") - before;
}

TEST(only_the_first_touch_of_an_on_demand_page_gets_an_rnr_nak)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD };

	if (!rerun_with("URNIC_HOSTILE=7,page-fault"))
		return;
	open_on_demand();
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		uint32_t length = opcodes[i] == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 3 * PAGE;

		assert_int_equal(naks_for(opcodes[i], 4 * i * PAGE, length), 1);
		assert_int_equal(naks_for(opcodes[i], 4 * i * PAGE, length), 0);
	}
}

TEST(a_prefetched_page_and_a_pinned_one_get_none)
{
	if (!rerun_with("URNIC_HOSTILE=7"))
		return;

	struct ibv_mr *pinned = b.mr;

	open_on_demand();

	struct ibv_sge ahead = span(&b, 0, PAGE);

	assert_ok(ibv_advise_mr(rig.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				IBV_ADVISE_MR_FLAG_FLUSH, &ahead, 1));
	assert_int_equal(naks_for(IBV_WR_RDMA_WRITE, 0, PAGE), 0);
	assert_int_equal(naks_for(IBV_WR_RDMA_WRITE, 0, PAGE + 1), 1);
	b.mr = pinned;
	assert_int_equal(naks_for(IBV_WR_RDMA_WRITE, 100000, PAGE), 0);
}

TEST(a_qp_without_rnr_retries_fails_at_the_fault)
{
	if (!rerun_with("URNIC_HOSTILE=7,page-fault"))
		return;
	rig.attr.rnr_retry = 0;
	open_on_demand();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_true(all_zero(b.buffer, 8));
}
