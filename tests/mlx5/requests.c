/* mlx5dv_wr_*(), the keys that it changes, and the calls that go with them. */
#include <time.h>

#include "dc.h"

#define DC_KEY 0x1122334455667788
#define VERBS                                                                         \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV)
#define KEY_OPS                                                         \
	(MLX5DV_QP_EX_WITH_MR_LIST | MLX5DV_QP_EX_WITH_MR_INTERLEAVED | \
	 MLX5DV_QP_EX_WITH_MKEY_CONFIGURE)

static struct ibv_qp_ex *ex;
static struct mlx5dv_qp_ex *dv;
static struct ibv_srq *srq;
static struct ibv_ah *ah;

static void use(struct ibv_qp *qp)
{
	assert_non_null(qp);
	assert_ok(ibv_destroy_qp(a.qp));
	a.qp = qp;
	ex = ibv_qp_to_qp_ex(qp);
	dv = mlx5dv_qp_ex_from_ibv_qp_ex(ex);
	ex->wr_flags = IBV_SEND_SIGNALED;
}

static struct ibv_qp_init_attr_ex sender(enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr_ex){
		.qp_type = type,
		.pd = rig.pd,
		.send_cq = a.cq,
		.recv_cq = a.cq,
		.cap = { .max_send_wr = 16, .max_send_sge = 1, .max_inline_data = 64 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = VERBS
	};
}

/* a's QP gets these of the card's own requests. */
static void open_rc(uint64_t ops)
{
	open_pair();

	struct ibv_qp_init_attr_ex init = sender(IBV_QPT_RC);

	use(mlx5dv_create_qp(
		rig.context, &init,
		&(struct mlx5dv_qp_init_attr){ .comp_mask = MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
					       .send_ops_flags = ops }));
	reconnect();
}

/* a's QP becomes an initiator, with four streams if it is to have any, and b's a target. */
static void open_dc(bool streams)
{
	open_pair();

	struct ibv_qp_init_attr_ex init = sender(IBV_QPT_DRIVER);
	struct mlx5dv_qp_init_attr attr = {
		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC |
			     (streams ? MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS : 0),
		.dc_init_attr = { .dc_type = MLX5DV_DCTYPE_DCI,
				  .dci_streams = { .log_num_concurent = 2, .log_num_errored = 1 } }
	};

	use(mlx5dv_create_qp(rig.context, &init, &attr));
	bring_up_initiator(a.qp);
	srq = ibv_create_srq(rig.pd,
			     &(struct ibv_srq_init_attr){ .attr = { .max_wr = 8, .max_sge = 1 } });
	ah = make_ah();
	assert_ok(ibv_destroy_qp(b.qp));
	b.qp = new_target(srq, DC_KEY);
}

static void close_dc(void)
{
	assert_ok(ibv_destroy_qp(b.qp) ?: ibv_destroy_srq(srq) ?: ibv_destroy_ah(ah));
	b.qp = NULL;
}

static void write_to(const struct ibv_qp *target, uint64_t key, uint32_t rkey, uint16_t stream,
		     size_t offset)
{
	ibv_wr_start(ex);
	ibv_wr_rdma_write(ex, rkey, (uintptr_t)b.buffer + offset);
	mlx5dv_wr_set_dc_addr_stream(dv, ah, target->qp_num, key, stream);
	with_data(ex, offset, 5000);
	assert_ok(ibv_wr_complete(ex));
}

