/*
 * Send entries with random damage. Each must complete once, well or badly, and touch nothing
 * outside the regions. TEST_SEED and TEST_ROUNDS choose other entries and more.
 */
#include "damage.h"
#include "dc.h"

#define DC_KEY 0x1122334455667788
/* Where the regions lie in the buffers. */
#define START 4104UL
#define SIZE 12000UL
#define SEGMENT 16UL

static struct rings rings;
static struct ibv_srq *srq;
static struct ibv_ah *ah;
static struct mlx5dv_mkey *key;

static struct ibv_sge some_bytes(const struct end *end)
{
	uint32_t length = 1 + pick(pick(2) ? 64 : 3000);

	/* Often at the region's very end, where one more bit overruns it. */
	return span(end, START + (pick(2) ? SIZE - length : pick(SIZE - length)), length);
}

static void add_payload(struct draft *draft, bool may_be_inline)
{
	for (uint32_t left = 1 + pick(3); left; left--)
		if (may_be_inline && !pick(3))
			add_inline(draft, a.buffer, pick(200));
		else
			add_data(draft, pick(8) ? some_bytes(&a)
						: (struct ibv_sge){ .length = 1 + pick(99),
								    .lkey = key->lkey });
}

static void add_layout(struct draft *draft)
{
	struct mlx5_wqe_umr_ctrl_seg control = {
		.flags = MLX5_WQE_UMR_CTRL_FLAG_INLINE,
		.klm_octowords = htobe16(4),
		.mkey_mask = htobe64(MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE | 0xfUL << 18)
	};
	struct mlx5_wqe_mkey_context_seg context = { .access_flags = UINT8_MAX };
	struct mlx5_wqe_umr_repeat_block_seg block = { .op = htobe32(0x400),
						       .repeat_count = htobe32(pick(50)),
						       .num_ent = htobe16(3) };
	bool interleaved = pick(2);

	control_of(draft)->imm = htobe32(key->lkey);
	add_bytes(draft, &control, sizeof(control));
	add_bytes(draft, &context, sizeof(context));
	if (interleaved)
		add_bytes(draft, &block, sizeof(block));
	for (int i = interleaved; i < 4; i++) {
		struct ibv_sge piece = some_bytes(pick(2) ? &a : &b);

		/* The upper half is then a stride. */
		if (interleaved)
			piece.length = (20 + pick(20)) << 16 | (1 + pick(20));
		add_data(draft, piece);
	}
}

static void add_atomic(struct draft *draft, bool masked)
{
	add_remote(draft, &b, START + SIZE - 8UL * (1 + pick(2)));
	add_bytes(draft, a.buffer + pick(100), SEGMENT);
	if (masked)
		control_of(draft)->opmod_idx_opcode |= htobe32(8 << 24);
	add_data(draft, span(&a, START + SIZE - 8, 8));
}

static void add_request(struct draft *draft, uint8_t opcode)
{
	if (a.qp->qp_type == IBV_QPT_UD)
		add_vector(draft, ah, b.qp->qp_num, (uint64_t)QKEY << 32);
	if (a.qp->qp_type == IBV_QPT_DRIVER)
		add_vector(draft, ah, b.qp->qp_num, DC_KEY);
	if (opcode >= MLX5_OPCODE_ATOMIC_CS) {
		add_atomic(draft, opcode >= MLX5_OPCODE_ATOMIC_MASKED_CS);
		return;
	}
	if (opcode != MLX5_OPCODE_SEND && opcode != MLX5_OPCODE_SEND_IMM) {
		if (pick(4))
			add_remote(draft, &b, some_bytes(&b).addr - (uintptr_t)b.buffer);
		else
			add_bytes(draft, &(struct mlx5_wqe_raddr_seg){ .rkey = htobe32(key->rkey) },
				  SEGMENT);
	}
	add_payload(draft, opcode != MLX5_OPCODE_RDMA_READ);
}

static struct draft plausible_entry(void)
{
	static const uint8_t opcodes[] = { MLX5_OPCODE_SEND,
					   MLX5_OPCODE_SEND_IMM,
					   MLX5_OPCODE_RDMA_WRITE,
					   MLX5_OPCODE_RDMA_WRITE_IMM,
					   MLX5_OPCODE_RDMA_READ,
					   MLX5_OPCODE_ATOMIC_CS,
					   MLX5_OPCODE_ATOMIC_FA,
					   MLX5_OPCODE_ATOMIC_MASKED_CS,
					   MLX5_OPCODE_ATOMIC_MASKED_FA,
					   MLX5_OPCODE_NOP,
					   OPCODE_WAIT,
					   OPCODE_DUMP,
					   MLX5_OPCODE_UMR,
					   MLX5_OPCODE_MMO };
	uint8_t opcode = opcodes[pick(pick(4) ? COUNT(opcodes) : 2)];
	struct draft draft = begin_entry(&rings, opcode, SIGNAL);

