/* Malformed entries and misused rings: what they complete with, and what urnic says of them. */
#include <dlfcn.h>

#include "kit.h"

#define EXPLAIN "URNIC_EXPLAIN=1"
#define CHECK "URNIC_CHECK=queue"

static struct rings ra;

static struct draft open_with(uint8_t opcode)
{
	open_pair();
	ra = rings_of(&a);
	return begin_entry(&ra, opcode, 0);
}

static void expect_error(uint8_t syndrome)
{
	expect_syndrome(&ra, MLX5_CQE_REQ_ERR, 0, syndrome);
	assert_int_equal(state_of(a.qp), a.qp->qp_type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE);
	assert_true(all_zero(b.buffer, BUFFER_SIZE));
}

static void expect_malformed(struct draft draft)
{
	send_entry(&ra, &draft);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_PRINTS(an_unknown_opcode, EXPLAIN,
	    "send entry 0 is malformed: its opcode 0x7e is not supported")
{
	expect_malformed(open_with(0x7e));
}

TEST_PRINTS(an_opcode_of_another_service, EXPLAIN, "a QP of this type has no opcode RDMA_READ")
{
	rig.init.qp_type = IBV_QPT_UC;
	expect_malformed(open_with(MLX5_OPCODE_RDMA_READ));
}

TEST_PRINTS(a_wrong_index, EXPLAIN, "its index is 5,.* it is NOP \\(opcode 0, index 5,")
{
	struct draft draft = open_with(MLX5_OPCODE_NOP);

	control_of(&draft)->opmod_idx_opcode |= htobe32(5 << 8);
	expect_malformed(draft);
}

TEST_PRINTS(a_wrong_qp_number, EXPLAIN, "its QP number is 0x7;")
{
	struct draft draft = open_with(MLX5_OPCODE_NOP);

	control_of(&draft)->qpn_ds = htobe32(7 << 8);
	expect_malformed(draft);
}

TEST_PRINTS(a_doorbell_for_an_entry_that_was_never_written, EXPLAIN, "its ds is 0")
{
	open_with(0);
	ra.sent++;
	ring_doorbell(&ra);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_PRINTS(a_missing_segment, EXPLAIN, "its ds of 2 leaves no room for its operands")
{
	struct draft draft = open_with(MLX5_OPCODE_ATOMIC_FA);

	add_remote(&draft, &b, 0);
	expect_malformed(draft);
}

TEST_PRINTS(inline_bytes_past_the_end, EXPLAIN,
	    "its inline byte_count of 2147483647 runs past its ds")
{
	struct draft draft = open_with(MLX5_OPCODE_SEND);

	add_bytes(&draft, &(uint32_t){ UINT32_MAX }, sizeof(uint32_t));
	expect_malformed(draft);
}

TEST_PRINTS(inline_bytes_in_a_read, EXPLAIN, "only a send or a WRITE can have inline data")
{
	struct draft draft = open_with(MLX5_OPCODE_RDMA_READ);

	add_remote(&draft, &b, 0);
	add_inline(&draft, a.buffer, 8);
	expect_malformed(draft);
}

TEST_PRINTS(too_many_data_segments, EXPLAIN, "too many data segments")
{
	struct draft draft = open_with(MLX5_OPCODE_SEND);

	for (int i = 0; i < 62; i++)
		add_data(&draft, span(&a, 0, 1));
	expect_malformed(draft);
}

TEST_PRINTS(a_byte_count_of_zero, EXPLAIN, "add up to 2147483648 bytes, where 0 stands for 2 GiB")
{
	struct draft draft = open_with(MLX5_OPCODE_SEND);

	add_data(&draft, span(&a, 0, 0));
	send_entry(&ra, &draft);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}

TEST_PRINTS(a_bad_local_key, EXPLAIN,
	    "has failed is send entry 0: RDMA_WRITE .* \\[00000008 0000dead ")
{
	struct draft draft = open_with(MLX5_OPCODE_RDMA_WRITE);

	add_remote(&draft, &b, 0);
	add_data(&draft,
		 (struct ibv_sge){ .addr = (uintptr_t)a.buffer, .length = 8, .lkey = 0xdead });
	send_entry(&ra, &draft);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
}

TEST_PRINTS(an_address_vector_without_a_gid, EXPLAIN, "its address vector leads nowhere")
{
	rig.init.qp_type = IBV_QPT_UD;

	struct draft draft = open_with(MLX5_OPCODE_SEND);

	add_bytes(&draft, &(struct mlx5_wqe_av){ .dqp_dct = htobe32(MLX5_EXTENDED_UD_AV | 5) },
		  sizeof(struct mlx5_wqe_av));
	expect_malformed(draft);
}

TEST_PRINTS(a_doorbell_within_an_entry, EXPLAIN,
	    "its ds needs 2 blocks, and the doorbell record covers 1")
{
	struct draft draft = open_with(MLX5_OPCODE_SEND);

	add_inline(&draft, a.buffer, 100);
	put_entry(&ra, &draft);
	ra.sent--;
	ring_doorbell(&ra);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

TEST_PRINTS(a_record_that_goes_back, EXPLAIN, "the send doorbell record went from 0 to 65535")
{
	open_with(0);
	ra.sent--;
	ring_doorbell(&ra);
	expect_error(MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
}

/* It waits for a receive. Any change of the QP makes urnic take in what was rung before. */
static void send_unreceived(void)
{
	struct draft draft = open_with(MLX5_OPCODE_SEND);

	control_of(&draft)->fm_ce_se = SIGNAL;
	add_data(&draft, span(&a, 0, 8));
	send_entry(&ra, &draft);
	assert_ok(ibv_modify_qp(a.qp, &rig.attr, IBV_QP_MIN_RNR_TIMER));
}

TEST_PRINTS(an_entry_that_changes_after_its_doorbell, CHECK,
	    "check: QP .*send entry 0 was changed after its doorbell")
{
	send_unreceived();
	((struct mlx5_wqe_data_seg *)ra.qp.sq.buf)[1].addr ^= htobe64(8);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)));
	expect_cqe(&ra, MLX5_CQE_REQ, 0);
}

TEST_PRINTS(a_send_ring_that_is_overrun, CHECK,
	    "check: QP .*its send ring of [0-9]+ blocks was overrun")
{
	send_unreceived();
	for (uint32_t i = 0; i < ra.qp.sq.wqe_cnt; i++) {
		struct draft nop = begin_entry(&ra, MLX5_OPCODE_NOP, 0);

		put_entry(&ra, &nop);
	}
	ring_doorbell(&ra);
	assert_ok(ibv_destroy_qp(a.qp));
}

TEST_PRINTS(a_receive_ring_that_is_overrun, CHECK,
	    "check: QP .*its receive ring of 64 entries was overrun")
{
	open_with(0);
	for (int i = 0; i <= DEPTH; i++)
		put_receive(&ra, span(&a, 0, 8));
	assert_ok(ibv_destroy_qp(a.qp));
}

TEST_PRINTS(a_cq_that_is_overrun, CHECK, "check: CQ.*its ring of 2 entries was overrun")
{
	a.cq = ibv_create_cq(rig.context, 1, NULL, NULL, 0);
	open_with(0);
	for (int i = 0; i < 3; i++) {
		struct draft nop = begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL);

		send_entry(&ra, &nop);
	}
	expect_event(IBV_EVENT_CQ_ERR, a.cq);
}

