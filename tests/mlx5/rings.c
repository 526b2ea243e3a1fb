/* Queues of the verbs, driven through the rings that mlx5dv_init_obj() shows. */
#include <sys/wait.h>

#include "dc.h"

#define DC_KEY 0x1122334455667788

static struct rings ra, rb;

static void open_rings(void)
{
	open_pair();
	ra = rings_of(&a);
	rb = rings_of(&b);
}

static struct mlx5_cqe64 run(struct draft draft)
{
	return expect_cqe(&ra, MLX5_CQE_REQ, send_entry(&ra, &draft));
}

static void take_cq_event(const struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(readable(rig.channel->fd, 60000));
	assert_ok(ibv_get_cq_event(rig.channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
	assert_ptr_equal(cq, end->cq);
}

TEST(the_device_passes_for_a_connectx)
{
	struct mlx5dv_context attr = { .comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ |
						    MLX5DV_CONTEXT_MASK_HCA_CORE_CLOCK,
				       .striding_rq_caps.supported_qpts = 1 };
	char text[16] = "";
	FILE *vendor = fopen("/sys/class/infiniband/mlx5_0/device/vendor", "r");

	assert_true(vendor && fgets(text, sizeof(text), vendor));
	fclose(vendor);
	assert_string_equal(text, "0x15b3\n");
	assert_string_equal(ibv_get_device_name(rig.context->device), "mlx5_0");
	assert_true(mlx5dv_is_supported(rig.context->device));
	assert_int_equal(rig.device.vendor_id, 0x02c9);
	assert_int_equal(rig.device.vendor_part_id, 4125);
	assert_ok(mlx5dv_query_device(rig.context, &attr));
	assert_true(attr.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1);
	assert_int_equal(attr.comp_mask, MLX5DV_CONTEXT_MASK_STRIDING_RQ);
	assert_int_equal(attr.striding_rq_caps.supported_qpts, 0);
}

TEST(the_rings_have_the_sizes_of_libmlx5s)
{
	rig.init.cap = (struct ibv_qp_cap){
		.max_send_wr = 100, .max_recv_wr = 100, .max_send_sge = 1, .max_recv_sge = 3
	};
	open_rings();
	/* A request of an RC QP may take four blocks. */
	assert_int_equal(ra.qp.sq.wqe_cnt, 512);
	assert_int_equal(ra.qp.sq.stride, 64);
	assert_int_equal(ra.qp.rq.wqe_cnt, 128);
	assert_int_equal(ra.qp.rq.stride, 64);
	assert_int_equal(ra.cq.cqe_cnt, 1024);
	assert_int_equal(ra.cq.cqe_size, 64);
	assert_ptr_equal(rings_of(&a).qp.sq.buf, ra.qp.sq.buf);
	assert_int_equal(ibv_resize_cq(a.cq, 5000), EOPNOTSUPP);
}

TEST(a_send_fills_the_receive_and_both_complete)
{
	open_rings();
	put_receive(&rb, span(&b, 0, 9000));

	struct draft draft = simple_entry(&ra, MLX5_OPCODE_SEND_IMM, 0, 5000);

	control_of(&draft)->imm = htobe32(0xabcd1234);
	control_of(&draft)->fm_ce_se |= MLX5_WQE_CTRL_SOLICITED;
	assert_int_equal(be32toh(run(draft).sop_drop_qpn) >> 24, MLX5_OPCODE_SEND_IMM);

	struct mlx5_cqe64 cqe = expect_cqe(&rb, MLX5_CQE_RESP_SEND_IMM, 0);

	assert_int_equal(be32toh(cqe.byte_cnt), 5000);
	assert_int_equal(be32toh(cqe.imm_inval_pkey), 0xabcd1234);
	assert_true(mlx5dv_get_cqe_se(&cqe));
	assert_memory_equal(b.buffer, a.buffer, 5000);
}

/* With no retry, one message that found no receive would fail. */
TEST(a_message_never_overtakes_the_doorbell_of_its_receive)
{
	rig.attr.rnr_retry = 0;
	open_pair();
	rb = rings_of(&b);
	for (uint16_t i = 0; i < 100; i++) {
		put_receive(&rb, span(&b, 0, 8));
		post_op(IBV_WR_SEND, 0, 8);
		done(a.cq);
		expect_cqe(&rb, MLX5_CQE_RESP_SEND, i);
	}
}

TEST(writes_and_reads_move_every_byte)
{
	open_rings();
	put_receive(&rb, span(&b, 0, 1));
	run(simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE_IMM, 0, BUFFER_SIZE));
	assert_int_equal(be32toh(expect_cqe(&rb, MLX5_CQE_RESP_WR_IMM, 0).byte_cnt), BUFFER_SIZE);
	assert_memory_equal(b.buffer, a.buffer, BUFFER_SIZE);
	fill(b.buffer, BUFFER_SIZE, 2);
	assert_int_equal(
		be32toh(run(simple_entry(&ra, MLX5_OPCODE_RDMA_READ, 0, BUFFER_SIZE)).byte_cnt),
		BUFFER_SIZE);
	assert_memory_equal(a.buffer, b.buffer, BUFFER_SIZE);
}

/* The QP was made for far less inline data, which only libmlx5's own posts go by. */
TEST(inline_entries_of_every_size_wrap_round_the_ring)
{
	rig.init.cap = (struct ibv_qp_cap){ .max_send_wr = 8, .max_send_sge = 1 };
	open_rings();
	for (uint32_t length = 972, at = 0; length < 1000; at += length, length -= 13) {
		struct draft draft = begin_entry(&ra, MLX5_OPCODE_RDMA_WRITE, SIGNAL);

		add_remote(&draft, &b, at);
		add_inline(&draft, a.buffer + at, length);
		run(draft);
		assert_memory_equal(b.buffer + at, a.buffer + at, length);
	}
	assert_true(ra.sent > 10 * ra.qp.sq.wqe_cnt);
}

TEST(an_entry_may_have_both_inline_bytes_and_pointers)
{
	open_rings();
	put_receive(&rb, span(&b, 0, BUFFER_SIZE));

	struct draft draft = begin_entry(&ra, MLX5_OPCODE_SEND, SIGNAL);

	add_inline(&draft, a.buffer, 21);
	add_data(&draft, span(&a, 21, 300000));
	add_data(&draft, span(&a, 300021, 9));
	run(draft);
	assert_int_equal(be32toh(expect_cqe(&rb, MLX5_CQE_RESP_SEND, 0).byte_cnt), 300030);
	assert_memory_equal(b.buffer, a.buffer, 300030);
}

static void run_atomic(uint8_t opcode, uint8_t modifier, const void *operands, size_t size,
		       uint32_t length)
{
	struct draft draft = begin_entry(&ra, opcode, SIGNAL);

	control_of(&draft)->opmod_idx_opcode |= htobe32((uint32_t)modifier << 24);
	add_remote(&draft, &b, 0);
	add_bytes(&draft, operands, size);
	add_data(&draft, span(&a, 0, length));
	run(draft);
}

TEST(atomics_of_8_bytes_give_their_result_in_host_order)
{
	uint64_t *word = (void *)b.buffer, *result = (void *)a.buffer;

	open_rings();
	*word = 0x1ff;
	run_atomic(MLX5_OPCODE_ATOMIC_FA, 0, (uint64_t[]){ htobe64(1), 0 }, 16, 8);
	assert_true(*result == 0x1ff && *word == 0x200);
	run_atomic(MLX5_OPCODE_ATOMIC_CS, 0, (uint64_t[]){ htobe64(0x12ff), htobe64(0x200) }, 16,
		   8);
	assert_true(*result == 0x200 && *word == 0x12ff);
	/* No carry leaves the lowest byte. */
	run_atomic(MLX5_OPCODE_ATOMIC_MASKED_FA, 9, (uint64_t[]){ htobe64(2), htobe64(0x80) }, 16,
		   8);
	assert_true(*result == 0x12ff && *word == 0x1201);
	run_atomic(MLX5_OPCODE_ATOMIC_MASKED_CS, 9,
		   (uint64_t[]){ htobe64(0x7777), htobe64(0x9901), htobe64(0xff00), htobe64(0xff) },
		   32, 8);
	assert_true(*result == 0x1201 && *word == 0x7701);
}

TEST(atomics_of_4_bytes_give_theirs_big_endian)
{
	uint32_t *words = (void *)b.buffer, *results = (void *)a.buffer;

	open_rings();
	words[0] = UINT32_MAX;
	words[1] = results[1] = 5;
	run_atomic(MLX5_OPCODE_ATOMIC_MASKED_FA, 8, (uint32_t[]){ htobe32(0x103), 0 }, 8, 4);
	assert_true(results[0] == UINT32_MAX && words[0] == 0x102);
	run_atomic(MLX5_OPCODE_ATOMIC_MASKED_CS, 8,
		   (uint32_t[]){ htobe32(7), htobe32(0x102), UINT32_MAX, UINT32_MAX }, 16, 4);
	assert_true(be32toh(results[0]) == 0x102 && words[0] == 7);
	assert_true(words[1] == 5 && results[1] == 5);
}

TEST(nop_and_dump_complete_in_their_turn)
{
	open_rings();

	struct draft write = simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, 0, 100000);

	control_of(&write)->fm_ce_se = 0;
	put_entry(&ra, &write);
	run(begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL));
	assert_memory_equal(b.buffer, a.buffer, 100000);

	struct draft dump = begin_entry(&ra, OPCODE_DUMP, SIGNAL);

	add_data(&dump, span(&a, 0, 1));
	assert_int_equal(be32toh(run(dump).sop_drop_qpn) >> 24, OPCODE_DUMP);
}