	if (opcode == MLX5_OPCODE_UMR) {
		add_layout(&draft);
	} else if (opcode == MLX5_OPCODE_MMO) {
		control_of(&draft)->opmod_idx_opcode |= htobe32(1 << 24);
		draft.length += SEGMENT;
		add_data(&draft, some_bytes(&a));
		add_data(&draft, some_bytes(&b));
	} else if (opcode == OPCODE_WAIT) {
		add_bytes(&draft, (uint32_t[]){ 0, 0, 0, htobe32(rings.cq.cqn) }, SEGMENT);
	} else if (opcode == OPCODE_DUMP) {
		add_payload(&draft, false);
	} else if (opcode != MLX5_OPCODE_NOP) {
		add_request(&draft, opcode);
	}
	return draft;
}

static struct draft damaged_entry(void)
{
	struct draft draft = plausible_entry();

	if (!pick(16)) {
		size_t length = SEGMENT * pick(pick(2) ? 8 : 64);

		if (length > draft.length)
			fill(draft.bytes + draft.length, length - draft.length, pick(UINT32_MAX));
		draft.length = length;
	}
	damage(draft.bytes, draft.length);
	/* What one completion needs: a signal, a ds like the doorbell's, and no wait for the
	 * future. */
	control_of(&draft)->fm_ce_se |= SIGNAL;
	control_of(&draft)->qpn_ds &= htobe32(~0xffU);
	if ((uint8_t)be32toh(control_of(&draft)->opmod_idx_opcode) == OPCODE_WAIT)
		memset(draft.bytes + SEGMENT + 8, 0xff, sizeof(uint32_t));
	return draft;
}

static void shrink_region(struct end *end)
{
	memset(end->buffer, 0, BUFFER_SIZE);
	fill(end->buffer + START, SIZE, 1);
	assert_ok(ibv_dereg_mr(end->mr));
	end->mr = ibv_reg_mr(rig.pd, end->buffer + START, SIZE, ALL_RIGHTS);
	assert_non_null(end->mr);
}

static bool edges_are_untouched(const struct end *end)
{
	return all_zero(end->buffer, START) &&
	       all_zero(end->buffer + START + SIZE, BUFFER_SIZE - START - SIZE);
}

static void open_ends(enum ibv_qp_type type)
{
	shrink_region(&a);
	shrink_region(&b);
	ah = make_ah();
	srq = ibv_create_srq(rig.pd,
			     &(struct ibv_srq_init_attr){ .attr = { .max_wr = 4, .max_sge = 1 } });
	key = mlx5dv_create_mkey(&(struct mlx5dv_mkey_init_attr){
		.pd = rig.pd,
		.create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
		.max_entries = 4 });
	assert_true(srq && key);
	rig.attr.timeout = 8;
	rig.attr.retry_cnt = rig.attr.rnr_retry = 1;
	rig.init.qp_type = type;
	if (type == IBV_QPT_DRIVER) {
		a.qp = new_initiator();
		b.qp = new_target(srq, DC_KEY);
	} else {
		create_qp(&a);
		rig.init.srq = type == IBV_QPT_UC ? NULL : srq;
		create_qp(&b);
	}
	rings = rings_of(&a);
}

static void start_afresh(void)
{
	if (a.qp->qp_type == IBV_QPT_DRIVER)
		bring_up_initiator(a.qp);
	else
		reconnect();
	rings.sent = 0;
}

static void supply_receives(void)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(b.cq, 1, &wc) > 0)
		;
	post_recv(b.qp, 0, span(&b, START + SIZE - 5000, 5000));
}

/* Returns whether it succeeded. */
static bool run_one(void)
{
	struct draft draft = damaged_entry();

	supply_receives();

	uint16_t counter = send_entry(&rings, &draft);
	bool succeeded = mlx5dv_get_cqe_opcode(await_cqe(&rings)) == MLX5_CQE_REQ;

	expect_cqe(&rings, succeeded ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR, counter);
	return succeeded;
}

static void run_many(enum ibv_qp_type type)
{
	uint32_t rounds = begin_random(300), successes = 0;

	open_ends(type);
	start_afresh();
	for (uint32_t round = 0; round < rounds; round++)
		if (run_one())
			successes++;
		else
			start_afresh();
	assert_null(peek_cqe(&rings));
	assert_in_range(successes, rounds / 10, rounds - rounds / 10);
	assert_ok(ibv_destroy_qp(a.qp) ?: ibv_destroy_qp(b.qp) ?: mlx5dv_destroy_mkey(key));
	assert_true(edges_are_untouched(&a) && edges_are_untouched(&b));
}

TEST(on_an_rc_qp)
{
	run_many(IBV_QPT_RC);
}

TEST(on_a_uc_qp)
{
	run_many(IBV_QPT_UC);
}

TEST(on_a_ud_qp)
{
	run_many(IBV_QPT_UD);
}

TEST(on_a_dc_initiator)
{
	run_many(IBV_QPT_DRIVER);
}
