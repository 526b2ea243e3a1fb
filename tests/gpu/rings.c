/* DevX queues in GPU memory. Threads play the kernels that post to them and poll them. */
#include "kit.h"
#include "mlx5/devx/drafts.h"

#define ROUNDS 50 /* a ring has 16 entries */
#define BYTES 3000

static struct side one, other;
static struct buffer source, target;
static uint64_t ring_address;
static struct mlx5dv_devx_umem *host_umem;
static uint8_t *host_memory;

/* From here on, the pages of new queues are the GPU's. */
static void open_in_gpu(void)
{
	start_gpu(0);
	open_devx();
	host_umem = umem;
	host_memory = memory;
	ring_address = allocate(MEMORY_SIZE);
	memory = standin_bytes(ring_address);
	assert_non_null(umem = mlx5dv_devx_umem_reg(rig.context, (void *)ring_address, MEMORY_SIZE,
						    IBV_ACCESS_LOCAL_WRITE));
	one = other = (struct side){ .cq = NULL };
	source = in_gpu(MIB);
	target = in_gpu(MIB);
	fill(source.bytes, MIB, 3);
}

/* The peer may be stalled for as long as the machine is busy. */
static void connect_patiently(struct side *side, uint32_t peer)
{
	for (uint16_t opcode = 0x502; opcode <= 0x504; opcode++) {
		draft_transition(opcode, side->rings.qpn, peer);
		set(PATH + 0x40, 5, 22);
		assert_ok(modify(side->qp));
	}
}

static void connect_both(void)
{
	connect_patiently(&one, other.rings.qpn);
	connect_patiently(&other, one.rings.qpn);
}

static struct draft aim(uint8_t opcode, uint8_t flags, size_t offset)
{
	struct draft draft = begin_entry(&one.rings, opcode, flags);

	add_remote(&draft, &(struct end){ .buffer = (uint8_t *)target.address, .mr = target.mr },
		   offset);
	return draft;
}

/* As NVSHMEM's put with a signal: a WRITE, and an atomic behind it. Returns the latter's counter.
 */
static uint16_t put_with_signal(size_t round)
{
	struct draft put = aim(MLX5_OPCODE_RDMA_WRITE, 0, (1 + round) * BYTES);

	add_data(&put, part(&source, round * BYTES, BYTES));
	put_entry(&one.rings, &put);

	struct draft signal = aim(MLX5_OPCODE_ATOMIC_FA, SIGNAL, 0);

	add_bytes(&signal, &(struct mlx5_wqe_atomic_seg){ .swap_add = htobe64(1) },
		  sizeof(struct mlx5_wqe_atomic_seg));
	add_data(&signal, part(&source, MIB - 8, 8));
	return send_entry(&one.rings, &signal);
}

static bool has_arrived(size_t round)
{
	return !memcmp(target.bytes + (1 + round) * BYTES, source.bytes + round * BYTES, BYTES);
}

static size_t rounds_done;

static void exchange(void *unused)
{
	(void)unused;
	for (rounds_done = 0; rounds_done < ROUNDS; rounds_done++) {
		uint16_t counter = put_with_signal(rounds_done);

		if (!spin_until(target.bytes, rounds_done + 1) || !has_arrived(rounds_done))
			break;
		expect_cqe(&one.rings, MLX5_CQE_REQ, counter);
	}
}

TEST(a_kernel_posts_and_polls_while_the_program_waits_for_it)
{
	open_in_gpu();
	make_qp(&one, RC, 0);
	make_qp(&other, RC, 0);
	connect_both();
	standin_launch(NULL, exchange, NULL);
	assert_ok(cuCtxSynchronize());
	assert_int_equal(rounds_done, ROUNDS);
	assert_int_equal(standin_counts().pageable, 0);
}

/* As where a thread of the host's rings for the kernels. */
TEST(the_record_may_be_the_hosts_and_the_cq_collapsed)
{
	open_in_gpu();
	draft_cq(&one.rings.cq);
	set(CONTEXT + 0xb, 1, 1);
	set(CONTEXT + 0xe, 1, 1);
	one.cq = create(&one.rings.cq.cqn);
	draft_qp(&one, RC, 0);
	set(QPC + 0x720, 32, host_umem->umem_id);
	set(QPC + 0x500, 64, 0);
	one.rings.qp.dbrec = (void *)host_memory;
	one.qp = create(&one.rings.qpn);
	make_qp(&other, RC, 0);
	connect_both();

	struct mlx5_cqe64 *cqe = one.rings.cq.buf;

	for (size_t round = 0; round < ROUNDS; round += 5) {
		uint16_t counter = 0;

		for (size_t i = 0; i < 5; i++)
			counter = put_with_signal(round + i);
		await(be16toh(__atomic_load_n(&cqe->wqe_counter, __ATOMIC_ACQUIRE)) == counter);
		assert_true(load_word(target.bytes) == round + 5 && has_arrived(round + 4));
	}
	assert_int_equal(cqe[1].op_own, 0xff);
}