TEST(wait_holds_a_queue_until_another_cq_has_that_completion)
{
	open_rings();

	struct draft wait = begin_entry(&ra, OPCODE_WAIT, SIGNAL), nop;

	add_bytes(&wait, (uint32_t[]){ 0, 0, htobe32(1), htobe32(rb.cq.cqn) }, 16);
	send_entry(&ra, &wait);
	for (int i = 0; i < 2; i++) {
		usleep(20000);
		assert_null(peek_cqe(&ra));
		nop = begin_entry(&rb, MLX5_OPCODE_NOP, SIGNAL);
		expect_cqe(&rb, MLX5_CQE_REQ, send_entry(&rb, &nop));
	}
	expect_cqe(&ra, MLX5_CQE_REQ, 0);
}

TEST(the_counters_wrap_at_16_bits)
{
	enum {
		BATCH = 500
	};

	rig.init.cap = (struct ibv_qp_cap){
		.max_send_wr = 512, .max_recv_wr = 512, .max_send_sge = 1, .max_recv_sge = 1
	};
	open_rings();
	for (uint32_t count = 0; count < UINT16_MAX + BATCH;) {
		for (uint32_t i = 0; i < BATCH; i++) {
			struct draft draft =
				begin_entry(&ra, MLX5_OPCODE_SEND, i == BATCH - 1 ? SIGNAL : 0);

			put_receive(&rb, span(&b, i * sizeof(count), sizeof(count)));
			add_inline(&draft, &(uint32_t){ count + i }, sizeof(count));
			put_entry(&ra, &draft);
		}
		ring_doorbell(&ra);
		for (uint32_t i = 0; i < BATCH; i++, count++) {
			expect_cqe(&rb, MLX5_CQE_RESP_SEND, (uint16_t)count);
			assert_int_equal(((uint32_t *)b.buffer)[i], count);
		}
		expect_cqe(&ra, MLX5_CQE_REQ, (uint16_t)(count - 1));
	}
}

