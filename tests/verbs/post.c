/* Each kind of request, its data and its completions. */
#include <sys/mman.h>

#include "rig.h"

TEST(messages_arrive_whole_at_each_mtu_and_size)
{
	static const uint32_t sizes[] = { 0,   1,    3,	   16,	 17,   32,    33,    255,   256,
					  257, 1024, 4095, 4096, 4097, 32768, 32769, 300001 };
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_READ };
	struct ibv_port_attr port;

	open_pair();
	assert_ok(ibv_query_port(rig.context, 1, &port));
	for (rig.attr.path_mtu = IBV_MTU_256; rig.attr.path_mtu <= port.active_mtu;
	     rig.attr.path_mtu++) {
		reconnect();
		for (size_t i = 0; i < COUNT(sizes) * COUNT(opcodes); i++) {
			enum ibv_wr_opcode opcode = opcodes[i % COUNT(opcodes)];
			uint32_t size = sizes[i / COUNT(opcodes)];
			uint8_t *from = opcode == IBV_WR_RDMA_READ ? b.buffer : a.buffer,
				*to = opcode == IBV_WR_RDMA_READ ? a.buffer : b.buffer;

			fill(from, size + 6, (unsigned int)i);
			memset(to, 0, size + 6);
			if (opcode == IBV_WR_SEND)
				assert_ok(post_recv(b.qp, 1, span(&b, 3, size + 3)));
			post_op(opcode, 3, size);
			done(a.cq);
			if (opcode == IBV_WR_SEND)
				assert_int_equal(done(b.cq).byte_len, size);
			assert_true(!memcmp(from + 3, to + 3, size) && all_zero(to, 3) &&
				    all_zero(to + 3 + size, 3));
		}
	}
}

TEST(completions_describe_each_opcode)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		enum ibv_wc_opcode sent, received; /* 0 if the peer sees nothing */
		bool imm;
	} cases[] = {
		{ IBV_WR_SEND, IBV_WC_SEND, IBV_WC_RECV, false },
		{ IBV_WR_SEND_WITH_IMM, IBV_WC_SEND, IBV_WC_RECV, true },
		{ IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE, IBV_WC_RECV_RDMA_WITH_IMM, true },
		{ IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE, 0, false },
		{ IBV_WR_RDMA_READ, IBV_WC_RDMA_READ, 0, false },
	};

	open_pair();
	for (size_t i = 0; i < 2 * COUNT(cases); i++) {
		struct ibv_sge sge = span(&a, 0, i % 2 ? 50000 : 8);
		struct ibv_send_wr wr = request(cases[i / 2].opcode, &sge, 0);

		wr.wr_id = 0xabcdef0123456789;
		wr.imm_data = 0x01020304;
		if (cases[i / 2].received)
			assert_ok(post_recv(b.qp, 0x9876543210, span(&b, 0, 50000)));
		assert_ok(post(a.qp, wr));

		struct ibv_wc wc = done(a.cq);
		assert_true(wc.wr_id == wr.wr_id && wc.opcode == cases[i / 2].sent &&
			    wc.qp_num == a.qp->qp_num && wc.byte_len == sge.length);
		if (!cases[i / 2].received)
			continue;
		wc = done(b.cq);
		assert_true(wc.wr_id == 0x9876543210 && wc.opcode == cases[i / 2].received &&
			    wc.qp_num == b.qp->qp_num && wc.byte_len == sge.length);
		assert_int_equal(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV),
				 cases[i / 2].imm ? IBV_WC_WITH_IMM : 0);
		assert_true(!cases[i / 2].imm || wc.imm_data == wr.imm_data);
	}
	assert_true(stays_empty(b.cq));
}

static uint64_t atomic(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(opcode, &sge, 0);

	wr.wr.atomic.compare_add = compare_add;
	wr.wr.atomic.swap = swap;
	assert_ok(post(a.qp, wr));

	struct ibv_wc wc = done(a.cq);
	assert_true(wc.byte_len == 8 &&
		    wc.opcode == (opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP
								      : IBV_WC_FETCH_ADD));
	return *(uint64_t *)a.buffer;
}

