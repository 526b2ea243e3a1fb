/* --hostile on a GPU whose kernels need a flush. Each test tries until it has seen the race. */
#include "kit.h"

#define DATA 4096
#define TRIES 2000

static struct buffer near, gpu;

static void begin(int device)
{
	open_gpu_pair(device);
	near = in_host(&a);
	gpu = in_gpu(MIB);
}

static void write_round(enum ibv_wr_opcode opcode, uint64_t round)
{
	uint64_t *words = (void *)near.bytes;

	words[0] = words[DATA / 8] = round;
	move(opcode, &near, &gpu, 0, DATA);
}

/* As NCCL does it: a READ of the GPU's memory, by any QP. */
static void flush(void)
{
	struct ibv_sge sge = part(&near, 2UL * DATA, 1);

	assert_ok(post(b.qp, aimed(IBV_WR_RDMA_READ, &sge, &gpu, 0)));
	done(b.cq);
}

/* The test's thread plays a kernel that is running. Returns whether it has seen stale data. */
static bool follow_flag(uint64_t round, bool flushes)
{
	write_round(IBV_WR_RDMA_WRITE, round);
	move(IBV_WR_RDMA_WRITE, &near, &gpu, DATA, 8);
	assert_true(spin_until(gpu.bytes + DATA, round));
	if (flushes)
		flush();

	bool stale = load_word(gpu.bytes) != round;

	done(a.cq);
	assert_int_equal(load_word(gpu.bytes), round);
	done(a.cq);
	return stale;
}

static bool follow_completion(uint64_t round, bool flushes)
{
	assert_ok(post_recv(b.qp, 1, part(&gpu, 0, 0)));
	write_round(IBV_WR_RDMA_WRITE_WITH_IMM, round);
	done(b.cq);
	if (flushes)
		flush();

	bool stale = load_word(gpu.bytes) != round;

	done(a.cq);
	assert_true(spin_until(gpu.bytes, round));
	return stale;
}

static void expect_race(bool (*follow)(uint64_t round, bool flushes))
{
	uint64_t round = 1;

	while (!follow(round, false))
		assert_true(++round < TRIES);
	for (int i = 0; i < 20; i++)
		assert_false(follow(++round, true));
}

static void expect_none(bool (*follow)(uint64_t round, bool flushes))
{
	for (uint64_t round = 1; round <= 20; round++)
		assert_false(follow(round, false));
}

TEST(a_flag_passes_its_data_until_the_program_flushes)
{
	if (!rerun_with("URNIC_HOSTILE=7,gpu-order"))
		return;
	begin(OLD_GPU);
	expect_race(follow_flag);
}

TEST(a_completion_does_so_only_if_that_is_asked_for)
{
	if (!rerun_with("URNIC_HOSTILE=7,gpu-flush"))
		return;
	begin(OLD_GPU);
	expect_race(follow_completion);
}

TEST(a_write_that_has_completed_lands_before_its_memory_is_freed)
{
	if (!rerun_with("URNIC_HOSTILE=7,gpu-flush")) {
		assert_null(strstr(printed, "a copy fails"));
		return;
	}
	for (uint64_t round = 1; round <= 20; round++) {
		begin(OLD_GPU);
		write_round(IBV_WR_RDMA_WRITE, round);
		done(a.cq);
		assert_ok(cuMemFree_v2(gpu.address));
		/* The stand-in leaves freed bytes as they are. */
		assert_int_equal(load_word(gpu.bytes), round);
	}
}

TEST(plain_hostile_keeps_completions_behind_their_bytes)
{
	if (!rerun_with("URNIC_HOSTILE=7"))
		return;
	begin(OLD_GPU);
	expect_none(follow_completion);
}

TEST(a_gpu_that_needs_no_flush_keeps_the_order)
{
	if (!rerun_with("URNIC_HOSTILE=7,all,gpu-flush"))
		return;
	begin(0);
	expect_none(follow_flag);
	expect_none(follow_completion);
}

TEST(so_does_the_other_without_hostile)
{
	begin(OLD_GPU);
	expect_none(follow_flag);
}
