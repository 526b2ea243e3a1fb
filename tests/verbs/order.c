/* A send completes before the answer to it arrives. tgt's iSER target relies on that. */
#include <pthread.h>

#include "rerun.h"

#define ROUNDS 300
#define ANSWER 2

/* b answers each message, as fast as it can. */
static void *answer(void *unused)
{
	struct ibv_sge sge = span(&b, 0, 8);
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED };

	for (int round = 0; round < ROUNDS; round++) {
		while (done(b.cq).opcode == IBV_WC_SEND)
			;
		assert_ok(post_recv(b.qp, 0, span(&b, 0, 65536)));
		assert_ok(post(b.qp, wr));
	}
	return unused;
}

/* Each message goes behind a READ of `read_length` bytes, if that is not 0. */
static void answers_come_last(enum ibv_wr_opcode opcode, uint32_t length, uint32_t read_length)
{
	pthread_t thread;

	open_pair();
	assert_ok(post_recv(b.qp, 0, span(&b, 0, 65536)));
	assert_ok(pthread_create(&thread, NULL, answer, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		assert_ok(post_recv(a.qp, ANSWER, span(&a, 65536, 8)));
		if (read_length)
			post_op(IBV_WR_RDMA_READ, 131072, read_length);
		post_op(opcode, 0, length);
		/* Sometimes both are there by the time that we look. */
		if (round % 4 == 0)
			usleep(200);
		for (int sends = read_length ? 2 : 1; sends; sends--)
			assert_int_not_equal(done(a.cq).wr_id, ANSWER);
		assert_int_equal(done(a.cq).wr_id, ANSWER);
	}
	assert_ok(pthread_join(thread, NULL));
}

TEST(a_small_send_completes_before_its_answer)
{
	answers_come_last(IBV_WR_SEND, 8, 0);
}

TEST(a_long_write_with_immediate_completes_before_its_answer)
{
	answers_come_last(IBV_WR_RDMA_WRITE_WITH_IMM, 50000, 0);
}

TEST(a_send_behind_a_long_read_completes_before_its_answer)
{
	answers_come_last(IBV_WR_SEND, 8, 800000);
}

TEST(that_holds_where_shared_memory_carries_acks_too)
{
	if (rerun_with("URNIC_FAULT=delay=20us,seed=1"))
		answers_come_last(IBV_WR_SEND, 8, 0);
}