TEST(an_initiator_takes_turns_among_its_targets)
{
	open_dc(false);

	struct ibv_qp *second = new_target(srq, 7);
	struct ibv_sge room = span(&b, 500000, 100000);
	struct ibv_recv_wr *bad;

	assert_ok(ibv_post_srq_recv(
		srq, &(struct ibv_recv_wr){ .wr_id = 9, .sg_list = &room, .num_sge = 1 }, &bad));
	for (size_t i = 0; i < 6; i++)
		write_to(i % 2 ? second : b.qp, i % 2 ? 7 : DC_KEY, b.mr->rkey, 0, 5000 * i);
	ibv_wr_start(ex);
	ibv_wr_send(ex);
	with_data(ex, 500000, 100000);
	mlx5dv_wr_set_dc_addr(dv, ah, second->qp_num, 7);
	ibv_wr_rdma_read(ex, b.mr->rkey, (uintptr_t)b.buffer);
	with_data(ex, 700000, 30000);
	mlx5dv_wr_set_dc_addr(dv, ah, b.qp->qp_num, DC_KEY);
	assert_ok(ibv_wr_complete(ex));
	for (int i = 0; i < 8; i++)
		done(a.cq);

	struct ibv_wc wc = done(b.cq);

	assert_true(wc.wr_id == 9 && wc.byte_len == 100000 && wc.qp_num == second->qp_num &&
		    wc.src_qp == a.qp->qp_num);
	assert_memory_equal(b.buffer + 500000, a.buffer + 500000, 100000);
	assert_memory_equal(a.buffer + 700000, a.buffer, 30000);
	assert_ok(ibv_destroy_qp(second));
	close_dc();
}

TEST(a_request_without_an_address_or_with_a_wrong_key_fails)
{
	open_dc(false);
	ibv_wr_start(ex);
	ibv_wr_send(ex);
	with_data(ex, 0, 1);
	assert_int_equal(ibv_wr_complete(ex), EINVAL);
	write_to(b.qp, DC_KEY + 1, b.mr->rkey, 0, 0);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(b.buffer, 5000) && state_of(a.qp) == IBV_QPS_ERR &&
		    state_of(b.qp) == IBV_QPS_RTR);
	close_dc();
}

TEST(an_error_stops_only_its_stream_until_too_many_have_had_one)
{
	open_dc(true);
	write_to(b.qp, DC_KEY, b.mr->rkey + 1, 1, 0);
	write_to(b.qp, DC_KEY, b.mr->rkey, 5, 0);
	write_to(b.qp, DC_KEY, b.mr->rkey, 2, 5000);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
	done(a.cq);
	assert_true(all_zero(b.buffer, 5000));
	assert_int_equal(mlx5dv_dci_stream_id_reset(a.qp, 2), EINVAL);
	assert_ok(mlx5dv_dci_stream_id_reset(a.qp, 1));
	write_to(b.qp, DC_KEY, b.mr->rkey, 1, 0);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, 10000);
	for (uint16_t stream = 0; stream < 2; stream++) {
		assert_int_equal(state_of(a.qp), IBV_QPS_RTS);
		write_to(b.qp, DC_KEY, b.mr->rkey + 1, stream, 0);
		expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	}
	assert_int_equal(state_of(a.qp), IBV_QPS_ERR);
	close_dc();
}

static struct mlx5dv_mkey *new_key(void)
{
	struct mlx5dv_mkey_init_attr attr = { .pd = rig.pd,
					      .create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
					      .max_entries = 2 };
	struct mlx5dv_mkey *key = mlx5dv_create_mkey(&attr);

	assert_true(key && attr.max_entries == 4);
	return key;
}

/* From a's start to the key's. */
static void write_through(uint32_t rkey, uint64_t at, uint32_t length)
{
	ibv_wr_start(ex);
	ibv_wr_rdma_write(ex, rkey, at);
	with_data(ex, 0, length);
	assert_ok(ibv_wr_complete(ex));
}

