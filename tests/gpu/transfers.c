/* Requests whose bytes lie in GPU memory: what arrives, in which order, and when anyone hears of
 * it. */
#include "kit.h"

static void check_each_opcode(const struct buffer *local, const struct buffer *remote,
			      uint32_t length)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_SEND,
						      IBV_WR_RDMA_WRITE_WITH_IMM,
						      IBV_WR_RDMA_READ };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		bool reads = opcodes[i] == IBV_WR_RDMA_READ, has_receive = i == 1 || i == 2;
		uint8_t *from = (reads ? remote : local)->bytes,
			*to = (reads ? local : remote)->bytes;

		fill(from, length + 6, length + i);
		memset(to, 0, length + 6);
		if (has_receive)
			assert_ok(post_recv(b.qp, 2, part(remote, 3, length)));
		move(opcodes[i], local, remote, 3, length);
		if (has_receive)
			assert_int_equal(done(b.cq).byte_len, length);
		else
			done(a.cq);
		assert_true(!memcmp(to + 3, from + 3, length));
		assert_true(all_zero(to, 3) && all_zero(to + 3 + length, 3));
		if (has_receive)
			done(a.cq);
	}
}

TEST(each_opcode_moves_its_bytes_between_any_two_kinds_of_memory)
{
	static const uint32_t lengths[] = { 1, 8, 13, 1025, 40000, 600001 };

	open_gpu_pair(0);

	struct buffer locals[] = { in_gpu(MIB), in_host(&a) };
	struct buffer remotes[] = { in_gpu(MIB), in_host(&b) };

	for (size_t pair = 0; pair < 3; pair++)
		for (size_t i = 0; i < COUNT(lengths); i++)
			check_each_opcode(&locals[pair / 2], &remotes[pair % 2], lengths[i]);
	assert_int_equal(standin_counts().pageable, 0);
}

TEST(a_message_may_be_longer_than_the_staging_area)
{
	const uint32_t length = 20 * MIB;

	start_gpu(0);
	rig.attr.path_mtu = IBV_MTU_4096;
	rig.attr.timeout = 22;
	open_pair();

	struct buffer from = in_gpu(length), to = in_gpu(length), back = in_gpu(length);

	for (uint64_t i = 0; i < length / 8; i += 97)
		((uint64_t *)(void *)from.bytes)[i] = i + 1;
	move(IBV_WR_RDMA_WRITE, &from, &to, 0, length);
	move(IBV_WR_RDMA_READ, &back, &to, 0, length);
	done(a.cq);
	done(a.cq);
	assert_true(!memcmp(from.bytes, to.bytes, length) &&
		    !memcmp(from.bytes, back.bytes, length));
}

TEST(packets_that_come_while_the_gpu_is_busy_become_one_copy)
{
	open_gpu_pair(0);

	struct buffer from = in_host(&a), to = in_gpu(MIB);

	unsigned long writes = read_counter("hw_counters/rx_write_requests");

	fill(from.bytes, 16384, 5);
	stall_gpu();
	move(IBV_WR_RDMA_WRITE, &from, &to, 20000, 8);
	await_stalled_copy();

	unsigned long before = standin_counts().begun;

	move(IBV_WR_RDMA_WRITE, &from, &to, 0, 8192);
	await(read_counter("hw_counters/rx_write_requests") == writes + 2);
	standin_pause(false);
	done(a.cq);
	done(a.cq);
	assert_memory_equal(to.bytes, from.bytes, 8192);
	/* The last bytes have one of their own. */
	assert_int_equal(standin_counts().begun - before, 2);
}