TEST(a_ring_may_hold_more_entries_than_the_qp_was_made_for)
{
	open_rings();
	assert_true(ra.qp.sq.wqe_cnt > 4 * DEPTH);
	for (size_t i = 0; i < ra.qp.sq.wqe_cnt; i++) {
		struct draft draft = simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, i * 8, 8);

		put_entry(&ra, &draft);
	}
	ring_doorbell(&ra);
	for (uint32_t i = 0; i < ra.qp.sq.wqe_cnt; i++)
		expect_cqe(&ra, MLX5_CQE_REQ, (uint16_t)i);
	assert_memory_equal(b.buffer, a.buffer, (size_t)ra.qp.sq.wqe_cnt * 8);
}

TEST(a_datagram_goes_where_its_address_vector_says)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_rings();
	rig.attr.ah_attr.is_global = rig.port.link_layer != IBV_LINK_LAYER_INFINIBAND;

	struct ibv_ah *ah = make_ah(), *same = make_ah();
	struct draft draft = begin_entry(&ra, MLX5_OPCODE_SEND, SIGNAL), again = draft;

	put_receive(&rb, span(&b, 0, 200));
	add_vector(&draft, ah, rb.qpn, (uint64_t)QKEY << 32);
	add_vector(&again, same, rb.qpn, (uint64_t)QKEY << 32);
	assert_memory_equal(draft.bytes, again.bytes, draft.length);
	assert_ok(ibv_destroy_ah(ah) || ibv_destroy_ah(same));
	/* No handle has had this address. */
	((struct mlx5_wqe_av *)(control_of(&draft) + 1))->stat_rate_sl = 2;
	add_data(&draft, span(&a, 0, 100));
	run(draft);

	struct mlx5_cqe64 cqe = expect_cqe(&rb, MLX5_CQE_RESP_SEND, 0);

	assert_int_equal(be32toh(cqe.byte_cnt), GRH + 100);
	assert_int_equal(be32toh(cqe.flags_rqpn) & 0xffffff, ra.qpn);
	assert_int_equal(be32toh(cqe.flags_rqpn) >> 28, rig.attr.ah_attr.is_global);
	assert_int_equal(be16toh(cqe.slid), rig.port.lid);
	assert_memory_equal(b.buffer + GRH, a.buffer, 100);
}