TEST(atomics_return_the_old_value)
{
	open_pair();
	assert_int_equal(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0x1ffffffff, 0), 0);
	assert_int_equal(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 1, 0), 0x1ffffffff);
	assert_int_equal(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 9), 0x200000000);
	assert_int_equal(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x200000000, 9), 0x200000000);
	assert_int_equal(*(uint64_t *)b.buffer, 9);
}

TEST(scatter_lists_may_differ_and_have_empty_entries)
{
	struct ibv_sge from[] = { span(&a, 0, 1500), span(&a, 9, 0), span(&a, 1500, 1),
				  span(&a, 1501, 40000) };
	struct ibv_sge to[] = { span(&b, 50000, 7), span(&b, 9, 0), span(&b, 60000, 33000),
				span(&b, 0, 20000) };
	struct ibv_recv_wr *bad, recv = { .sg_list = to, .num_sge = 4 };
	struct ibv_send_wr wr = request(IBV_WR_SEND, from, 0);

	open_pair();
	wr.num_sge = 4;
	assert_ok(ibv_post_recv(b.qp, &recv, &bad) | post(a.qp, wr));
	assert_int_equal(done(b.cq).byte_len, 41501);
	done(a.cq);
	assert_memory_equal(b.buffer + 50000, a.buffer, 7);
	assert_memory_equal(b.buffer + 60000, a.buffer + 7, 33000);
	assert_memory_equal(b.buffer, a.buffer + 33007, 8494);

	wr.opcode = IBV_WR_RDMA_READ;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 41501);
}

TEST(empty_messages_need_no_key)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM };
	struct ibv_recv_wr *bad, recv = { 0 };

	open_pair();
	assert_ok(ibv_post_recv(b.qp, &recv, &bad) | ibv_post_recv(b.qp, &recv, &bad));
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		assert_ok(post(a.qp, (struct ibv_send_wr){ .opcode = opcodes[i],
							   .send_flags = IBV_SEND_SIGNALED }));
		done(a.cq);
	}
	assert_int_equal(done(b.cq).byte_len + done(b.cq).byte_len, 0);
}

TEST(inline_data_is_copied_at_once_and_limited_in_total)
{
	struct ibv_qp_init_attr init;
	uint8_t data[2048];

	open_pair();
	assert_ok(ibv_query_qp(a.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_CAP, &init));

	uint32_t limit = init.cap.max_inline_data;
	struct ibv_sge halves[] = { { (uintptr_t)data, 100, 0xbad },
				    { (uintptr_t)data + 100, limit - 100, 0xbad } };
	struct ibv_send_wr wr = request(IBV_WR_SEND, halves, 4096);

	wr.num_sge = 2;
	wr.send_flags |= IBV_SEND_INLINE;
	memcpy(data, a.buffer, limit);
	assert_ok(post(a.qp, wr));
	wr.opcode = IBV_WR_RDMA_WRITE;
	assert_ok(post(a.qp, wr));
	memset(data, 0, limit);
	halves[0].length++;
	assert_int_equal(post(a.qp, wr), EINVAL);

	assert_ok(post_recv(b.qp, 1, span(&b, 0, 2048)));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, limit);
	assert_memory_equal(b.buffer + 4096, a.buffer, limit);
}

TEST(only_signalled_requests_complete_unless_all_are)
{
	for (rig.init.sq_sig_all = 0; rig.init.sq_sig_all < 2; rig.init.sq_sig_all++) {
		struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, NULL, 0);

		open_pair();
		for (wr.wr_id = 0; wr.wr_id < 3; wr.wr_id++) {
			wr.send_flags = wr.wr_id == 2 ? IBV_SEND_SIGNALED : 0;
			assert_ok(post(a.qp, wr));
		}
		for (int id = rig.init.sq_sig_all ? 0 : 2; id < 3; id++)
			assert_int_equal(done(a.cq).wr_id, id);
		assert_true(stays_empty(a.cq));
	}
}