TEST(a_scatter_list_may_mix_both_kinds)
{
	open_gpu_pair(0);

	struct buffer gpu = in_gpu(MIB), near = in_host(&a), far = in_host(&b);
	struct ibv_sge out[] = { part(&near, 0, 70001), part(&gpu, 0, 300000),
				 part(&near, 80000, 9) };
	struct ibv_sge in[] = { part(&gpu, 400000, 5), part(&far, 0, 100000),
				part(&gpu, 500000, 270005) };
	struct ibv_recv_wr *bad, receive = { .sg_list = in, .num_sge = 3 };
	struct ibv_send_wr send = request(IBV_WR_SEND, out, 0);

	fill(near.bytes, 90000, 1);
	fill(gpu.bytes, 300000, 2);
	send.num_sge = 3;
	assert_ok(ibv_post_recv(b.qp, &receive, &bad));
	assert_ok(post(a.qp, send));
	assert_int_equal(done(b.cq).byte_len, 370010);
	assert_memory_equal(gpu.bytes + 400000, near.bytes, 5);
	assert_memory_equal(far.bytes, near.bytes + 5, 69996);
	assert_memory_equal(far.bytes + 69996, gpu.bytes, 30004);
	assert_memory_equal(gpu.bytes + 500000, gpu.bytes + 30004, 269996);
	assert_memory_equal(gpu.bytes + 769996, near.bytes + 80000, 9);
}

TEST(nobody_hears_of_a_message_before_its_bytes_have_landed)
{
	open_gpu_pair(0);

	struct buffer near = in_host(&a), gpu = in_gpu(MIB), far = in_host(&b);

	fill(near.bytes, 5000, 1);
	assert_ok(post_recv(b.qp, 1, part(&gpu, 0, 3000)));
	assert_ok(post_recv(b.qp, 2, part(&far, 0, 3000)));
	stall_gpu();
	move(IBV_WR_SEND, &near, &gpu, 0, 3000);
	move(IBV_WR_SEND, &near, &far, 0, 8);
	await_stalled_copy();
	assert_true(stays_empty(a.cq) && stays_empty(b.cq));
	standin_pause(false);
	assert_int_equal(done(b.cq).wr_id, 1);
	assert_memory_equal(gpu.bytes, near.bytes, 3000);
	assert_int_equal(done(b.cq).wr_id, 2);
	done(a.cq);
	done(a.cq);
}

TEST(a_flag_in_the_host_does_not_pass_data_for_the_gpu)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC };

	for (size_t i = 0; i < COUNT(types); i++) {
		rig.init.qp_type = types[i];
		open_gpu_pair(0);

		struct buffer near = in_host(&a), gpu = in_gpu(MIB), far = in_host(&b);

		fill(near.bytes, 5000, 1);
		stall_gpu();
		move(IBV_WR_RDMA_WRITE, &near, &gpu, 0, 5000);
		move(IBV_WR_RDMA_WRITE, &near, &far, 0, 8);
		await_stalled_copy();
		assert_true(stays_empty(b.cq));
		assert_int_equal(load_word(far.bytes), 0);
		standin_pause(false);
		assert_true(spin_until(far.bytes, load_word(near.bytes)));
		assert_memory_equal(gpu.bytes, near.bytes, 5000);
		done(a.cq);
		done(a.cq);
		assert_ok(ibv_dereg_mr(gpu.mr));
	}
}

TEST(a_fence_waits_until_the_read_has_landed)
{
	open_gpu_pair(0);

	struct buffer gpu = in_gpu(MIB), far = in_host(&b);
	struct ibv_sge sge = part(&gpu, 0, 5000);
	struct ibv_send_wr back = aimed(IBV_WR_RDMA_WRITE, &sge, &far, 8192);

	fill(far.bytes, 5000, 1);
	back.send_flags |= IBV_SEND_FENCE;
	move(IBV_WR_RDMA_READ, &gpu, &far, 0, 5000);
	assert_ok(post(a.qp, back));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(far.bytes + 8192, far.bytes, 5000);
}

TEST(a_buffer_that_is_sent_twice_is_read_twice)
{
	open_gpu_pair(0);

	struct buffer gpu = in_gpu(MIB), far = in_host(&b), near = in_host(&a);

	for (uint8_t round = 1; round <= 3; round++) {
		memset(gpu.bytes, round, 100);
		move(IBV_WR_RDMA_WRITE, &gpu, &far, 0, 100);
		move(IBV_WR_RDMA_READ, &near, &gpu, 0, 100);
		done(a.cq);
		done(a.cq);
		assert_true(far.bytes[99] == round && near.bytes[99] == round);
	}
}