TEST(a_key_is_a_list_and_then_an_interleaving_and_then_nothing)
{
	open_rc(KEY_OPS);

	struct mlx5dv_mkey *key = new_key();
	struct mlx5dv_mr_interleaved rows[] = {
		{ .addr = (uintptr_t)b.buffer + 20000,
		  .bytes_count = 3,
		  .bytes_skip = 7,
		  .lkey = b.mr->lkey },
		{ .addr = (uintptr_t)b.buffer + 30000, .bytes_count = 5, .lkey = b.mr->lkey }
	};

	ex->wr_flags |= IBV_SEND_INLINE;
	ibv_wr_start(ex);
	mlx5dv_wr_mr_list(dv, key, IBV_ACCESS_REMOTE_WRITE, 2,
			  (struct ibv_sge[]){ span(&b, 9000, 3000), span(&b, 10, 100) });
	assert_ok(ibv_wr_complete(ex));
	assert_int_equal(done(a.cq).opcode, MLX5DV_WC_UMR);
	write_through(key->rkey, 0, 3100);
	done(a.cq);
	assert_memory_equal(b.buffer + 9000, a.buffer, 3000);
	assert_memory_equal(b.buffer + 10, a.buffer + 3000, 100);

	/* It keeps the rights that it has. */
	ibv_wr_start(ex);
	mlx5dv_wr_mkey_configure(dv, key, 1, &(struct mlx5dv_mkey_conf_attr){ .conf_flags = 0 });
	mlx5dv_wr_set_mkey_layout_interleaved(dv, 500, 2, rows);
	assert_ok(ibv_wr_complete(ex));
	write_through(key->rkey, 0, 4000);
	done(a.cq);
	done(a.cq);
	for (size_t round = 0; round < 500; round++) {
		assert_memory_equal(b.buffer + 20000 + 10 * round, a.buffer + 8 * round, 3);
		assert_true(all_zero(b.buffer + 20003 + 10 * round, 7));
		assert_memory_equal(b.buffer + 30000 + 5 * round, a.buffer + 8 * round + 3, 5);
	}

	ibv_wr_start(ex);
	ibv_wr_local_inv(ex, key->rkey);
	assert_ok(ibv_wr_complete(ex));
	write_through(key->rkey, 0, 1);
	done(a.cq);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_ok(mlx5dv_destroy_mkey(key));
}

/* The key becomes these 16 bytes of another. */
static void point_at(struct mlx5dv_mkey *key, uint32_t beneath, uint64_t at)
{
	ibv_wr_start(ex);
	mlx5dv_wr_mkey_configure(dv, key, 2, &(struct mlx5dv_mkey_conf_attr){ .conf_flags = 0 });
	mlx5dv_wr_set_mkey_access_flags(dv, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						    IBV_ACCESS_REMOTE_ATOMIC);
	mlx5dv_wr_set_mkey_layout_list(
		dv, 1, &(struct ibv_sge){ .addr = at, .length = 16, .lkey = beneath });
	assert_ok(ibv_wr_complete(ex));
	done(a.cq);
}

TEST(a_key_follows_the_key_beneath_it_but_not_round_a_circle)
{
	open_rc(KEY_OPS);

	struct mlx5dv_mkey *outer = new_key(), *inner = new_key();

	ex->wr_flags |= IBV_SEND_INLINE;
	point_at(outer, inner->lkey, 0);
	point_at(inner, b.mr->lkey, (uintptr_t)b.buffer);
	write_through(outer->rkey, 0, 16);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, 16);
	point_at(inner, b.mr->lkey, (uintptr_t)b.buffer + 64);
	ibv_wr_start(ex);
	ibv_wr_atomic_fetch_add(ex, outer->rkey, 8, 5);
	with_data(ex, 0, 8);
	assert_ok(ibv_wr_complete(ex));
	done(a.cq);
	assert_memory_equal(b.buffer + 72, &(uint64_t){ 5 }, 8);
	point_at(inner, outer->lkey, 0);
	write_through(outer->rkey, 0, 16);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_ok(mlx5dv_destroy_mkey(outer) ?: mlx5dv_destroy_mkey(inner));
}

