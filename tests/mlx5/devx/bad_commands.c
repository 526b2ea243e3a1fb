/* Commands with a wrong field, and with seeded damage. */
#include "../damage.h"
#include "drafts.h"

TEST(a_bad_command_gets_a_status_and_a_syndrome)
{
	static const struct {
		size_t first, width;
		uint64_t value;
		uint8_t status;
	} faults[] = {
		{ 0, 16, UNKNOWN_OPCODE, BAD_OPCODE },		/* a flow table */
		{ 0, 16, 0x100, BAD_OPCODE },			/* makes no object */
		{ QPC + 0x8, 8, 3, BAD_PARAMETER },		/* XRC */
		{ QPC + 0x80, 2, 2, BAD_PARAMETER },		/* no doorbell record */
		{ QPC + 0x28, 24, 0xfffffe, BAD_RESOURCE },	/* pd */
		{ QPC + 0x3e8, 24, 0xffffff, BAD_RESOURCE },	/* cqn_snd */
		{ QPC + 0x68, 24, 0, BAD_RESOURCE },		/* uar_page */
		{ 0x840, 32, 0, BAD_RESOURCE },			/* wq_umem_id */
		{ QPC + 0x51, 4, 15, BAD_PARAMETER },		/* more than the memory */
		{ 0x800, 64, UINT64_MAX - 100, BAD_PARAMETER }, /* an offset that wraps */
		{ QPC + 0x500, 64, MEMORY_SIZE - 4, BAD_PARAMETER },
		{ QPC + 0x500, 64, 1, BAD_PARAMETER },
	};
	struct side side = { .cq = NULL };

	open_devx();
	for (size_t i = 0; i < COUNT(faults); i++) {
		draft_qp(&side, RC, 0);
		set(faults[i].first, faults[i].width, faults[i].value);
		expect_status(!try_create(), faults[i].status);
	}
	make_qp(&side, RC, 0);
	expect_status(!mlx5dv_devx_obj_create(rig.context, in, 100, out, 16), BAD_LENGTH);
	assert_fails(mlx5dv_devx_obj_create(rig.context, in, sizeof(in), out, 4), EINVAL);
	draft_transition(0x503, side.rings.qpn, 1);
	expect_status(modify(side.qp), BAD_QP_STATE);
	draft_transition(0x502, side.rings.qpn + 1, 1);
	expect_status(modify(side.qp), BAD_RESOURCE);
	draft_transition(0x502, side.rings.cq.cqn, 1);
	expect_status(modify(side.cq), BAD_RESOURCE);
	assert_fails(mlx5dv_devx_umem_reg(rig.context, (void *)4096, 4096, 0), EFAULT);
}

static void draft_spare(struct side *side, uint32_t rmp)
{
	struct mlx5dv_cq cq;

	switch (pick(5)) {
	case 0:
		draft_cq(&cq);
		break;
	case 1:
		draft_rmp();
		break;
	case 2:
		draft_target(side->rings.cq.cqn, rmp);
		break;
	case 3:
		draft_key((uint8_t)(1 + pick(3)), 0, 600);
		give_page(0x320, 0x340);
		set(0x300, 32, 2);
		for (size_t i = 0; i < 2; i++)
			mlx5dv_set_data_seg((void *)&in[68 + 4 * i], 300, b.mr->lkey,
					    (uintptr_t)b.buffer);
		break;
	default:
		draft_qp(side, (uint8_t[]){ RC, UD, DCI }[pick(3)], pick(2) ? rmp : 0);
	}
}

/* Most of a command is reserved, so it takes several blows. Returns its length. */
static size_t damage_command(void)
{
	for (uint32_t left = pick(8); left; left--)
		damage((uint8_t *)in, sizeof(in));
	return pick(16) ? sizeof(in) : 16 + pick(sizeof(in) - 16);
}

/* Counts the successes. */
static uint32_t judge(bool failed)
{
	assert_int_equal(failed, got(0, 8) != 0);
	assert_true(!failed || errno == EREMOTEIO || errno == EOPNOTSUPP);
	return !failed;
}

/* Through the transitions, each tried twice, and the queries of every kind of object. */
static void pester(struct mlx5dv_devx_obj *object, uint32_t number)
{
	static const uint16_t changes[] = { 0x502, 0x503, 0x504, 0x505, 0x506, 0x50e,
					    0x403, 0x712, 0x90d, 0x507, 0x50a };
	static const uint16_t queries[] = { 0x201, 0x402, 0x50b, 0x713, 0x90f };

	for (size_t i = 0; i < 2 * COUNT(changes); i++) {
		draft_transition(changes[i / 2], number, number);
		judge(mlx5dv_devx_obj_modify(object, in, damage_command(), out, sizeof(out)));
		begin(queries[pick(COUNT(queries))], number);
		judge(mlx5dv_devx_obj_query(object, in, damage_command(), out, 16 + pick(300)));
	}
}

/* TEST_SEED and TEST_ROUNDS choose other commands and more. */
TEST(a_damaged_command_works_or_gets_a_status_and_leaves_nothing_behind)
{
	uint32_t rounds = begin_random(300), made = 0, rmp;
	struct side side = { .cq = NULL };

	/* Damaged addresses must lead nowhere. */
	if (on_udp())
		return;
	open_devx();

	struct mlx5dv_devx_obj *shared = make_rmp(&rmp);

	make_qp(&side, RC, 0);
	for (size_t spare = used; rounds--; used = spare) {
		begin(pick(2) ? 0x100 : 0x760, 0);
		set(0x30, 16, pick(80));
		damage((uint8_t *)in, 16);
		judge(mlx5dv_devx_general_cmd(rig.context, in, 16, out,
					      16 + pick(sizeof(out) - 16)));
		draft_spare(&side, rmp);

		struct mlx5dv_devx_obj *object =
			mlx5dv_devx_obj_create(rig.context, in, damage_command(), out, sizeof(out));

		made += judge(!object);
		if (object) {
			pester(object, got(0x48, 24));
			assert_ok(mlx5dv_devx_obj_destroy(object));
		}
	}
	assert_true(made > 30);
	assert_ok(mlx5dv_devx_obj_destroy(side.qp) ?: mlx5dv_devx_obj_destroy(side.cq) ?: mlx5dv_devx_obj_destroy(shared));
	assert_ok(mlx5dv_devx_umem_dereg(umem));
}
