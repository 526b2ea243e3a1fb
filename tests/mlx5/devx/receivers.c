/* Shared receive queues and DC targets. */
#include "../dc.h"
#include "drafts.h"

TEST(an_rmp_serves_a_qp_and_both_raise_their_events)
{
	struct side one = { .cq = NULL }, other = one;
	uint32_t number;

	open_devx();

	struct mlx5dv_devx_obj *rmp = make_rmp(&number);

	make_pair(&one, &other, number);

	struct mlx5dv_devx_event_channel *low = subscribe(rmp, 0x14),
					 *last = subscribe(other.qp, 0x13);

	begin(0x90d, number);
	set(0xbf, 1, 1);
	set(0x108, 4, 1);
	set(WQ + 0x30, 16, 2);
	assert_ok(modify(rmp));
	query(rmp, 0x90f, number);
	assert_int_equal(got(WQ + 0x30, 16), 2);
	for (uint16_t i = 0; i < 1 << LOG_SIZE; i++) {
		run(&one, simple_entry(&one.rings, MLX5_OPCODE_SEND, i * 100UL, 100));
		expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, i);
	}
	assert_memory_equal(b.buffer, a.buffer, 100 << LOG_SIZE);
	expect_devx_event(low, 0x14);
	begin(0x507, other.rings.qpn);
	assert_ok(modify(other.qp));
	expect_devx_event(last, 0x13);
	assert_int_equal(got(0x1c8, 24), other.rings.qpn);
}

TEST(a_dc_target_takes_messages_until_it_is_drained)
{
	struct side initiator = { .cq = NULL }, target = initiator;
	uint32_t rmp;

	open_devx();
	make_rmp(&rmp);
	draft_cq(&target.rings.cq);
	target.cq = create(&target.rings.cq.cqn);
	draft_target(target.rings.cq.cqn, rmp);
	target.qp = create(&target.rings.qpn);
	make_qp(&initiator, DCI, 0);
	connect_to(&initiator, 0);

	struct draft draft = begin_entry(&initiator.rings, MLX5_OPCODE_SEND, SIGNAL);

	add_vector(&draft, make_ah(), target.rings.qpn, DC_KEY);
	add_inline(&draft, a.buffer, 100);
	run(&initiator, draft);
	assert_int_equal(be32toh(expect_cqe(&target.rings, MLX5_CQE_RESP_SEND, 0).srqn_uidx), 99);
	assert_memory_equal(b.buffer, a.buffer, 100);

	struct mlx5dv_devx_event_channel *channel = subscribe(target.qp, 0x1c);

	begin(0x712, target.rings.qpn);
	assert_ok(modify(target.qp));
	expect_devx_event(channel, 0x1c);
	query(target.qp, 0x713, target.rings.qpn);
	assert_int_equal(got(CONTEXT + 0x4, 4), 2);
}

TEST(commands_also_reach_an_srq_and_a_dc_target_of_the_verbs)
{
	struct side initiator = { .cq = NULL };
	struct mlx5dv_srq shown = { .comp_mask = MLX5DV_SRQ_MASK_SRQN };
	struct ibv_srq *srq = ibv_create_srq(
		rig.pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 15, .max_sge = 1 } });
	struct ibv_qp *target = new_target(srq, DC_KEY);

	open_devx();
	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { .in = srq, .out = &shown } },
				  MLX5DV_OBJ_SRQ));
	begin(0x90d, shown.srqn);
	set(0xbf, 1, 1);
	set(0x108, 4, 1);
	set(WQ + 0x30, 16, 3);
	assert_ok(mlx5dv_devx_srq_modify(srq, in, sizeof(in), out, sizeof(out)));
	begin(0x90f, shown.srqn);
	assert_ok(mlx5dv_devx_srq_query(srq, in, 16, out, sizeof(out)));
	assert_true(got(WQ + 0x30, 16) == 3 && got(WQ + 0x48, 24) == pdn &&
		    got(WQ + 0x11b, 5) == 4);

	make_qp(&initiator, DCI, 0);
	connect_to(&initiator, 0);

	struct draft draft = begin_entry(&initiator.rings, MLX5_OPCODE_SEND, SIGNAL);

	add_vector(&draft, make_ah(), target->qp_num, DC_KEY + 1);
	expect_cqe(&initiator.rings, MLX5_CQE_REQ_ERR, send_entry(&initiator.rings, &draft));
	begin(0x713, target->qp_num);
	assert_ok(mlx5dv_devx_qp_query(target, in, 16, out, sizeof(out)));
	assert_true(got(CONTEXT + 0xa8, 24) == shown.srqn &&
		    got(CONTEXT + 0x100, 32) == DC_KEY >> 32);
	assert_int_not_equal(got(CONTEXT + 0x180, 32), 0); /* dc_access_key_violation_count */
	assert_ok(ibv_destroy_qp(target) ?: ibv_destroy_srq(srq));
}