TEST(a_ring_that_is_used_well_gives_no_finding)
{
	if (!rerun_with(CHECK " " EXPLAIN)) {
		assert_null(strstr(printed, "urnic:"));
		return;
	}
	open_with(0);
	for (uint32_t round = 0; round < 3; round++) {
		for (uint32_t i = 1; i <= ra.qp.sq.wqe_cnt; i++) {
			struct draft draft = simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, 8UL * i, 8);

			control_of(&draft)->fm_ce_se = i == ra.qp.sq.wqe_cnt ? SIGNAL : 0;
			send_entry(&ra, &draft);
		}
		expect_cqe(&ra, MLX5_CQE_REQ, ra.sent - 1);
	}
}

/* A look that comes too late to count finds nothing, so it is repeated. */
static void expect_why(const char *pattern)
{
	for (double deadline = seconds() + 60; urnic("why") != 1 && seconds() < deadline;)
		;
	expect_line(pattern);
}

TEST(why_finds_entries_that_were_never_rung)
{
	struct draft draft = open_with(MLX5_OPCODE_NOP);

	put_entry(&ra, &draft);
	draft = simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, 0, 8);
	put_entry(&ra, &draft);
	expect_why(
		"^1\\. The send ring of QP .* holds 2 entries that were written but never rung. Its doorbell record is still at 0");
	ring_doorbell(&ra);
	expect_cqe(&ra, MLX5_CQE_REQ, 1);
	/* The old entries are not taken for new ones. */
	reconnect();
	assert_ok(urnic("why"));
}

