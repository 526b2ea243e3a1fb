/* Keys that commands make. */
#include "drafts.h"

static struct draft draft_write(const struct side *side, uint32_t index, uint64_t address,
				uint32_t length)
{
	struct draft draft = simple_entry(&side->rings, MLX5_OPCODE_RDMA_WRITE, 0, length);

	*(struct mlx5_wqe_raddr_seg *)(control_of(&draft) + 1) =
		(struct mlx5_wqe_raddr_seg){ .raddr = htobe64(address),
					     .rkey = htobe32(index << 8 | 0x42) };
	return draft;
}

static void write_by_key(struct side *side, uint32_t index, uint64_t address, uint32_t length)
{
	run(side, draft_write(side, index, address, length));
}

TEST(a_key_covers_user_memory_or_pieces_of_other_keys)
{
	struct side one = { .cq = NULL }, other = one;
	uint32_t index;

	open_devx();
	make_pair(&one, &other, 0);
	draft_key(1, 0x7000, 4096);

	uint8_t *page = give_page(0x320, 0x340);
	struct mlx5dv_devx_obj *key = create(&index);

	write_by_key(&one, index, 0x7010, 4000);
	assert_memory_equal(page + 0x10, a.buffer, 4000);
	query(key, 0x201, index);
	assert_true(!got(CONTEXT + 0x1, 1) && got(CONTEXT + 0xe0, 32) == 4096);
	assert_ok(mlx5dv_devx_obj_destroy(key));

	/* The second time, both pieces have the size that the context names. */
	for (uint8_t mode = 2; mode <= 3; mode++) {
		uint8_t *to = b.buffer + mode * 4096UL;
		uint32_t size = mode == 2 ? 300 : 512;

		draft_key(mode, 8, 600);
		set(CONTEXT + 0x1db, 5, 9);
		set(0x300, 32, 2);
		for (size_t i = 0; i < 2; i++)
			mlx5dv_set_data_seg((void *)&in[68 + 4 * i], 300, b.mr->lkey,
					    (uintptr_t)to + 1000 - 1000 * i);
		create(&index);
		write_by_key(&one, index, 8, 600);
		assert_memory_equal(to + 1000, a.buffer, size);
		assert_memory_equal(to, a.buffer + size, 600 - size);
	}
}

TEST(keys_nest_as_deep_as_the_capabilities_say)
{
	struct side one = { .cq = NULL }, other = one;
	uint32_t index;

	open_devx();
	make_pair(&one, &other, 0);
	draft_key(1, 0, 4096);

	uint8_t *page = give_page(0x320, 0x340);

	create(&index);
	/* Each level turns the bytes of the one beneath round by 1000. */
	for (size_t level = 1; level <= 5; level++) {
		draft_key(2, 0, 4096);
		set(0x300, 32, 2);
		mlx5dv_set_data_seg((void *)&in[68], 3096, index << 8 | 0x42, 1000);
		mlx5dv_set_data_seg((void *)&in[72], 1000, index << 8 | 0x42, 0);
		create(&index);
		if (level == 5)
			break;
		write_by_key(&one, index, 0, 4096);
		assert_memory_equal(page + 1000 * level, a.buffer, 4096 - 1000 * level);
		assert_memory_equal(page, a.buffer + 4096 - 1000 * level, 1000 * level);
	}

	struct draft too_deep = draft_write(&one, index, 0, 8);

	expect_syndrome(&one.rings, MLX5_CQE_REQ_ERR, send_entry(&one.rings, &too_deep),
			MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	begin(0x100, 0);
	assert_ok(mlx5dv_devx_general_cmd(rig.context, in, 16, out, sizeof(out)));
	assert_int_equal(got(0x80 + 0x100, 8), 4); /* max_indirection */
}