TEST(a_change_of_a_key_needs_its_flags_its_setters_and_room)
{
	open_rc(MLX5DV_QP_EX_WITH_MKEY_CONFIGURE);

	struct mlx5dv_mkey *key = new_key();
	struct mlx5dv_mkey_conf_attr attr = { .conf_flags = 0 };
	struct ibv_sge list[100];

	for (size_t i = 0; i < COUNT(list); i++)
		list[i] = span(&b, i, 1);
	ibv_wr_start(ex);
	mlx5dv_wr_mkey_configure(dv, key, 0, &attr);
	assert_int_equal(ibv_wr_complete(ex), EOPNOTSUPP);
	ex->wr_flags |= IBV_SEND_INLINE;
	ibv_wr_start(ex);
	mlx5dv_wr_mr_list(dv, key, 0, 1, list);
	assert_int_equal(ibv_wr_complete(ex), EOPNOTSUPP);
	for (int setters = 1; setters <= 2; setters++) {
		ibv_wr_start(ex);
		mlx5dv_wr_mkey_configure(dv, key, 2, &attr);
		for (int i = 0; i < setters; i++)
			mlx5dv_wr_set_mkey_access_flags(dv, 0);
		assert_int_equal(ibv_wr_complete(ex), EINVAL);
	}
	ibv_wr_start(ex);
	mlx5dv_wr_mkey_configure(dv, key, 1, &attr);
	mlx5dv_wr_set_mkey_layout_list(dv, COUNT(list), list);
	assert_int_equal(ibv_wr_complete(ex), ENOMEM);
	ibv_wr_start(ex);
	mlx5dv_wr_mkey_configure(dv, key, 1, &attr);
	mlx5dv_wr_set_mkey_layout_list(dv, 5, list);
	assert_ok(ibv_wr_complete(ex));
	expect(a.cq, IBV_WC_MW_BIND_ERR);
	assert_ok(mlx5dv_destroy_mkey(key));
}

/* `mask` says which of the key's fields count. `entries` has one block, or is NULL. */
static struct draft umr_entry(const struct rings *rings, uint32_t key, uint64_t mask,
			      struct mlx5_wqe_mkey_context_seg context, const void *entries)
{
	struct draft draft = begin_entry(rings, MLX5_OPCODE_UMR, SIGNAL);
	struct mlx5_wqe_umr_ctrl_seg control = { .flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE,
						 .klm_octowords = htobe16(entries ? 4 : 0),
						 .mkey_mask = htobe64(
							 mask | MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE) };

	control_of(&draft)->imm = htobe32(key);
	add_bytes(&draft, &control, sizeof(control));
	add_bytes(&draft, &context, sizeof(context));
	if (entries)
		add_bytes(&draft, entries, MLX5_SEND_WQE_BB);
	return draft;
}

static void run(struct rings *rings, struct draft draft)
{
	expect_cqe(rings, MLX5_CQE_REQ, send_entry(rings, &draft));
}

static struct draft send_from(const struct rings *rings, uint32_t key, uint64_t at, uint32_t length)
{
	struct draft draft = begin_entry(rings, MLX5_OPCODE_RDMA_WRITE, SIGNAL);

	add_remote(&draft, &b, 0);
	add_data(&draft, (struct ibv_sge){ .addr = at, .length = length, .lkey = key });
	return draft;
}

TEST(the_programs_own_entries_change_a_key)
{
	open_pair();

	struct rings rings = rings_of(&a);
	struct mlx5dv_mkey *key = new_key();
	uint32_t tagged = key->lkey | 0x5a, lkey = htobe32(a.mr->lkey);
	uint64_t start = (uintptr_t)a.buffer;
	struct mlx5_wqe_mkey_context_seg context = { .qpn_mkey = htobe32(0xffffff5a),
						     .start_addr = htobe64(1000),
						     .len = htobe64(12) };
	struct mlx5_wqe_umr_klm_seg list[4] = {
		{ .byte_count = htobe32(4), .mkey = lkey, .address = htobe64(start + 50) },
		{ .byte_count = htobe32(8), .mkey = lkey, .address = htobe64(start) }
	};
	struct mlx5_wqe_umr_repeat_ent_seg rows[4] = { [1] = { .stride = htobe16(100),
							       .byte_count = htobe16(6),
							       .memkey = lkey,
							       .va = htobe64(start) } };

	run(&rings,
	    umr_entry(&rings, key->lkey,
		      MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN | MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
			      MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY,
		      context, list));
	run(&rings, send_from(&rings, tagged, 1000, 12));
	assert_memory_equal(b.buffer, a.buffer + 50, 4);
	assert_memory_equal(b.buffer + 4, a.buffer, 8);

	memcpy(rows,
	       &(struct mlx5_wqe_umr_repeat_block_seg){
		       .op = htobe32(0x400), .repeat_count = htobe32(2), .num_ent = htobe16(1) },
	       sizeof(*rows));
	run(&rings, umr_entry(&rings, tagged, 0, context, rows));
	run(&rings, send_from(&rings, tagged, 1000, 12));
	assert_memory_equal(b.buffer, a.buffer, 6);
	assert_memory_equal(b.buffer + 6, a.buffer + 100, 6);

	context.free = MLX5_WQE_MKEY_CONTEXT_FREE;
	run(&rings, umr_entry(&rings, tagged, 0, context, NULL));

	struct draft late = send_from(&rings, tagged, 1000, 12);

	expect_syndrome(&rings, MLX5_CQE_REQ_ERR, send_entry(&rings, &late),
			MLX5_CQE_SYNDROME_LOCAL_PROT_ERR);
	assert_ok(mlx5dv_destroy_mkey(key));
}