/* Posts the entries 0, 5 and 2, each for 1,000 bytes at that many thousand. */
static const uint16_t list_order[] = { 0, 5, 2, 7 };

static struct ibv_srq *make_linked_srq(void)
{
	struct ibv_srq *srq = ibv_create_srq(
		rig.pd, &(struct ibv_srq_init_attr){ .attr = { .max_wr = 7, .max_sge = 1 } });
	struct mlx5dv_srq ring = { .comp_mask = 0 };

	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { .in = srq, .out = &ring } },
				  MLX5DV_OBJ_SRQ));
	assert_true(ring.head == 0 && ring.tail == 7 && ring.stride == 32);
	for (int i = 0; i < 3; i++) {
		struct mlx5_wqe_srq_next_seg *link =
			(void *)((char *)ring.buf + (size_t)list_order[i] * ring.stride);

		link->next_wqe_index = htobe16(list_order[i + 1]);
		mlx5dv_set_data_seg((void *)(link + 1), 1000, b.mr->lkey,
				    (uintptr_t)b.buffer + list_order[i] * 1000UL);
	}
	__atomic_store_n(ring.dbrec, htobe32(3), __ATOMIC_RELEASE);
	return srq;
}

TEST(an_srq_follows_its_links_and_raises_its_limit_event)
{
	rig.init.srq = make_linked_srq();
	open_rings();
	assert_ok(ibv_modify_srq(rig.init.srq, &(struct ibv_srq_attr){ .srq_limit = 1 },
				 IBV_SRQ_LIMIT));
	for (int i = 0; i < 3; i++) {
		assert_false(readable(rig.context->async_fd, 0));
		run(simple_entry(&ra, MLX5_OPCODE_SEND, i * 1000UL, 1000));
		expect_cqe(&rb, MLX5_CQE_RESP_SEND, list_order[i]);
		assert_memory_equal(b.buffer + list_order[i] * 1000UL, a.buffer + i * 1000UL, 1000);
	}
	expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, rig.init.srq);
}

