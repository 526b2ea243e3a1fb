/* QPs that commands make, connect and query. */
#include <sys/mman.h>

#include "drafts.h"

TEST(two_qps_exchange_messages_and_end_in_order)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	for (uint16_t i = 0; i < 3 << LOG_SIZE; i++) {
		put_receive(&other.rings, span(&b, i * 3000UL, 3000));
		assert_int_equal(be32toh(run(&one, simple_entry(&one.rings, MLX5_OPCODE_SEND,
								i * 3000UL, 3000))
						 .srqn_uidx),
				 USER_INDEX);
		assert_int_equal(be32toh(expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, i).srqn_uidx),
				 USER_INDEX);
	}
	assert_memory_equal(b.buffer, a.buffer, 9000 << LOG_SIZE);
	query(one.qp, 0x50b, one.rings.qpn);
	assert_int_equal(got(QPC, 4), 3);
	assert_int_equal(got(QPC + 0xa8, 24), other.rings.qpn);
	assert_int_equal(got(QPC + 0x5a0, 16), 3 << LOG_SIZE);
	query(one.cq, 0x402, one.rings.cq.cqn);
	assert_int_equal(got(CONTEXT + 0x168, 24), 3 << LOG_SIZE);
	assert_int_equal(mlx5dv_devx_obj_destroy(one.cq), EBUSY);
	assert_ok(mlx5dv_devx_obj_destroy(one.qp) || mlx5dv_devx_obj_destroy(other.qp));
	assert_int_equal(mlx5dv_devx_umem_dereg(umem), EBUSY);
	assert_ok(mlx5dv_devx_obj_destroy(one.cq) || mlx5dv_devx_obj_destroy(other.cq));
	assert_ok(mlx5dv_devx_umem_dereg(umem));
	mlx5dv_devx_free_uar(uar);
}

TEST(a_qp_may_use_a_cq_of_the_verbs_and_commands_may_connect_a_qp_of_theirs)
{
	struct side side = { .cq = (void *)a.cq };

	open_devx();
	assert_ok(
		mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { .in = a.cq, .out = &side.rings.cq } },
				MLX5DV_OBJ_CQ));
	make_qp(&side, RC, 0);
	create_qp(&b);
	connect_to(&side, b.qp->qp_num);
	for (uint16_t opcode = 0x502; opcode <= 0x503; opcode++) {
		draft_transition(opcode, b.qp->qp_num, side.rings.qpn);
		assert_ok(mlx5dv_devx_qp_modify(b.qp, in, sizeof(in), out, sizeof(out)));
	}
	begin(0x50b, b.qp->qp_num);
	assert_ok(mlx5dv_devx_qp_query(b.qp, in, 16, out, sizeof(out)));
	assert_true(got(QPC, 4) == 2 && got(QPC + 0x28, 24) == pdn);
	run(&side, simple_entry(&side.rings, MLX5_OPCODE_RDMA_WRITE, 0, 100));
	assert_memory_equal(b.buffer, a.buffer, 100);
}

TEST(an_option_takes_one_right_away)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	begin(0x505, other.rings.qpn);
	set(0x80, 32, 1 << 1);
	assert_ok(modify(other.qp));
	run(&one, simple_entry(&one.rings, MLX5_OPCODE_RDMA_WRITE, 0, 8));

	struct draft read = simple_entry(&one.rings, MLX5_OPCODE_RDMA_READ, 0, 8);

	expect_cqe(&one.rings, MLX5_CQE_REQ_ERR, send_entry(&one.rings, &read));
}

TEST(a_ud_qp_sends_to_itself)
{
	struct side side = { .cq = NULL };

	open_devx();
	make_qp(&side, UD, 0);
	connect_to(&side, 0);
	put_receive(&side.rings, span(&b, 0, 100));

	struct draft draft = begin_entry(&side.rings, MLX5_OPCODE_SEND, 0);

	add_vector(&draft, make_ah(), side.rings.qpn, (uint64_t)QKEY << 32);
	add_inline(&draft, a.buffer, 60);
	send_entry(&side.rings, &draft);
	expect_cqe(&side.rings, MLX5_CQE_RESP_SEND, 0);
	assert_memory_equal(b.buffer + GRH, a.buffer, 60);
}

TEST(a_query_may_be_answered_later)
{
	struct side side = { .cq = NULL };
	struct mlx5dv_devx_cmd_comp *answers = mlx5dv_devx_create_cmd_comp(rig.context);
	uint64_t answer[35];

	open_devx();
	make_qp(&side, RC, 0);
	begin(0x50b, side.rings.qpn);
	assert_ok(mlx5dv_devx_obj_query_async(side.qp, in, 16, 272, 77, answers));
	assert_true(readable(answers->fd, 60000));
	assert_int_equal(mlx5dv_devx_get_async_cmd_comp(answers, (void *)answer, 100), ENOSPC);
	assert_ok(mlx5dv_devx_get_async_cmd_comp(answers, (void *)answer, sizeof(answer)));
	assert_int_equal(answer[0], 77);
	assert_int_equal(_devx_get(answer + 1, QPC + 0x88, 24), USER_INDEX);
	assert_false(readable(answers->fd, 0));
	mlx5dv_devx_destroy_cmd_comp(answers);
}

/* As a card's pinned pages do, the rings outlive their mapping. */
TEST(new_memory_in_the_place_of_a_ring_is_left_alone)
{
	struct side side = { .cq = NULL };

	open_devx();
	make_qp(&side, RC, 0);
	create_qp(&a);
	connect_to(&side, a.qp->qp_num);
	bring_up(a.qp, side.rings.qpn, IBV_QPS_RTS);
	put_receive(&side.rings, span(&b, 0, 8));
	assert_ok(munmap(memory, MEMORY_SIZE));
	/* Another thread may have taken the addresses, which proves as much. */
	bool mapped = mmap(memory, MEMORY_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == memory;

	post_op(IBV_WR_SEND, 0, 8);
	done(a.cq);
	assert_ok(mlx5dv_devx_obj_destroy(side.qp));
	assert_memory_equal(b.buffer, a.buffer, 8);
	assert_true(!mapped || all_zero(memory, MEMORY_SIZE));
}

TEST(a_qp_keeps_the_fields_that_the_verbs_lack)
{
	struct side side = { .cq = NULL };

	open_devx();
	make_qp(&side, RC, 0);
	for (uint16_t opcode = 0x502; opcode <= 0x504; opcode++) {
		draft_transition(opcode, side.rings.qpn, side.rings.qpn);
		set(QPC + 0x43, 5, 10);		   /* log_msg_max */
		set(QPC + 0x48c, 4, 3);		   /* atomic_mode */
		set(PATH + 0x140, 32, 0x01020304); /* the MAC's end */
		assert_ok(modify(side.qp));
	}
	query(side.qp, 0x50b, side.rings.qpn);
	assert_true(got(QPC + 0x43, 5) == 10 && got(QPC + 0x48c, 4) == 3 &&
		    got(PATH + 0x140, 32) == 0x01020304);
	run(&side, simple_entry(&side.rings, MLX5_OPCODE_RDMA_WRITE, 0, 1024));

	struct draft longer = simple_entry(&side.rings, MLX5_OPCODE_RDMA_WRITE, 0, 1025);

	expect_syndrome(&side.rings, MLX5_CQE_REQ_ERR, send_entry(&side.rings, &longer),
			MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}