TEST(a_umr_entry_whose_list_is_not_inline_is_refused)
{
	open_pair();

	struct rings rings = rings_of(&a);
	struct mlx5dv_mkey *key = new_key();
	struct mlx5_wqe_data_seg pointer[4] = { [0].byte_count = 0 };

	mlx5dv_set_data_seg(pointer, 64, a.mr->lkey, (uintptr_t)a.buffer);

	struct draft draft = umr_entry(&rings, key->lkey, 0,
				       (struct mlx5_wqe_mkey_context_seg){ .free = 0 }, pointer);

	((struct mlx5_wqe_umr_ctrl_seg *)(control_of(&draft) + 1))->flags = 0;
	expect_syndrome(&rings, MLX5_CQE_REQ_ERR, send_entry(&rings, &draft),
			MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
	assert_ok(mlx5dv_destroy_mkey(key));
}

TEST(a_copy_and_a_raw_entry_take_their_turns_in_a_batch)
{
	open_rc(MLX5DV_QP_EX_WITH_MEMCPY | MLX5DV_QP_EX_WITH_RAW_WQE);

	struct mlx5dv_context limits = { .comp_mask = MLX5DV_CONTEXT_MASK_WR_MEMCPY_LENGTH };
	struct rings unseen = { .qpn = a.qp->qp_num };
	struct draft write = simple_entry(&unseen, MLX5_OPCODE_RDMA_WRITE, 100000, 100);
	struct draft copy = begin_entry(&unseen, MLX5_OPCODE_MMO, SIGNAL);

	control_of(&write)->qpn_ds |= htobe32(3);
	control_of(&copy)->qpn_ds |= htobe32(4);
	control_of(&copy)->opmod_idx_opcode |= htobe32(1 << 24);
	add_bytes(&copy, &(uint64_t){ 0 }, sizeof(uint64_t));
	add_data(&copy, span(&a, 200000, 50));
	add_data(&copy, span(&b, 200000, 50));
	ibv_wr_start(ex);
	mlx5dv_wr_memcpy(dv, b.mr->lkey, (uintptr_t)b.buffer, a.mr->lkey, (uintptr_t)a.buffer,
			 70001);
	ex->wr_id = 42;
	mlx5dv_wr_raw_wqe(dv, write.bytes);
	mlx5dv_wr_raw_wqe(dv, copy.bytes);
	assert_ok(ibv_wr_complete(ex));
	assert_int_equal(done(a.cq).opcode, MLX5DV_WC_MEMCPY);

	struct ibv_wc wc = done(a.cq);

	assert_true((int)wc.opcode == MLX5DV_WC_RAW_WQE && wc.wr_id == 42);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, 70001);
	assert_memory_equal(b.buffer + 100000, a.buffer + 100000, 100);
	assert_memory_equal(b.buffer + 200000, a.buffer + 200000, 50);

	assert_ok(mlx5dv_query_device(rig.context, &limits));
	ibv_wr_start(ex);
	mlx5dv_wr_memcpy(dv, b.mr->lkey, 0, a.mr->lkey, 0, limits.max_wr_memcpy_length + 1);
	assert_int_equal(ibv_wr_complete(ex), EINVAL);
}

/* A limit can only make it slower than this. */
static void assert_takes_at_least(enum ibv_wr_opcode opcode, uint32_t bytes, double least)
{
	double began = seconds();

	post_op(opcode, 0, bytes);
	done(a.cq);
	assert_true(seconds() - began >= least);
}