TEST(a_fence_waits_for_earlier_reads)
{
	struct ibv_sge sge = span(&a, 0, 200000);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, &sge, 300000),
			   read = request(IBV_WR_RDMA_READ, &sge, 0);

	open_pair();
	fill(b.buffer, sge.length, 9);
	write.send_flags |= IBV_SEND_FENCE;
	read.next = &write;
	assert_ok(post(a.qp, read));
	done(a.cq);
	done(a.cq);
	assert_memory_equal(b.buffer + 300000, b.buffer, sge.length);
}

TEST(a_chain_runs_up_to_its_first_bad_request)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr *bad = NULL, chain[3];
	struct ibv_recv_wr *bad_recv = NULL,
			   recvs[2] = { { .next = &recvs[1] }, { .sg_list = &sge, .num_sge = 99 } };

	open_pair();
	for (size_t i = 0; i < 3; i++) {
		chain[i] = request(IBV_WR_RDMA_WRITE, &sge, 8 * i);
		chain[i].next = i < 2 ? &chain[i + 1] : NULL;
	}
	chain[1].num_sge = 99;
	assert_int_equal(ibv_post_send(a.qp, chain, &bad), EINVAL);
	assert_ptr_equal(bad, &chain[1]);
	done(a.cq);
	assert_true(stays_empty(a.cq) && b.buffer[0] && all_zero(b.buffer + 8, 16));
	assert_int_equal(ibv_post_recv(b.qp, recvs, &bad_recv), EINVAL);
	assert_ptr_equal(bad_recv, &recvs[1]);
}

TEST(unknown_opcodes_are_refused)
{
	open_pair();
	assert_int_equal(post(a.qp, request(IBV_WR_TSO, NULL, 0)), EINVAL);
	assert_int_equal(post(a.qp, request(99, NULL, 0)), EINVAL);
}

TEST(a_queue_stays_full_until_a_completion_is_polled)
{
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, NULL, 0);
	struct ibv_qp_init_attr init;

	open_pair();
	assert_ok(ibv_query_qp(a.qp, &(struct ibv_qp_attr){ 0 }, IBV_QP_CAP, &init));
	for (uint32_t i = 1; i <= init.cap.max_send_wr; i++) {
		wr.send_flags = i == init.cap.max_send_wr ? IBV_SEND_SIGNALED : 0;
		assert_ok(post(a.qp, wr));
	}
	usleep(20000);
	assert_int_equal(post(a.qp, wr), ENOMEM);
	done(a.cq);
	for (uint32_t i = 0; i < init.cap.max_send_wr; i++)
		assert_ok(post(a.qp, wr));
}

/* Around the sizes at which the short way through the requester and the word copy end. */
TEST(small_messages_of_each_size_arrive_exactly)
{
	open_pair();
	for (uint32_t round = 0; round < 4 * 72; round++) {
		uint32_t length = round / 4 + 1;
		struct ibv_sge sge = span(&a, round, length);
		struct ibv_send_wr wr = request(
			round & 1 ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM, &sge, 1);

		wr.send_flags |= round & 2 ? IBV_SEND_INLINE : 0;
		wr.imm_data = round;
		memset(b.buffer, 0, 128);
		assert_ok(post_recv(b.qp, 1, span(&b, 1, 100)) | post(a.qp, wr));

		struct ibv_wc wc = done(b.cq);
		assert_true(wc.imm_data == round && wc.byte_len == length);
		assert_memory_equal(b.buffer + 1, a.buffer + round, length);
		assert_true(!b.buffer[0] && all_zero(b.buffer + 1 + length, 32));
		done(a.cq);
	}
}

TEST(a_word_in_a_hole_is_an_error_at_either_end)
{
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	make_hole(b.buffer, 4096);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	reconnect();
	make_hole(a.buffer, 4096);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_LOC_PROT_ERR);
}