TEST(atomics_of_several_qps_each_get_their_own_value)
{
	enum {
		QPS = 3,
		EACH = 40
	};
	bool seen[QPS * EACH] = { false };
	struct ibv_qp *qps[QPS];

	start_gpu(0);

	struct buffer word = in_gpu(4096), results = in_gpu(4096);

	for (int i = 0; i < QPS; i++) {
		/* A CQ of its own puts each responder on another lane. */
		b.cq = ibv_create_cq(rig.context, 10, NULL, NULL, 0);
		open_pair();
		qps[i] = a.qp;
	}
	for (size_t i = 0; i < COUNT(seen); i++) {
		struct ibv_sge sge = part(&results, 8 * i, 8);

		assert_ok(post(qps[i % QPS], aimed(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, &word, 8)));
	}
	for (size_t i = 0; i < COUNT(seen); i++)
		done(a.cq);
	for (size_t i = 0; i < COUNT(seen); i++) {
		uint64_t value = load_word(results.bytes + 8 * i);

		assert_true(value < COUNT(seen) && !seen[value]);
		seen[value] = true;
	}
	assert_int_equal(load_word(word.bytes + 8), COUNT(seen));
	assert_true(all_zero(word.bytes, 8) && all_zero(word.bytes + 16, 8));
}

TEST(datagrams_go_from_and_to_the_gpu)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_gpu_pair(0);

	struct buffer from = in_gpu(MIB), to = in_gpu(MIB);
	struct ibv_ah *ah = make_ah();

	fill(from.bytes, 20000, 1);
	for (size_t i = 0; i < 20; i++) {
		struct ibv_sge sge = part(&from, 1000 * i, 1000);
		struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = b.qp->qp_num;
		wr.wr.ud.remote_qkey = QKEY;
		assert_ok(post_recv(b.qp, i, part(&to, 2000 * i, 2000)));
		assert_ok(post(a.qp, wr));
	}
	for (size_t i = 0; i < 20; i++) {
		assert_int_equal(done(b.cq).wr_id, i);
		assert_memory_equal(to.bytes + 2000 * i + GRH, from.bytes + 1000 * i, 1000);
	}
}

TEST(a_qp_in_error_gives_its_buffers_back_only_after_their_copies)
{
	open_gpu_pair(0);

	struct buffer near = in_host(&a), gpu = in_gpu(MIB);

	fill(near.bytes, 100, 1);
	assert_ok(post_recv(b.qp, 1, part(&gpu, 0, 100)));
	assert_ok(post_recv(b.qp, 2, part(&gpu, 100, 1)));
	assert_ok(post_recv(b.qp, 3, part(&gpu, 200, 100)));
	stall_gpu();
	move(IBV_WR_SEND, &near, &gpu, 0, 100);
	move(IBV_WR_SEND, &near, &gpu, 0, 100);
	await(state_of(b.qp) == IBV_QPS_ERR);
	assert_true(stays_empty(b.cq));
	standin_pause(false);
	done(b.cq);
	assert_memory_equal(gpu.bytes, near.bytes, 100);
	expect(b.cq, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(expect(b.cq, IBV_WC_WR_FLUSH_ERR).wr_id, 3);
	done(a.cq);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
}

/* More senders than there are blocks, and each has stopped within a message for many seconds. */
TEST(senders_that_are_stuck_leave_the_staging_area_to_the_others)
{
	start_gpu(0);
	rig.attr.timeout = 0;

	struct buffer gpu = in_gpu(MIB), far = in_host(&b);

	fill(gpu.bytes, MIB, 1);
	for (int i = 0; i < 70; i++) {
		open_pair();
		assert_ok(ibv_modify_qp_rate_limit(
			a.qp, &(struct ibv_qp_rate_limit_attr){ .rate_limit = 1 }));
		move(IBV_WR_RDMA_WRITE, &gpu, &far, 5000, 200000);
	}
	open_pair();
	move(IBV_WR_RDMA_WRITE, &gpu, &far, 0, 5000);
	done(a.cq);
	assert_memory_equal(far.bytes, gpu.bytes, 5000);
}
