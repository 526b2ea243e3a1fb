/* CQs that commands make and change, and their events. */
#include <sys/eventfd.h>

#include "drafts.h"

TEST(a_collapsed_cq_has_only_its_newest_completion)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	draft_cq(&one.rings.cq);
	set(CONTEXT + 0xb, 1, 1);
	one.cq = create(&one.rings.cq.cqn);
	make_pair(&one, &other, 0);

	struct mlx5_cqe64 *first = one.rings.cq.buf;

	for (int i = 0; i < 3 << LOG_SIZE; i++) {
		struct draft nop = begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL);
		uint16_t counter = send_entry(&one.rings, &nop);
		double deadline = seconds() + 60;

		while (be16toh(__atomic_load_n(&first->wqe_counter, __ATOMIC_ACQUIRE)) != counter) {
			assert_true(seconds() < deadline);
			usleep(10);
		}
	}
	assert_int_equal(mlx5dv_get_cqe_opcode(first + 1), MLX5_CQE_INVALID);
}

TEST(an_armed_cq_tells_its_subscribers)
{
	struct side one = { .cq = NULL }, other = one;
	int fd = eventfd(0, 0);
	uint64_t count;

	open_devx();
	make_pair(&one, &other, 0);

	struct mlx5dv_devx_event_channel *channel = subscribe(one.cq, 0);

	assert_ok(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, one.cq, 0));
	assert_int_equal(mlx5dv_devx_subscribe_devx_event_fd(channel, STDERR_FILENO, one.cq, 0),
			 EINVAL);
	assert_int_equal(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, one.cq, 9), EINVAL);
	/* As in Linux, it may also ask for an event that never comes. */
	assert_ok(mlx5dv_devx_subscribe_devx_event_fd(channel, fd, one.qp, 1));
	arm_cq(&one.rings, false);
	run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
	assert_true(readable(fd, 60000) && read(fd, &count, sizeof(count)) == sizeof(count) &&
		    count == 1);
	expect_devx_event(channel, 0);
	assert_int_equal(got(0x1c8, 24), one.rings.cq.cqn);
	close(fd);
}

TEST(an_overrun_fails_the_cq)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);

	struct mlx5dv_devx_event_channel *channel = subscribe(one.cq, 4);

	for (int i = 0; i < 1 << LOG_SIZE; i++)
		run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
	one.rings.cq.dbrec[0] = 0;

	struct draft nop = begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL);

	send_entry(&one.rings, &nop);
	expect_devx_event(channel, 4);
	assert_int_equal(got(0x108, 24), one.rings.cq.cqn);
	query(one.cq, 0x402, one.rings.cq.cqn);
	assert_int_equal(got(CONTEXT, 4), 9);
}

/* `changes` is modify_field_select. */
static void draft_change(uint32_t cqn, uint32_t changes)
{
	begin(0x403, cqn);
	set(0x60, 32, changes);
	set(CONTEXT + 0xe, 1, 1);      /* oi */
	set(CONTEXT + 0x84, 12, 4000); /* cq_period */
	set(CONTEXT + 0x90, 16, 100);  /* cq_max_count */
}

TEST(a_cq_can_begin_to_ignore_overruns)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	draft_change(one.rings.cq.cqn, 1 << 2);
	assert_ok(modify(one.cq));
	for (int i = 0; i < 2 << LOG_SIZE; i++) {
		run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
		__atomic_store_n(&one.rings.cq.dbrec[0], 0, __ATOMIC_RELAXED);
	}
	query(one.cq, 0x402, one.rings.cq.cqn);
	assert_true(got(CONTEXT + 0xe, 1) && !got(CONTEXT, 4) && !got(CONTEXT + 0x84, 12));
	draft_change(one.rings.cq.cqn, 1 << 3);
	expect_status(modify(one.cq), BAD_PARAMETER);
}

TEST(moderation_holds_an_event_back_for_its_period)
{
	struct side one = { .cq = NULL }, other = one;

	open_devx();
	make_pair(&one, &other, 0);
	for (uint32_t changes = 2; changes; changes--) {
		draft_change(one.rings.cq.cqn, changes);
		assert_ok(modify(one.cq));
	}

	struct mlx5dv_devx_event_channel *channel = subscribe(one.cq, 0);
	double start = seconds();

	arm_cq(&one.rings, false);
	run(&one, begin_entry(&one.rings, MLX5_OPCODE_NOP, SIGNAL));
	expect_devx_event(channel, 0);
	assert_true(seconds() - start >= 0.004);
}

TEST(commands_change_and_query_a_cq_of_the_verbs)
{
	struct mlx5dv_cq cq;

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { .in = a.cq, .out = &cq } },
				  MLX5DV_OBJ_CQ));
	draft_change(cq.cqn, 3);
	assert_ok(mlx5dv_devx_cq_modify(a.cq, in, sizeof(in), out, sizeof(out)));
	begin(0x402, cq.cqn);
	assert_ok(mlx5dv_devx_cq_query(a.cq, in, 16, out, sizeof(out)));
	assert_true(got(CONTEXT + 0x84, 12) == 4000 && got(CONTEXT + 0x90, 16) == 100);
}
