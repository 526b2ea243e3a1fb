/* What --hostile must leave as it is, so that a correct program passes. */
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include "verbs/rerun.h"

#define ROUNDS 40

#define HOSTILE(name)                              \
	static void make_##name(void);             \
	TEST(name)                                 \
	{                                          \
		if (rerun_with("URNIC_HOSTILE=7")) \
			make_##name();             \
	}                                          \
	static void make_##name(void)

HOSTILE(junk_leaves_every_byte_that_no_message_reaches)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 3, 999)));
	assert_false(all_zero(b.buffer + 3, 8));
	post_op(IBV_WR_SEND, 0, 13);
	done(b.cq);
	assert_memory_equal(a.buffer, b.buffer + 3, 13);
	assert_true(all_zero(b.buffer, 3) && all_zero(b.buffer + 16, 2000));
}

HOSTILE(junk_goes_from_the_rest_of_a_word_that_the_program_has_changed)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)));

	uint8_t stored = ++b.buffer[67];

	post_op(IBV_WR_SEND, 0, 13);
	done(b.cq);
	assert_int_equal(b.buffer[67], stored);
	assert_true(all_zero(b.buffer + 13, 67 - 13) && all_zero(b.buffer + 68, 100));
}

HOSTILE(junk_spares_a_write_into_the_receives_buffer)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 1000)));
	post_op(IBV_WR_RDMA_WRITE_WITH_IMM, 5, 13);
	done(b.cq);
	assert_memory_equal(a.buffer + 5, b.buffer + 5, 13);
	assert_true(all_zero(b.buffer, 5) && all_zero(b.buffer + 18, 2000));
}

HOSTILE(junk_goes_when_the_receive_does)
{
	open_pair();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)) | move_to(b.qp, IBV_QPS_ERR));
	assert_true(all_zero(b.buffer, 100));
	reconnect();
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)) | ibv_destroy_qp(b.qp));
	assert_true(all_zero(b.buffer, 100));
	assert_ok(post_recv(a.qp, 1, span(&b, 0, 100)) | ibv_dereg_mr(b.mr));
	assert_true(all_zero(b.buffer, 100));
}

HOSTILE(a_read_may_follow_a_write_from_the_same_buffer)
{
	uint8_t sent[3000];

	open_pair();
	for (unsigned int round = 0; round < ROUNDS; round++) {
		fill(a.buffer, sizeof(sent), round);
		memcpy(sent, a.buffer, sizeof(sent));
		post_op(IBV_WR_RDMA_WRITE, 0, sizeof(sent));
		post_op(IBV_WR_RDMA_READ, 0, sizeof(sent));
		done(a.cq);
		assert_memory_equal(b.buffer, sent, sizeof(sent));
		done(a.cq);
		assert_memory_equal(a.buffer, sent, sizeof(sent));
	}
}

HOSTILE(the_last_byte_lands_last)
{
	open_pair();
	for (uint32_t round = 1; round <= ROUNDS; round++) {
		uint32_t offset = round % 9, length = round * round * round % 20011 + 1;

		memset(a.buffer + offset, (int)round, length);
		post_op(IBV_WR_RDMA_WRITE, offset, length);
		while (__atomic_load_n(&b.buffer[offset + length - 1], __ATOMIC_ACQUIRE) != round)
			sched_yield();
		assert_memory_equal(a.buffer + offset, b.buffer + offset, length);
		done(a.cq);
	}
}

static void add_one(struct end *end, const struct ibv_mr *target)
{
	struct ibv_sge sge = span(end, 64, 8);
	struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	wr.wr.atomic.remote_addr = (uintptr_t)target->addr;
	wr.wr.atomic.rkey = target->rkey;
	wr.wr.atomic.compare_add = 1;
	assert_ok(post(end->qp, wr));
}

HOSTILE(atomics_of_different_qps_and_keys_lose_nothing)
{
	static uint64_t counter;

	open_pair();

	struct ibv_mr *one = ibv_reg_mr(rig.pd, &counter, sizeof(counter), ALL_RIGHTS);
	struct ibv_mr *other = ibv_reg_mr(rig.pd, &counter, sizeof(counter), ALL_RIGHTS);

	for (int round = 0; round < ROUNDS; round++) {
		add_one(&a, one);
		add_one(&b, other);
		done(a.cq);
		done(b.cq);
	}
	assert_int_equal(counter, 2 * ROUNDS);
}

/* The processor's atomics stand for those of another process's card. */
HOSTILE(atomics_on_shared_memory_stay_whole)
{
	uint64_t *counter =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	uint64_t expected = ROUNDS;

	open_pair();

	struct ibv_mr *mr = ibv_reg_mr(rig.pd, counter, sizeof(*counter), ALL_RIGHTS);

	for (int round = 0; round < ROUNDS; round++) {
		add_one(&a, mr);
		for (; !ibv_poll_cq(a.cq, 1, &(struct ibv_wc){ 0 }); expected++)
			__atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST);
	}
	assert_int_equal(*counter, expected);
}