TEST(a_dc_initiator_reaches_a_target_only_with_its_access_key)
{
	struct ibv_ah *ah = make_ah();

	a.qp = new_initiator();
	b.qp = new_target(make_linked_srq(), DC_KEY);
	ra = rings_of(&a);
	rb = rings_of(&b);

	struct draft draft = begin_entry(&ra, MLX5_OPCODE_SEND, SIGNAL);

	add_vector(&draft, ah, rb.qpn, DC_KEY);
	add_inline(&draft, a.buffer, 3);
	add_data(&draft, span(&a, 3, 997));
	run(draft);
	assert_int_equal(be32toh(expect_cqe(&rb, MLX5_CQE_RESP_SEND, 0).byte_cnt), 1000);
	assert_memory_equal(b.buffer, a.buffer, 1000);
	for (int wrong = 0; wrong < 2; wrong++) {
		draft = begin_entry(&ra, MLX5_OPCODE_RDMA_WRITE, SIGNAL);
		add_vector(&draft, ah, rb.qpn, DC_KEY + wrong);
		add_remote(&draft, &b, 10000UL << wrong);
		add_data(&draft, span(&a, 0, 5000));
		if (wrong)
			expect_syndrome(&ra, MLX5_CQE_REQ_ERR, send_entry(&ra, &draft),
					MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
		else
			run(draft);
	}
	assert_memory_equal(b.buffer + 10000, a.buffer, 5000);
	assert_true(all_zero(b.buffer + 20000, 5000));
}

TEST(entries_of_128_bytes_have_their_fields_in_the_second_half)
{
	struct mlx5dv_cq_init_attr wide = { .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
					    .cqe_size = 128 };

	a.cq = ibv_cq_ex_to_cq(
		mlx5dv_create_cq(rig.context, &(struct ibv_cq_init_attr_ex){ .cqe = 3 }, &wide));
	open_rings();
	assert_true(ra.cq.cqe_size == 128 && ra.cq.cqe_cnt == 4);
	for (int i = 0; i < 10; i++)
		run(simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, 0, 8));
	wide.cqe_size = 32;
	assert_fails(
		mlx5dv_create_cq(rig.context, &(struct ibv_cq_init_attr_ex){ .cqe = 3 }, &wide),
		EINVAL);
}

TEST(a_cq_whose_entries_are_not_consumed_overruns)
{
	a.cq = ibv_create_cq(rig.context, 3, NULL, NULL, 0);
	open_rings();
	for (int i = 0; i < 5; i++) {
		struct draft nop = begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL);

		send_entry(&ra, &nop);
	}
	expect_event(IBV_EVENT_CQ_ERR, a.cq);
	for (uint16_t i = 0; i < 4; i++)
		expect_cqe(&ra, MLX5_CQE_REQ, i);
	assert_null(peek_cqe(&ra));
}

TEST(the_record_arms_a_cq_once)
{
	open_rings();
	arm_cq(&ra, false);
	assert_false(readable(rig.channel->fd, 20));
	run(begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL));
	take_cq_event(&a);
	run(begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL));
	assert_false(readable(rig.channel->fd, 20));
	/* A completion that the request has not counted raises the event at once. */
	ra.consumed--;
	arm_cq(&ra, false);
	take_cq_event(&a);
}

TEST(the_record_can_ask_for_solicited_completions_alone)
{
	open_rings();
	arm_cq(&rb, true);
	for (uint16_t i = 0; i < 2; i++) {
		struct draft draft = simple_entry(&ra, MLX5_OPCODE_SEND, 0, 8);

		assert_false(readable(rig.channel->fd, 20));
		control_of(&draft)->fm_ce_se |= i ? MLX5_WQE_CTRL_SOLICITED : 0;
		put_receive(&rb, span(&b, 0, 8));
		run(draft);
		expect_cqe(&rb, MLX5_CQE_RESP_SEND, i);
	}
	take_cq_event(&b);
}