TEST(a_scheduling_element_limits_requests_and_responses)
{
	open_pair();

	struct mlx5dv_sched_attr attr = { .flags = MLX5DV_SCHED_ELEM_ATTR_FLAGS_MAX_AVG_BW,
					  .max_avg_bw = 8 };
	struct mlx5dv_sched_node *root = mlx5dv_sched_node_create(
		rig.context, &(struct mlx5dv_sched_attr){ .parent = NULL });

	assert_fails(mlx5dv_sched_node_create(rig.context, &attr), EINVAL);
	attr.parent = root;

	struct mlx5dv_sched_node *node = mlx5dv_sched_node_create(rig.context, &attr);
	struct mlx5dv_sched_leaf *leaf = mlx5dv_sched_leaf_create(
		rig.context, &(struct mlx5dv_sched_attr){ .parent = node });

	assert_ok(mlx5dv_modify_qp_sched_elem(a.qp, leaf, NULL));
	assert_takes_at_least(IBV_WR_RDMA_WRITE, 50000, 0.04);
	assert_ok(mlx5dv_modify_qp_sched_elem(a.qp, NULL, NULL)
			  ?: mlx5dv_modify_qp_sched_elem(b.qp, NULL, leaf));
	assert_takes_at_least(IBV_WR_RDMA_READ, 50000, 0.04);
	assert_true(mlx5dv_sched_leaf_destroy(leaf) == EBUSY &&
		    mlx5dv_sched_node_destroy(node) == EBUSY);
	reconnect();
	assert_ok(mlx5dv_sched_leaf_destroy(leaf) ?: mlx5dv_sched_node_destroy(node) ?: mlx5dv_sched_node_destroy(root));
}

TEST(a_pacing_entry_limits_the_qp_whose_context_names_it)
{
	open_pair();

	struct mlx5dv_pp *entry = mlx5dv_pp_alloc(rig.context, 4, &(uint32_t){ htobe32(8000) }, 0);
	uint32_t in[68] = { htobe32(0x505 << 16), 0, htobe32(a.qp->qp_num), 0, htobe32(1 << 22) },
		 out[4];

	assert_non_null(entry);
	_devx_set(in, entry->index, 0xc0 + 0x3b0, 16);
	assert_ok(mlx5dv_devx_qp_modify(a.qp, in, sizeof(in), out, sizeof(out)));
	assert_takes_at_least(IBV_WR_RDMA_WRITE, 50000, 0.04);
	mlx5dv_pp_free(entry);
	assert_int_equal(mlx5dv_devx_qp_modify(a.qp, in, sizeof(in), out, sizeof(out)), EREMOTEIO);
}

TEST(a_reserved_number_is_no_other_qps)
{
	uint32_t first = 0, second = 0;

	open_pair();
	assert_ok(mlx5dv_reserved_qpn_alloc(rig.context, &first)
			  ?: mlx5dv_reserved_qpn_alloc(rig.context, &second));
	assert_true(first != second && first != a.qp->qp_num && first != b.qp->qp_num);
	assert_int_equal(mlx5dv_reserved_qpn_dealloc(rig.context, a.qp->qp_num), EINVAL);
	assert_ok(mlx5dv_reserved_qpn_dealloc(rig.context, first)
			  ?: mlx5dv_reserved_qpn_dealloc(rig.context, second));
	assert_int_equal(mlx5dv_reserved_qpn_dealloc(rig.context, first), EINVAL);
}

static uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

TEST(the_clock_info_turns_ticks_into_the_time_of_day)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct mlx5dv_clock_info info;
	uint64_t began = wall_clock();

	assert_ok(mlx5dv_get_clock_info(rig.context, &info));
	usleep(50000);
	assert_ok(ibv_query_rt_values_ex(rig.context, &values));

	uint64_t ticks =
		(uint64_t)values.raw_clock.tv_sec * 1000000000 + (uint64_t)values.raw_clock.tv_nsec;

	assert_in_range(mlx5dv_ts_to_ns(&info, ticks), began + 49000000, wall_clock() + 1000000);
}
