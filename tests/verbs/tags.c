/* Tag matching. `a` sends, and `b` has the SRQ. */
#include <endian.h>
#include <infiniband/tm_types.h>

#include "rerun.h"

#define TAGS 40
#define CONTEXT 0xc0ffee
#define HEADER sizeof(struct ibv_tmh)
#define BOTH (IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID)
/* Where things lie in the buffers. */
#define ORDINARY 900000
#define DATA 4096

static struct ibv_cq_ex *cq;
static struct ibv_srq *srq;

struct completion {
	uint64_t wr_id, tag;
	uint32_t status, opcode, flags, length, context;
};

static struct completion next(void)
{
	struct ibv_wc_tm_info info;

	for (double began = seconds(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
		assert_true(seconds() - began < 60);
	ibv_wc_read_tm_info(cq, &info);

	struct completion got = { cq->wr_id, info.tag, cq->status };

	if (!cq->status)
		got = (struct completion){ cq->wr_id,
					   info.tag,
					   0,
					   ibv_wc_read_opcode(cq),
					   ibv_wc_read_wc_flags(cq),
					   ibv_wc_read_byte_len(cq),
					   info.priv };
	ibv_end_poll(cq);
	return got;
}

static struct completion expect_next(uint64_t wr_id, uint32_t opcode, uint32_t flags)
{
	struct completion got = next();

	assert_int_equal(got.status, IBV_WC_SUCCESS);
	assert_int_equal(got.wr_id, wr_id);
	assert_int_equal(got.opcode, opcode);
	assert_int_equal(got.flags, flags);
	return got;
}

static void open_matching(void)
{
	cq = ibv_create_cq_ex(rig.context, &(struct ibv_cq_init_attr_ex){
						   200, .wc_flags = IBV_WC_STANDARD_FLAGS |
								    IBV_WC_EX_WITH_TM_INFO });
	srq = ibv_create_srq_ex(rig.context,
				&(struct ibv_srq_init_attr_ex){
					.attr = { 8, 1 },
					.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						     IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
					.srq_type = IBV_SRQT_TM,
					.pd = rig.pd,
					.cq = ibv_cq_ex_to_cq(cq),
					.tm_cap = { TAGS, 2 } });
	assert_non_null(srq);
	create_qp(&a);
	rig.init.srq = srq;
	create_qp(&b);
	reconnect();
}

static int operate(struct ibv_ops_wr *wr)
{
	struct ibv_ops_wr *bad;

	return ibv_post_srq_ops(srq, wr, &bad);
}

/* The receive's wr_id is its offset. Returns the tag's handle. */
static uint32_t add(uint64_t tag, uint64_t mask, size_t offset, uint32_t length, int flags)
{
	struct ibv_sge sge = span(&b, offset, length);
	struct ibv_ops_wr wr = {
		1, NULL, IBV_WR_TAG_ADD, flags, { .add = { offset, &sge, 1, tag, mask } }
	};

	assert_ok(operate(&wr));
	return wr.tm.handle;
}

static void send_tagged(uint8_t opcode, uint64_t tag, uint32_t length)
{
	*(struct ibv_tmh *)a.buffer =
		(struct ibv_tmh){ opcode, .app_ctx = htobe32(CONTEXT), htobe64(tag) };
	post_op(IBV_WR_SEND, 0, (uint32_t)HEADER + length);
	done(a.cq);
}

static void ask_for_rendezvous(uint64_t tag, uint32_t length, uint32_t rkey)
{
	*(struct ibv_rvh *)(a.buffer + HEADER) =
		(struct ibv_rvh){ htobe64((uintptr_t)a.buffer + DATA), htobe32(rkey),
				  htobe32(length) };
	send_tagged(IBV_TMH_RNDV, tag, sizeof(struct ibv_rvh));
}

TEST(an_eager_message_takes_the_oldest_tag_that_matches_and_loses_its_header)
{
	open_matching();
	add(0x20, 0xf0, 0, 100, 0);
	add(0x10, 0xf0, 1000, 100, 0);
	add(0x11, 0xff, 2000, 100, 0);
	for (uint64_t offset = 1000; offset <= 2000; offset += 1000) {
		send_tagged(IBV_TMH_EAGER, 0xab11, 100);

		struct completion got = expect_next(offset, IBV_WC_TM_RECV, BOTH);

		assert_true(got.tag == 0xab11 && got.context == CONTEXT && got.length == 100);
		assert_memory_equal(b.buffer + offset, a.buffer + HEADER, 100);
	}
	assert_true(all_zero(b.buffer, 1000));
	assert_int_equal(post(b.qp, request(IBV_WR_SEND, NULL, 0)), EINVAL);
}

TEST(a_long_eager_message_reports_its_match_before_its_data)
{
	open_matching();
	for (uint32_t length = 100000; length < ORDINARY; length += 700000) {
		add(5, UINT64_MAX, 8, length, 0);
		send_tagged(IBV_TMH_EAGER, 5, length);
		expect_next(8, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);
		assert_int_equal(expect_next(8, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID).length,
				 length);
		assert_memory_equal(b.buffer + 8, a.buffer + HEADER, length);
	}
}

TEST(a_tag_waits_until_the_program_has_seen_every_unexpected_message)
{
	struct ibv_ops_wr sync = {
		2, NULL, IBV_WR_TAG_SYNC, IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC, { 2 }
	};

	open_matching();
	for (uint64_t i = 0; i < 3; i++)
		assert_ok(post_recv(b.qp, 70 + i, span(&b, ORDINARY + 1000 * i, 1000)));
	send_tagged(IBV_TMH_NO_TAG, 7, 50);
	expect_next(70, IBV_WC_TM_NO_TAG, 0);
	send_tagged(IBV_TMH_EAGER, 7, 50);
	assert_int_equal(expect_next(71, IBV_WC_TM_RECV, 0).length, HEADER + 50);
	assert_memory_equal(b.buffer + ORDINARY + 1000, a.buffer, HEADER + 50);

	add(7, UINT64_MAX, 0, 100, IBV_OPS_SIGNALED);
	expect_next(1, IBV_WC_TM_ADD, IBV_WC_TM_SYNC_REQ);
	send_tagged(IBV_TMH_EAGER, 7, 50);
	expect_next(72, IBV_WC_TM_RECV, IBV_WC_TM_SYNC_REQ);
	assert_ok(operate(&sync));
	expect_next(2, IBV_WC_TM_SYNC, 0);
	send_tagged(IBV_TMH_EAGER, 7, 50);
	expect_next(0, IBV_WC_TM_RECV, BOTH);
}

TEST(a_rendezvous_reads_the_data_and_sends_a_fin)
{
	open_matching();
	for (uint32_t round = 0; round < 2 * DEPTH; round++) {
		uint32_t length = round == 1 ? 700000 : round * 100;

		fill(a.buffer + DATA, length, round);
		add(round, UINT64_MAX, 0, ORDINARY, 0);
		assert_ok(post_recv(a.qp, 9, span(&a, ORDINARY, 64)));
		ask_for_rendezvous(round, length, a.mr->rkey);

		struct completion got = expect_next(0, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);

		assert_true(got.tag == round && got.context == CONTEXT);
		assert_int_equal(expect_next(0, IBV_WC_TM_RECV, IBV_WC_TM_DATA_VALID).length,
				 length);
		assert_memory_equal(b.buffer, a.buffer + DATA, length);
		assert_int_equal(done(a.cq).byte_len, 32);
		assert_int_equal(a.buffer[ORDINARY], IBV_TMH_FIN);
		assert_memory_equal(a.buffer + ORDINARY + 1, a.buffer + 1, 31);
	}
}

TEST(a_rendezvous_that_does_not_fit_leaves_its_headers_and_one_with_a_bad_key_fails)
{
	open_matching();
	add(1, UINT64_MAX, 0, 100, 0);
	ask_for_rendezvous(1, 101, a.mr->rkey);
	assert_int_equal(next().status, IBV_WC_TM_RNDV_INCOMPLETE);
	assert_memory_equal(b.buffer, a.buffer, 32);

	add(2, UINT64_MAX, 200, 100, 0);
	*(struct ibv_tmh *)a.buffer = (struct ibv_tmh){ IBV_TMH_RNDV, .tag = htobe64(2) };
	*(struct ibv_rvh *)(a.buffer + HEADER) =
		(struct ibv_rvh){ 0, htobe32(a.mr->rkey), htobe32(100) };
	post_op(IBV_WR_SEND, 0, 32);
	expect_next(200, IBV_WC_TM_RECV, IBV_WC_TM_MATCH);
	assert_int_equal(next().status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(state_of(b.qp), IBV_QPS_ERR);
}

TEST(a_tag_can_be_removed_only_until_a_message_takes_it)
{
	open_matching();

	struct ibv_ops_wr taken = {
		3, NULL, IBV_WR_TAG_DEL, IBV_OPS_SIGNALED, { .handle = add(1, 1, 0, 100, 0) }
	};
	struct ibv_ops_wr left = {
		4, NULL, IBV_WR_TAG_DEL, IBV_OPS_SIGNALED, { .handle = add(1, 1, 200, 100, 0) }
	};

	/* No poll, so that the match's completion may still be on its way. */
	*(struct ibv_tmh *)a.buffer = (struct ibv_tmh){ IBV_TMH_EAGER, .tag = htobe64(1) };
	a.buffer[HEADER] = 1;
	post_op(IBV_WR_SEND, 0, HEADER + 100);
	for (double began = seconds(); !*(volatile uint8_t *)b.buffer;)
		assert_true(seconds() - began < 20);
	assert_true(!operate(&taken) && !operate(&left));
	assert_int_equal(operate(&left), ENOMEM);
	expect_next(0, IBV_WC_TM_RECV, BOTH);
	assert_int_equal(next().status, IBV_WC_TM_ERR);
	expect_next(4, IBV_WC_TM_DEL, 0);
	for (size_t i = 0; i < TAGS; i++)
		add(0, 1, 1000 + 8 * i, 8, 0);
	assert_int_equal(operate(&(struct ibv_ops_wr){ .opcode = IBV_WR_TAG_ADD }), ENOMEM);
	assert_int_equal(ibv_destroy_srq(srq), EBUSY);
	assert_true(!ibv_destroy_qp(b.qp) && !ibv_destroy_srq(srq) &&
		    !ibv_destroy_cq(ibv_cq_ex_to_cq(cq)));
}

/* The program has seen no unexpected message, and says so. */
static void expect_matching_to_go_on(void)
{
	reconnect();
	add(9, UINT64_MAX, 0, 100, IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC);
	expect_next(1, IBV_WC_TM_ADD, 0);
	send_tagged(IBV_TMH_EAGER, 9, 50);
	expect_next(0, IBV_WC_TM_RECV, BOTH);
}

TEST(an_unexpected_message_that_fails_is_not_counted)
{
	open_matching();
	assert_ok(post_recv(b.qp, 70, span(&b, ORDINARY, 10000)));
	*(struct ibv_tmh *)a.buffer = (struct ibv_tmh){ .opcode = IBV_TMH_EAGER };
	post_op(IBV_WR_SEND, 0, 100000);
	assert_int_equal(next().status, IBV_WC_LOC_LEN_ERR);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
	expect_matching_to_go_on();
}

TEST(nor_is_one_whose_completion_goes_with_its_qp)
{
	open_matching();
	assert_ok(post_recv(b.qp, 70, span(&b, ORDINARY, 1000)));
	send_tagged(IBV_TMH_EAGER, 7, 50);
	add(8, UINT64_MAX, 200, 100, 0);
	assert_ok(ibv_destroy_qp(b.qp));
	create_qp(&b);
	reconnect();
	send_tagged(IBV_TMH_EAGER, 8, 50);
	expect_next(200, IBV_WC_TM_RECV, BOTH);
	expect_matching_to_go_on();
}

/* Of a message of two packets, only the first arrives. Nothing sends the second again. */
static void send_half_a_message(uint64_t tag)
{
	rig.attr.timeout = 0;
	open_matching();
	assert_ok(post_recv(b.qp, 70, span(&b, ORDINARY, 10000)));
	*(struct ibv_tmh *)a.buffer =
		(struct ibv_tmh){ .opcode = IBV_TMH_EAGER, .tag = htobe64(tag) };
	post_op(IBV_WR_SEND, 0, 256U << rig.attr.path_mtu);
	for (double began = seconds(); ((volatile uint8_t *)b.buffer)[ORDINARY] != IBV_TMH_EAGER;)
		assert_true(seconds() - began < 20);
}

TEST(nor_is_one_whose_sender_falls_silent)
{
	if (!rerun_with("URNIC_FAULT=loss=2nd@send"))
		return;
	send_half_a_message(7);
	create_qp(&b);
	expect_matching_to_go_on();
}

TEST(a_tag_that_is_posted_during_an_unexpected_message_is_kept_for_it)
{
	if (!rerun_with("URNIC_FAULT=loss=2nd@send"))
		return;
	send_half_a_message(7);
	assert_ok(post_recv(b.qp, 71, span(&b, ORDINARY + 10000, 1000)));
	add(7, UINT64_MAX, 0, 10000, 0);
	/* The gap before this one makes the sender go back. */
	post_op(IBV_WR_SEND, 0, 100);
	expect_next(70, IBV_WC_TM_RECV, IBV_WC_TM_SYNC_REQ);
	expect_next(71, IBV_WC_TM_RECV, IBV_WC_TM_SYNC_REQ);
}