static void send_round(size_t round)
{
	struct draft send = begin_entry(&one.rings, MLX5_OPCODE_SEND, SIGNAL);

	add_data(&send, part(&source, round * BYTES, 100));
	run(&one, send);
}

TEST(receives_come_from_a_ring_or_from_a_shared_queue_there)
{
	uint32_t rmp;

	open_in_gpu();
	make_qp(&one, RC, 0);
	make_qp(&other, RC, 0);
	connect_both();
	for (size_t round = 0; round < 20; round++) {
		put_receive(&other.rings, part(&target, round * BYTES, 100));
		send_round(round);
		expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, (uint16_t)round);
		assert_memory_equal(target.bytes + round * BYTES, source.bytes + round * BYTES,
				    100);
	}

	one = other = (struct side){ .cq = NULL };
	make_rmp(&rmp);
	make_qp(&one, RC, 0);
	make_qp(&other, RC, rmp);
	connect_both();
	for (size_t round = 0; round < 3; round++) {
		send_round(round);
		expect_cqe(&other.rings, MLX5_CQE_RESP_SEND, (uint16_t)round);
		assert_memory_equal(b.buffer + 100 * round, source.bytes + round * BYTES, 100);
	}
}

static void move_qp(struct side *side, uint16_t opcode)
{
	begin(opcode, side->rings.qpn);
	assert_ok(modify(side->qp));
}

TEST(what_was_rung_is_flushed_and_a_reset_clears_the_record)
{
	open_in_gpu();
	make_qp(&one, RC, 0);
	make_qp(&other, RC, 0);
	connect_patiently(&one, other.rings.qpn);

	uint16_t counter = put_with_signal(0);

	move_qp(&one, 0x507);
	expect_syndrome(&one.rings, MLX5_CQE_REQ_ERR, 0, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	expect_syndrome(&one.rings, MLX5_CQE_REQ_ERR, counter, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	move_qp(&one, 0x50a);
	assert_int_equal(load_word(one.rings.qp.dbrec), 0);
	one.rings.sent = 0;
	/* Under --hostile the first request may still be on its way. */
	other = (struct side){ .cq = NULL };
	make_qp(&other, RC, 0);
	connect_both();
	expect_cqe(&one.rings, MLX5_CQE_REQ, put_with_signal(1));
	assert_true(has_arrived(1));
	assert_int_equal(mlx5dv_devx_umem_dereg(umem), EBUSY);
}

TEST(a_key_and_a_dump_may_name_such_memory)
{
	uint32_t index;

	open_in_gpu();
	make_qp(&one, RC, 0);
	make_qp(&other, RC, 0);
	connect_both();
	draft_key(1, 0x7000, 4096);

	uint8_t *page = give_page(0x320, 0x340);
	struct mlx5dv_devx_obj *key = create(&index);

	target = (struct buffer){ .address = 0x7000,
				  .mr = &(struct ibv_mr){ .rkey = index << 8 | 0x42 } };

	struct draft write = aim(MLX5_OPCODE_RDMA_WRITE, SIGNAL, 16);

	target.mr = NULL;
	add_data(&write, part(&source, 0, BYTES));
	run(&one, write);
	assert_memory_equal(page + 16, source.bytes, BYTES);
	assert_ok(mlx5dv_devx_obj_destroy(key));

	struct draft dump = begin_entry(&one.rings, OPCODE_DUMP, SIGNAL);

	add_data(&dump, part(&source, 0, 1));
	run(&one, dump);
}

TEST_PRINTS(rings_that_are_freed_are_named_and_left_alone, "URNIC_CHECK=region",
	    "from mlx5dv_devx_umem_reg.*: its 262144 bytes of GPU memory at .* were freed")
{
	open_in_gpu();
	make_qp(&one, RC, 0);
	make_qp(&other, RC, 0);
	connect_both();
	assert_ok(cuMemFree_v2(ring_address));
	assert_int_equal(allocate(MEMORY_SIZE), ring_address);
	memset(memory, 0x11, MEMORY_SIZE);
	move_qp(&one, 0x50a);
	assert_ok(mlx5dv_devx_obj_destroy(one.qp));
	for (size_t i = 0; i < MEMORY_SIZE; i++)
		assert_int_equal(memory[i], 0x11);
}
