/* What --check says of the buffers that the card owns, and what it lets pass. */
#include "verbs/rerun.h"
#include "verbs/xrc_rig.h"

#define POSTED "; it was posted at [^ ]+\\+0x[0-9a-f]+"
#define BUG(name, pattern) TEST_PRINTS(name, "URNIC_CHECK=1", "^urnic: check: " pattern)
#define CHANGED \
	"QP 0x.*: the buffer of request 0x1, 100 bytes .* was changed before its completion" POSTED

#define FINE(name)                                     \
	static void make_##name(void);                 \
	TEST(name)                                     \
	{                                              \
		if (rerun_with("URNIC_CHECK=1"))       \
			make_##name();                 \
		else if (strstr(printed, "posted at")) \
			fail_msg("%s", printed);       \
	}                                              \
	static void make_##name(void)

static void from_b(enum ibv_wr_opcode opcode)
{
	struct ibv_sge sge = span(&b, 0, 8);
	struct ibv_send_wr wr = request(opcode, &sge, 0);

	wr.wr.rdma.remote_addr = (uintptr_t)a.buffer + 1000;
	wr.wr.rdma.rkey = a.mr->rkey;
	assert_ok(post(b.qp, wr));
	done(b.cq);
}

static void send_unsignalled(void)
{
	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.send_flags = 0;
	assert_ok(post(a.qp, wr));
}

/* a's SEND waits for a receive, so nothing that b says can be an answer to it. */
static void change_after(enum ibv_wr_opcode opcode)
{
	open_pair();
	assert_ok(post_recv(a.qp, 2, span(&a, 1000, 8)));
	post_op(IBV_WR_SEND, 0, 100);
	from_b(opcode);
	if (opcode == IBV_WR_SEND)
		assert_int_equal(done(a.cq).opcode, IBV_WC_RECV);
	a.buffer[0]++;
	assert_ok(post_recv(b.qp, 3, span(&b, 1000, 100)));
	done(a.cq);
}

BUG(a_message_from_the_peer_that_is_no_answer_frees_no_buffer, CHANGED)
{
	change_after(IBV_WR_SEND);
}

BUG(nor_does_a_write, CHANGED)
{
	change_after(IBV_WR_RDMA_WRITE);
}

BUG(nor_does_an_answer_that_comes_after_the_change, CHANGED)
{
	open_pair();
	assert_ok(post_recv(b.qp, 3, span(&b, 1000, 100)));
	send_unsignalled();
	done(b.cq);
	a.buffer[0]++;
	from_b(IBV_WR_RDMA_WRITE);
}

BUG(nor_does_a_uc_message_that_came_before_the_post, CHANGED)
{
	rig.init.qp_type = IBV_QPT_UC;
	open_pair();
	assert_ok(post_recv(a.qp, 2, span(&a, 1000, 8)) | post_recv(b.qp, 3, span(&b, 1000, 100)));
	b.buffer[7] = ~a.buffer[1007];
	from_b(IBV_WR_SEND);
	while (__atomic_load_n(&a.buffer[1007], __ATOMIC_ACQUIRE) != b.buffer[7])
		state_of(a.qp);
	post_op(IBV_WR_SEND, 0, 100);
	assert_int_equal(done(a.cq).opcode, IBV_WC_RECV);
	a.buffer[0]++;
	done(a.cq);
}

static void change_after_answer(enum ibv_wr_opcode opcode)
{
	open_pair();
	assert_ok(post_recv(a.qp, 2, span(&a, 2000, 8)) | post_recv(b.qp, 3, span(&b, 1000, 100)));
	send_unsignalled();
	done(b.cq);
	from_b(opcode);
	if (opcode == IBV_WR_SEND)
		done(a.cq);
	a.buffer[0]++;
	post_op(IBV_WR_RDMA_WRITE, 500, 8);
	done(a.cq);
}

FINE(an_answer_frees_the_buffer)
{
	change_after_answer(IBV_WR_SEND);
}

FINE(so_does_an_answer_by_write)
{
	change_after_answer(IBV_WR_RDMA_WRITE);
}

BUG(a_read_buffer_written_before_its_completion,
    "QP .*: the buffer of request 0x1, 100 bytes .* was written before its completion" POSTED)
{
	open_pair();
	post_op(IBV_WR_RDMA_READ, 0, 100);
	while (!all_zero(a.buffer, 100))
		state_of(a.qp);
	a.buffer[50] = 1;
	done(a.cq);
}

static void write_into_receive(size_t at, uint32_t message_length)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 4096)));
	b.buffer[at] = 1;
	post_op(IBV_WR_SEND, 0, message_length);
	done(b.cq);
}

BUG(a_receive_written_past_its_message, "QP .*: the buffer of receive 0x7, .* was written")
{
	write_into_receive(3000, 8);
}

BUG(a_receive_whose_last_byte_is_written_and_overwritten, "QP .* receive 0x7, .* was written")
{
	write_into_receive(4095, 4096);
}

FINE(a_receive_may_reach_a_little_too_far_while_no_message_does)
{
	write_into_receive(4095, 3000);
}