TEST(failures_have_the_cards_syndromes_and_flush_the_rest)
{
	open_rings();

	struct draft draft = simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, BUFFER_SIZE - 8, 8);

	((struct mlx5_wqe_raddr_seg *)(control_of(&draft) + 1))->rkey ^= htobe32(0x100);
	expect_syndrome(&ra, MLX5_CQE_REQ_ERR, send_entry(&ra, &draft),
			MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR);
	draft = begin_entry(&ra, MLX5_OPCODE_NOP, 0);
	expect_syndrome(&ra, MLX5_CQE_REQ_ERR, send_entry(&ra, &draft),
			MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	put_receive(&ra, span(&a, 0, 8));
	expect_syndrome(&ra, MLX5_CQE_RESP_ERR, 0, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);

	/* RESET clears the records, and the counters begin again. */
	reconnect();
	assert_true(!ra.qp.dbrec[MLX5_SND_DBR] && !ra.qp.dbrec[MLX5_RCV_DBR]);
	ra.sent = 0;
	put_receive(&rb, span(&b, 0, 8));
	draft = simple_entry(&ra, MLX5_OPCODE_SEND, 0, 9);
	expect_syndrome(&ra, MLX5_CQE_REQ_ERR, send_entry(&ra, &draft),
			MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
	expect_syndrome(&rb, MLX5_CQE_RESP_ERR, 0, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}

TEST(raw_entries_and_verbs_take_turns_on_one_qp)
{
	struct ibv_qp_ex *batch = open_extended(IBV_QP_EX_WITH_SEND);
	uint16_t counters[3];

	ra = rings_of(&a);
	rb = rings_of(&b);
	for (size_t i = 0; i < 3UL * DEPTH * 2; i += 3) {
		put_receive(&rb, span(&b, 0, 300));
		assert_ok(post_recv(b.qp, 7, span(&b, 300, 300)));
		rb.received = (uint16_t)be32toh(rb.qp.dbrec[MLX5_RCV_DBR]);
		put_receive(&rb, span(&b, 600, 300));

		struct draft draft = simple_entry(&ra, MLX5_OPCODE_SEND, 0, 300);
		struct ibv_sge sge = span(&a, 300, 200);
		struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

		counters[0] = send_entry(&ra, &draft);
		counters[1] = ra.sent;
		wr.send_flags |= IBV_SEND_INLINE;
		assert_ok(post(a.qp, wr));
		/* A control segment and 204 bytes take four blocks. */
		counters[2] = counters[1] + 4;
		ibv_wr_start(batch);
		ibv_wr_send(batch);
		with_data(batch, 600, 100);
		assert_ok(ibv_wr_complete(batch));
		ra.sent = (uint16_t)be32toh(ra.qp.dbrec[MLX5_SND_DBR]);
		assert_int_equal(ra.sent, counters[2] + 1);
		for (uint16_t k = 0; k < 3; k++) {
			expect_cqe(&ra, MLX5_CQE_REQ, counters[k]);
			assert_int_equal(
				be32toh(expect_cqe(&rb, MLX5_CQE_RESP_SEND, (uint16_t)(i + k))
						.byte_cnt),
				300 - 100 * k);
			assert_memory_equal(b.buffer + 300UL * k, a.buffer + 300UL * k,
					    300 - 100UL * k);
		}
	}
}

TEST(ibv_poll_cq_still_works_on_a_cq_with_a_ring)
{
	a.cq = ibv_create_cq(rig.context, 3, NULL, NULL, 0);
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	ra = rings_of(&a);
	done(a.cq);
	for (int i = 0; i < 10; i++) {
		ra.sent = (uint16_t)be32toh(ra.qp.dbrec[MLX5_SND_DBR]);

		struct draft draft = simple_entry(&ra, MLX5_OPCODE_RDMA_READ, 0, 8);

		assert_int_equal(send_entry(&ra, &draft), 2 * i + 1);
		post_op(IBV_WR_RDMA_WRITE, 8, 8);
		assert_int_equal(done(a.cq).opcode, IBV_WC_RDMA_READ);
		assert_int_equal(done(a.cq).opcode, IBV_WC_RDMA_WRITE);
	}
}

TEST(a_ring_that_comes_late_has_the_completions_that_wait)
{
	struct mlx5dv_qp early;

	a.cq = ibv_create_cq(rig.context, 3, NULL, NULL, 0);
	open_pair();
	for (int i = 0; i < 9; i++) {
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
		done(a.cq);
	}
	assert_ok(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
				IBV_QP_STATE));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_ok(mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { .in = a.qp, .out = &early } },
				  MLX5DV_OBJ_QP));
	ra = rings_of(&a);
	ra.consumed = be32toh(ra.cq.dbrec[0]);
	assert_int_equal(ra.consumed, 9);
	expect_syndrome(&ra, MLX5_CQE_REQ_ERR, 9, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	/* Some programs go by the owner bit alone. */
	assert_true(((struct mlx5_cqe64 *)ra.cq.buf)[10 % 4].op_own & MLX5_CQE_OWNER_MASK);
}

