/* Regions and windows, and every check of a key at both ends. */
#include <signal.h>
#include <sys/mman.h>

#include "rig.h"

static const enum ibv_wr_opcode remote_ops[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						 IBV_WR_ATOMIC_FETCH_AND_ADD };
static const int remote_rights[] = { IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_REMOTE_READ,
				     IBV_ACCESS_REMOTE_ATOMIC };

static enum ibv_wc_status try_remote(enum ibv_wr_opcode opcode, uint32_t rkey, uint64_t address,
				     uint32_t length)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(opcode, &sge, 0);

	wr.wr.rdma.remote_addr = address;
	wr.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : rkey;
	wr.wr.atomic.rkey = rkey;
	assert_ok(post(a.qp, wr));
	return next_wc(a.cq).status;
}

static void expect_remote_refusal(enum ibv_wr_opcode opcode, uint32_t rkey, const void *address,
				  uint32_t length)
{
	reconnect();
	assert_int_equal(try_remote(opcode, rkey, (uintptr_t)address, length),
			 IBV_WC_REM_ACCESS_ERR);
	assert_true(state_of(a.qp) == IBV_QPS_ERR && state_of(b.qp) == IBV_QPS_ERR &&
		    all_zero(b.buffer, 8192));
}

TEST(registration_checks_the_flags_and_the_mapping)
{
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 8, 1 << 15), EINVAL);
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, SIZE_MAX - 8, 0), EINVAL);
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, 8, ALL_RIGHTS | IBV_ACCESS_RELAXED_ORDERING));

	mprotect(b.buffer + 4096, 4096, PROT_READ);
	mprotect(b.buffer + 8192, 4096, PROT_NONE);
	assert_non_null(ibv_reg_mr(rig.pd, b.buffer, 8192, IBV_ACCESS_REMOTE_READ));
	assert_fails(ibv_reg_mr(rig.pd, b.buffer, 4097, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	assert_fails(ibv_reg_mr(rig.pd, b.buffer, 8193, 0), EFAULT);
	assert_fails(ibv_reg_mr(rig.pd, (void *)4096, 8, 0), EFAULT);
}

TEST(remote_keys_ranges_domains_and_rights_are_checked)
{
	struct ibv_mr *small = ibv_reg_mr(rig.pd, b.buffer + 8, 5000, ALL_RIGHTS);
	struct ibv_mr *foreign = ibv_reg_mr(ibv_alloc_pd(rig.context), b.buffer, 8, ALL_RIGHTS);
	struct ibv_mr *gone = ibv_reg_mr(rig.pd, b.buffer, 8, ALL_RIGHTS);
	uint32_t gone_key = gone->rkey;

	assert_ok(ibv_dereg_mr(gone));
	open_pair();
	for (size_t i = 0; i < COUNT(remote_ops); i++) {
		expect_remote_refusal(remote_ops[i], b.mr->rkey ^ 1, b.buffer, 8);
		expect_remote_refusal(remote_ops[i], gone_key, b.buffer, 8);
		expect_remote_refusal(remote_ops[i], foreign->rkey, b.buffer, 8);
		expect_remote_refusal(remote_ops[i], small->rkey, b.buffer, 8);
		expect_remote_refusal(remote_ops[i], small->rkey, b.buffer + 5008, 8);
		expect_remote_refusal(remote_ops[i], small->rkey, (void *)-8, 8);
		expect_remote_refusal(
			remote_ops[i],
			ibv_reg_mr(rig.pd, b.buffer, 8, ALL_RIGHTS & ~remote_rights[i])->rkey,
			b.buffer, 8);
	}
	expect_remote_refusal(IBV_WR_RDMA_WRITE, small->rkey, b.buffer + 8, 5001);
}

TEST(a_refused_access_raises_an_event_at_the_responder)
{
	open_pair();
	expect_remote_refusal(IBV_WR_RDMA_WRITE, b.mr->rkey ^ 1, b.buffer, 8);
	expect_event(IBV_EVENT_QP_ACCESS_ERR, b.qp);
}

TEST(the_qps_own_rights_are_checked)
{
	open_pair();
	for (size_t i = 0; i < COUNT(remote_ops); i++) {
		rig.attr.qp_access_flags = REMOTE_RIGHTS & ~remote_rights[i];
		reconnect();
		assert_int_equal(try_remote(remote_ops[i], b.mr->rkey, (uintptr_t)b.buffer, 8),
				 IBV_WC_REM_INV_REQ_ERR);
		expect_event(IBV_EVENT_QP_REQ_ERR, b.qp);
	}
}

TEST(atomics_must_be_aligned)
{
	open_pair();
	assert_int_equal(
		try_remote(IBV_WR_ATOMIC_FETCH_AND_ADD, b.mr->rkey, (uintptr_t)b.buffer + 4, 8),
		IBV_WC_REM_INV_REQ_ERR);
}

TEST(a_bad_local_key_fails_in_its_turn)
{
	struct ibv_mr *read_only = ibv_reg_mr(rig.pd, a.buffer, 8, 0);
	struct ibv_mr *foreign = ibv_reg_mr(ibv_alloc_pd(rig.context), a.buffer, 8, ALL_RIGHTS);
	struct {
		enum ibv_wr_opcode opcode;
		struct ibv_sge sge;
	} cases[] = {
		{ IBV_WR_SEND, { (uintptr_t)a.buffer, 8, a.mr->lkey ^ 1 } },
		{ IBV_WR_RDMA_WRITE, { (uintptr_t)a.buffer, 8, foreign->lkey } },
		{ IBV_WR_RDMA_WRITE, span(&a, BUFFER_SIZE - 50000, 50001) },
		{ IBV_WR_RDMA_READ, { (uintptr_t)a.buffer, 8, read_only->lkey } },
	};

	open_pair();
	for (size_t i = 0; i < COUNT(cases); i++) {
		reconnect();
		post_op(IBV_WR_RDMA_WRITE, 100000, 100000);
		assert_ok(post(a.qp, request(cases[i].opcode, &cases[i].sge, 0)));
		post_op(IBV_WR_RDMA_WRITE, 200000, 8);
		done(a.cq);
		expect(a.cq, IBV_WC_LOC_PROT_ERR);
		expect(a.cq, IBV_WC_WR_FLUSH_ERR);
		assert_true(all_zero(b.buffer, 100000));
	}
}

TEST(a_receive_that_is_short_or_unwritable_fails_both_ends)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 1999)));
	post_op(IBV_WR_SEND, 0, 2000);
	assert_int_equal(expect(b.cq, IBV_WC_LOC_LEN_ERR).wr_id, 7);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
	assert_true(all_zero(b.buffer + 1999, 8));

	reconnect();
	assert_ok(post_recv(b.qp, 8,
			    (struct ibv_sge){ (uintptr_t)b.buffer, 8,
					      ibv_reg_mr(rig.pd, b.buffer, 8, 0)->lkey }));
	post_op(IBV_WR_SEND, 0, 8);
	expect(b.cq, IBV_WC_LOC_PROT_ERR);
	expect(a.cq, IBV_WC_REM_OP_ERR);
}