TEST(an_atomic_never_undoes_a_write_of_the_card)
{
	if (!rerun_with("URNIC_HOSTILE=7,atomics"))
		return;
	open_pair();

	static uint64_t word;
	struct ibv_mr *mr = ibv_reg_mr(rig.pd, &word, sizeof(word), ALL_RIGHTS);
	struct ibv_sge value = span(&b, 128, 8);
	struct ibv_send_wr store = request(IBV_WR_RDMA_WRITE, &value, 0);

	*(uint64_t *)(b.buffer + 128) = 1000;
	store.wr.rdma.remote_addr = (uintptr_t)&word;
	store.wr.rdma.rkey = mr->rkey;
	for (int round = 0; round < ROUNDS; round++) {
		word = 0;
		add_one(&a, mr);
		assert_int_equal(ibv_poll_cq(b.cq, 1, &(struct ibv_wc){ 0 }), 0);
		assert_ok(post(b.qp, store));
		done(a.cq);
		done(b.cq);
		assert_in_range(word, 1000, 1001);
	}
}

HOSTILE(an_aligned_word_is_never_torn)
{
	open_pair();
	for (int round = 1; round <= ROUNDS; round++) {
		memset(a.buffer, round, 68);
		post_op(IBV_WR_RDMA_WRITE, 0, 68);
		while (!ibv_poll_cq(a.cq, 1, &(struct ibv_wc){ 0 })) {
			uint64_t word = *(volatile uint64_t *)(b.buffer + 56);

			assert_int_equal(word >> 32, (uint32_t)word);
		}
	}
}

HOSTILE(a_send_completes_before_the_answer_to_it)
{
	struct ibv_sge none = { 0 };

	open_pair();
	for (int round = 1; round <= ROUNDS; round++) {
		struct ibv_sge flag = span(&a, 0, 8), bulk = span(&a, 64, 64);
		struct ibv_send_wr second = request(IBV_WR_RDMA_WRITE, &bulk, 64);
		struct ibv_send_wr first = request(IBV_WR_RDMA_WRITE, &flag, 0);

		a.buffer[7] = (uint8_t)round;
		first.next = &second;
		assert_ok(post_recv(a.qp, 2, none) | post(a.qp, first));
		while (__atomic_load_n(&b.buffer[7], __ATOMIC_ACQUIRE) != round)
			sched_yield();
		assert_ok(post(b.qp, request(IBV_WR_SEND, &none, 0)));
		assert_int_equal(done(a.cq).opcode, IBV_WC_RDMA_WRITE);
		done(a.cq);
		done(a.cq);
		done(b.cq);
	}
}

HOSTILE(inline_data_has_no_junk)
{
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_RDMA_WRITE);
	struct ibv_sge sge = span(&a, 0, 32);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);
	uint8_t sent[64];

	memcpy(sent, a.buffer, sizeof(sent));
	wr.send_flags |= IBV_SEND_INLINE;
	assert_ok(post_recv(a.qp, 2, sge) | post_recv(a.qp, 3, span(&a, 32, 32)) | post(a.qp, wr));
	ibv_wr_start(qp);
	ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.buffer + 32);
	ibv_wr_set_inline_data(qp, a.buffer + 32, 32);
	assert_ok(ibv_wr_complete(qp));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(b.buffer, sent, sizeof(sent));
}

HOSTILE(a_write_that_succeeds_through_a_window_is_whole)
{
	open_pair();

	struct ibv_mr *mr = ibv_reg_mr(rig.pd, b.buffer, 4096, ALL_RIGHTS | IBV_ACCESS_MW_BIND);
	struct ibv_mw *window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_1);
	struct ibv_mw_bind bind = { 1,
				    IBV_SEND_SIGNALED,
				    { mr, (uintptr_t)b.buffer, 4096, IBV_ACCESS_REMOTE_WRITE } };
	struct ibv_sge sge = span(&a, 0, 256);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	assert_ok(ibv_bind_mw(b.qp, window, &bind));
	done(b.cq);
	a.buffer[0] = 1;
	wr.wr.rdma.rkey = window->rkey;
	assert_ok(post(a.qp, wr));
	while (!__atomic_load_n(b.buffer, __ATOMIC_ACQUIRE))
		sched_yield();
	assert_ok(ibv_dealloc_mw(window));
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 256);
}

TEST(a_write_overtakes_even_a_long_read_on_one_host)
{
	const uint32_t length = BUFFER_SIZE / 2;

	if (on_udp() || !rerun_with("URNIC_HOSTILE=7,read-order"))
		return;
	open_pair();

	struct ibv_sge saved = span(&a, length, length), fresh = span(&a, 0, 8);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &fresh, 0);
	struct ibv_send_wr read = request(IBV_WR_RDMA_READ, &saved, 0);

	read.next = &write;
	assert_ok(post(a.qp, read));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(a.buffer + length, a.buffer, 8);
}

HOSTILE(a_write_to_a_hole_still_fails)
{
	open_pair();
	make_hole(b.buffer, 4096);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
}

HOSTILE(an_error_does_not_pass_the_completions_before_it)
{
	struct ibv_sge bad = { (uintptr_t)a.buffer, 8, 0xbad };

	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &bad, 0)));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
}

TEST(a_seed_is_drawn_and_printed_once_for_the_whole_run)
{
	assert_ok(urnic("run --hostile sh -c 'ibv_devices; ibv_devices; printenv URNIC_HOSTILE'"));
	expect_line("^urnic: --hostile drew seed [0-9]+; give --hostile=[0-9]+ to repeat");
	expect_line("^on,[0-9]+$");
	assert_null(strstr(strstr(printed, "drew") + 1, "drew"));
	assert_ok(urnic("run --hostile=0 ibv_devices"));
	assert_null(strstr(printed, "drew"));
}