BUG(a_receive_of_an_srq_written_before_its_completion,
    "SRQ, .* receive 0x8, .* was written.*" POSTED)
{
	struct ibv_sge sge[] = { span(&b, 0, 100), span(&b, 100, 100) };
	struct ibv_recv_wr *bad, second = { 8, NULL, &sge[1], 1 }, first = { 7, &second, sge, 1 };

	rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1, 0 } });
	open_pair();
	assert_ok(ibv_post_srq_recv(rig.init.srq, &first, &bad));
	for (int i = 0; i < 2; i++) {
		post_op(IBV_WR_SEND, 0, 8);
		done(b.cq);
		b.buffer[50 + 100 * !i] = 1;
	}
}

static void receive_twice(uint64_t second_id, enum ibv_wr_opcode opcode)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 100)) |
		  post_recv(b.qp, second_id, span(&b, 0, 100)));
	for (int i = 0; i < 2; i++) {
		post_op(opcode, 0, 100);
		done(b.cq);
	}
}

BUG(one_buffer_for_two_receives,
    "QP .*: receive 0x7, 100 bytes at .* overlaps receive 0x8, .* posted at [^ ]+ and at [^ ]+$")
{
	receive_twice(8, IBV_WR_SEND);
}

FINE(one_buffer_may_be_posted_again_under_the_same_name)
{
	receive_twice(7, IBV_WR_SEND);
}

FINE(receives_for_immediates_may_share_a_buffer)
{
	receive_twice(8, IBV_WR_RDMA_WRITE_WITH_IMM);
}

FINE(receives_may_share_an_entry_that_no_message_reaches)
{
	struct ibv_sge one[] = { span(&b, 0, 100), span(&b, 1000, 100) };
	struct ibv_sge two[] = { span(&b, 100, 100), span(&b, 1000, 100) };
	struct ibv_recv_wr *bad, second = { 8, NULL, two, 2 }, first = { 7, &second, one, 2 };

	open_pair();
	assert_ok(ibv_post_recv(b.qp, &first, &bad));
	post_op(IBV_WR_SEND, 0, 100);
	done(b.cq);
}

BUG(an_srq_that_has_grown_is_watched_whole, "SRQ, .* receive 0x7, .* was written")
{
	struct ibv_recv_wr *bad;

	rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 2, 1, 0 } });
	open_pair();
	assert_ok(ibv_modify_srq(rig.init.srq, &(struct ibv_srq_attr){ 32 }, IBV_SRQ_MAX_WR));
	for (unsigned int i = 0; i < 32; i++) {
		struct ibv_sge sge = span(&b, 100UL * i, 100);

		assert_ok(ibv_post_srq_recv(rig.init.srq,
					    &(struct ibv_recv_wr){ 7 + i, NULL, &sge, 1 }, &bad));
	}
	b.buffer[50] = 1;
	post_op(IBV_WR_SEND, 0, 8);
	done(b.cq);
}

FINE(a_read_that_is_not_polled_hides_no_answer_from_a_third_party)
{
	open_pair();

	struct end first = a, second = b;

	post_op(IBV_WR_RDMA_READ, 5000, 8);
	assert_ok(post_recv(b.qp, 3, span(&b, 1000, 100)));
	send_unsignalled();
	done(b.cq);
	create_qp(&a);
	create_qp(&b);
	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTS);
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
	from_b(IBV_WR_RDMA_WRITE);
	first.buffer[0]++;
	a = first;
	b = second;
	post_op(IBV_WR_RDMA_WRITE, 500, 8);
	done(a.cq);
	done(a.cq);
}

FINE(a_receive_of_an_xrc_srq_ends_with_its_completion)
{
	struct ibv_xrcd *xrcd = open_domain(-1, O_CREAT);
	struct ibv_srq *srq = create_srq(xrcd, rig.pd, b.cq);

	connect_sender(create_target(xrcd));
	for (int i = 0; i < 3; i++) {
		give_receive(srq, 7 + i, span(&b, 0, 100));
		send_to(number_of(srq), 0, 8);
		done(b.cq);
		done(a.cq);
		b.buffer[0]++;
	}
}

FINE(the_card_itself_may_write_into_a_posted_receive)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 4096)));
	post_op(IBV_WR_RDMA_WRITE, 0, 3000);
	post_op(IBV_WR_RDMA_WRITE_WITH_IMM, 3000, 1096);
	done(b.cq);
	/* Its last packet is short, on any link. */
	assert_ok(post_recv(b.qp, 8, span(&b, 65536, 32768 + 8)));
	post_op(IBV_WR_SEND, 0, 32768 + 8);
	done(b.cq);
}

FINE(a_flushed_receive_is_the_programs_again)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 100)) | move_to(b.qp, IBV_QPS_ERR));
	b.buffer[0] = 1;
	assert_ok(
		post_recv(a.qp, 8, (struct ibv_sge){ (uintptr_t)b.buffer + 50, 100, b.mr->lkey }));
	expect(b.cq, IBV_WC_WR_FLUSH_ERR);
}

BUG(a_deregistration_names_the_post, "memory region .* while receive 0x7 of QP .* uses it" POSTED)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 8)) | ibv_dereg_mr(b.mr));
}