TEST(a_region_may_have_its_own_iova_or_start_at_zero)
{
	struct ibv_mr *moved = ibv_reg_mr_iova(rig.pd, b.buffer, 4096, 0x70000000, ALL_RIGHTS);
	struct ibv_mr *zero =
		ibv_reg_mr(rig.pd, b.buffer + 8192, 4096, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED);

	assert_true(moved && zero);
	open_pair();
	assert_ok(try_remote(IBV_WR_RDMA_WRITE, moved->rkey, 0x70000010, 100));
	assert_memory_equal(b.buffer + 16, a.buffer, 100);
	assert_ok(try_remote(IBV_WR_RDMA_WRITE, zero->rkey, 24, 100));
	assert_memory_equal(b.buffer + 8192 + 24, a.buffer, 100);
}

static struct ibv_mw_bind_info window(void)
{
	return (struct ibv_mw_bind_info){ b.mr, (uintptr_t)b.buffer + 16384, 100,
					  IBV_ACCESS_REMOTE_WRITE };
}

TEST(a_type_1_window_opens_only_its_range_and_holds_its_region)
{
	struct ibv_mw *mw = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = window() };

	open_pair();
	assert_ok(ibv_bind_mw(b.qp, mw, &bind));
	assert_int_equal(done(b.cq).opcode, IBV_WC_BIND_MW);
	assert_ok(try_remote(IBV_WR_RDMA_WRITE, mw->rkey, window().addr, 100));
	assert_memory_equal(b.buffer + 16384, a.buffer, 100);
	expect_remote_refusal(IBV_WR_RDMA_WRITE, mw->rkey, b.buffer + 16384, 101);
	expect_remote_refusal(IBV_WR_RDMA_READ, mw->rkey, b.buffer + 16384, 100);
	assert_int_equal(ibv_dereg_mr(b.mr), EBUSY);
	assert_ok(ibv_dealloc_mw(mw) | ibv_dereg_mr(b.mr));
}