TEST(why_finds_a_doorbell_before_rts_and_a_missing_receive)
{
	create_qp(&a);
	create_qp(&b);
	ra = rings_of(&a);
	rings_of(&b);
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTR);

	struct draft draft = simple_entry(&ra, MLX5_OPCODE_SEND, 0, 8);

	send_entry(&ra, &draft);
	expect_why("is in RTR, and leaves the entries that were rung");
	assert_ok(move_to(a.qp, IBV_QPS_RTS));
	expect_why("has posted no receive on QP");
}

TEST_PRINTS(a_call_that_urnic_lacks, EXPLAIN, "mlx5dv_dr_domain_create\\(\\) is not supported")
{
	assert_fails(mlx5dv_dr_domain_create(rig.context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX),
		     EOPNOTSUPP);
}

TEST(a_lookup_in_libmlx5_finds_urnics_calls_even_if_they_are_newer)
{
	void *library = dlopen("libmlx5.so.1", RTLD_NOW);
	int (*query)(struct ibv_context *, struct mlx5dv_context *) =
		dlvsym(library, "mlx5dv_query_device", "MLX5_1.0");
	int (*path)(struct ibv_context *, char *, size_t) =
		dlvsym(library, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25");
	int (*logout)(struct ibv_context *) = dlsym(library, "mlx5dv_crypto_logout");

	assert_true(query && path && logout);
	assert_ok(query(rig.context, &(struct mlx5dv_context){ .comp_mask = 0 }));
	assert_int_equal(path(rig.context, (char[64]){ 0 }, 64), ENODEV);
	assert_int_equal(logout(rig.context), EOPNOTSUPP);
	assert_null(dlsym(library, "mlx5dv_no_such_call"));
	dlclose(library);
}

TEST_PRINTS(without_the_option_the_device_is_no_connectx, "URNIC_MLX5DV=off " EXPLAIN,
	    "mlx5dv_init_obj\\(\\) is not supported without --mlx5dv")
{
	struct mlx5dv_cq shown;

	assert_string_equal(ibv_get_device_name(rig.context->device), "urnic0");
	assert_int_not_equal(rig.device.vendor_id, 0x02c9);
	assert_false(mlx5dv_is_supported(rig.context->device));
	assert_fails(mlx5dv_open_device(rig.context->device, NULL), EOPNOTSUPP);
	assert_int_equal(
		mlx5dv_query_device(rig.context, &(struct mlx5dv_context){ .comp_mask = 0 }),
		EOPNOTSUPP);
	assert_int_equal(
		mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { .in = a.cq, .out = &shown } },
				MLX5DV_OBJ_CQ),
		EOPNOTSUPP);
}

TEST(the_option_refuses_another_vendors_card)
{
	assert_int_not_equal(urnic("run --mlx5dv --card e810 -- true"), 0);
	expect_line("--mlx5dv needs a ConnectX");
}