TEST(a_ring_that_comes_late_tells_which_messages_were_solicited)
{
	const uint8_t solicited_bit = 2;

	open_pair();
	for (int i = 0; i < 2; i++) {
		struct ibv_sge sge = span(&a, 0, 8);
		struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

		wr.send_flags |= i ? IBV_SEND_SOLICITED : 0;
		assert_ok(post_recv(b.qp, i, span(&b, 0, 8)));
		assert_ok(post(a.qp, wr));
		done(a.cq);
	}
	rb = rings_of(&b);
	assert_false(expect_cqe(&rb, MLX5_CQE_RESP_SEND, 0).op_own & solicited_bit);
	assert_true(expect_cqe(&rb, MLX5_CQE_RESP_SEND, 1).op_own & solicited_bit);
}

TEST(a_cq_that_allows_compression_gets_whole_entries)
{
	a.cq = ibv_cq_ex_to_cq(
		mlx5dv_create_cq(rig.context, &(struct ibv_cq_init_attr_ex){ .cqe = 63 },
				 &(struct mlx5dv_cq_init_attr){
					 .comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE,
					 .cqe_comp_res_format = MLX5DV_CQE_RES_FORMAT_HASH }));
	open_rings();
	for (int i = 0; i < 8; i++) {
		struct draft nop = begin_entry(&ra, MLX5_OPCODE_NOP, SIGNAL);

		put_entry(&ra, &nop);
	}
	ring_doorbell(&ra);
	for (uint16_t i = 0; i < 8; i++) {
		struct mlx5_cqe64 entry = expect_cqe(&ra, MLX5_CQE_REQ, i);

		assert_int_equal(mlx5dv_get_cqe_format(&entry), 0);
	}
}

TEST(what_was_rung_leaves_before_the_qp_is_destroyed)
{
	rig.init.qp_type = IBV_QPT_UC;
	open_rings();
	put_receive(&rb, span(&b, 0, 8));

	struct draft draft = begin_entry(&ra, MLX5_OPCODE_SEND, 0);

	add_inline(&draft, a.buffer, 8);
	send_entry(&ra, &draft);
	/* A hostile card may still be about to start it. */
	if (!getenv("URNIC_HOSTILE"))
		assert_ok(ibv_destroy_qp(a.qp));
	expect_cqe(&rb, MLX5_CQE_RESP_SEND, 0);
}

TEST(a_forked_child_leaves_the_rings_to_its_parent)
{
	int status;

	open_rings();

	pid_t child = fork();

	if (!child)
		_exit(ibv_destroy_qp(a.qp));
	assert_true(waitpid(child, &status, 0) == child && !status);
	run(simple_entry(&ra, MLX5_OPCODE_RDMA_WRITE, 0, 8));
}