static uint32_t bind_type_2(struct ibv_mw *mw, uint8_t tag, enum ibv_wc_status status)
{
	uint32_t rkey = (mw->rkey & ~0xffU) | tag;

	assert_ok(post(b.qp, (struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW,
						   .send_flags = IBV_SEND_SIGNALED,
						   .bind_mw = { mw, rkey, window() } }));
	expect(b.cq, status);
	return rkey;
}

TEST(a_type_2_window_ends_with_an_invalidation_from_either_end)
{
	struct ibv_mw *mw = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2);
	struct ibv_send_wr invalidate = request(IBV_WR_SEND_WITH_INV, NULL, 0);

	open_pair();
	invalidate.invalidate_rkey = bind_type_2(mw, 1, IBV_WC_SUCCESS);
	assert_ok(try_remote(IBV_WR_RDMA_WRITE, invalidate.invalidate_rkey, window().addr, 100));
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | post(a.qp, invalidate));

	struct ibv_wc wc = done(b.cq);
	assert_true(wc.wc_flags & IBV_WC_WITH_INV &&
		    wc.invalidated_rkey == invalidate.invalidate_rkey);
	done(a.cq);
	expect_remote_refusal(IBV_WR_RDMA_WRITE, invalidate.invalidate_rkey, b.buffer + 16384, 8);

	reconnect();
	invalidate.opcode = IBV_WR_LOCAL_INV;
	invalidate.invalidate_rkey = bind_type_2(mw, 2, IBV_WC_SUCCESS);
	assert_ok(post(b.qp, invalidate));
	assert_int_equal(done(b.cq).opcode, IBV_WC_LOCAL_INV);
	bind_type_2(mw, 3, IBV_WC_SUCCESS);
	bind_type_2(mw, 4, IBV_WC_MW_BIND_ERR);
}

TEST(reregistration_changes_the_range_and_the_rights)
{
	open_pair();
	assert_ok(ibv_rereg_mr(b.mr, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS,
			       NULL, b.buffer + 16384, 64, IBV_ACCESS_REMOTE_READ));
	assert_ok(try_remote(IBV_WR_RDMA_READ, b.mr->rkey, (uintptr_t)b.buffer + 16384, 64));
	expect_remote_refusal(IBV_WR_RDMA_READ, b.mr->rkey, b.buffer, 8);
	expect_remote_refusal(IBV_WR_RDMA_WRITE, b.mr->rkey, b.buffer + 16384, 8);
}

TEST(an_implicit_region_covers_whatever_is_mapped)
{
	struct ibv_mr *all = ibv_reg_mr(rig.pd, NULL, SIZE_MAX, ALL_RIGHTS | IBV_ACCESS_ON_DEMAND);
	unsigned char resident = 1;

	assert_non_null(all);
	open_pair();

	struct ibv_sge page = { (uintptr_t)b.buffer + 65536, 4096, all->lkey };

	assert_true(!mincore(b.buffer + 65536, 4096, &resident) && !resident);
	assert_ok(ibv_advise_mr(rig.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
				IBV_ADVISE_MR_FLAG_FLUSH, &page, 1));
	assert_true(!mincore(b.buffer + 65536, 4096, &resident) && resident);
	assert_ok(try_remote(IBV_WR_RDMA_WRITE, all->rkey, page.addr, 100));
	assert_memory_equal(b.buffer + 65536, a.buffer, 100);
	for (size_t i = 0; i < COUNT(remote_ops); i++)
		expect_remote_refusal(remote_ops[i], all->rkey, (void *)4096, 8);
}

static void unprotect(int signal)
{
	(void)signal;
	mprotect(b.buffer + 65536, 4096, PROT_READ | PROT_WRITE);
}

TEST(a_hole_gives_an_error_and_the_programs_handler_still_works)
{
	struct sigaction old;

	open_pair();
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = unprotect }, &old);
	make_hole(b.buffer + 65536, 4096);
	expect_remote_refusal(IBV_WR_RDMA_WRITE, b.mr->rkey, b.buffer + 65536, 8);
	*(volatile uint8_t *)(b.buffer + 65536) = 7;
	assert_int_equal(b.buffer[65536], 7);
	sigaction(SIGSEGV, &old, NULL);
}
