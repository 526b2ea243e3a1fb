/* subject CASE: one use of memory, right or wrong, for tools.sh to run under a tool. */
#include <stdio.h>
#include <stdlib.h>

#include "verbs/rig.h"

#define SIZE 64

static struct ibv_sge sge;
static uint8_t *volatile heap;

static __attribute__((noinline)) void allocate_the_buffer(size_t size)
{
	heap = malloc(size);

	struct ibv_mr *mr = ibv_reg_mr(rig.pd, heap, size, ALL_RIGHTS);

	assert_non_null(mr);
	sge = (struct ibv_sge){ (uintptr_t)heap, (uint32_t)size, mr->lkey };
}

static void write_to_heap(uint32_t length)
{
	struct ibv_sge from = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &from, 0);

	wr.wr.rdma.remote_addr = sge.addr;
	wr.wr.rdma.rkey = sge.lkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
}

TEST(send_from_freed)
{
	open_pair();
	allocate_the_buffer(SIZE);
	free(heap);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	done(a.cq);
}

TEST(receive_into_freed)
{
	open_pair();
	allocate_the_buffer(SIZE);
	assert_ok(post_recv(b.qp, 7, sge));
	free(heap);
	post_op(IBV_WR_SEND, 0, 8);
	done(b.cq);
}

TEST(write_into_freed)
{
	open_pair();
	allocate_the_buffer(SIZE);
	free(heap);
	write_to_heap(8);
}

/* Each branch is on a byte that the card has written, from memory that nobody had. */
TEST(correct_use_of_new_memory)
{
	open_pair();
	allocate_the_buffer(BUFFER_SIZE);
	assert_ok(post(a.qp, request(IBV_WR_RDMA_WRITE, &sge, 0)));
	done(a.cq);
	all_zero(b.buffer, BUFFER_SIZE);
	write_to_heap(BUFFER_SIZE);
	assert_memory_equal(heap, a.buffer, BUFFER_SIZE);
}

TEST(use_past_the_message)
{
	open_pair();
	allocate_the_buffer(SIZE);
	assert_ok(post_recv(b.qp, 7, sge));
	post_op(IBV_WR_SEND, 0, 8);
	done(b.cq);
	if (heap[8]) // NOLINT: this is the mistake
		puts("it is not 0");
}

TEST(change_of_a_send_buffer)
{
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, SIZE);
	a.buffer[SIZE - 1] = 0;
	done(a.cq);
}

TEST(look_at_a_receive_buffer)
{
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, SIZE)));
	post_op(IBV_WR_SEND, 0, SIZE);
	done(a.cq);
	printf("%d\n", b.buffer[0]);
	done(b.cq);
}

TEST(look_at_the_second_read_after_the_first)
{
	open_pair();
	post_op(IBV_WR_RDMA_READ, 0, SIZE);
	post_op(IBV_WR_RDMA_READ, SIZE, SIZE);
	done(a.cq);
	printf("%d\n", a.buffer[SIZE]);
	done(a.cq);
}

TEST(correct_use_after_completions_and_answers)
{
	struct ibv_sge from = span(&a, 0, SIZE), back = span(&b, 0, SIZE);
	struct ibv_send_wr question = request(IBV_WR_SEND, &from, 0);

	open_pair();
	question.send_flags = 0;
	for (int round = 0; round < 20; round++) {
		a.buffer[0]++;
		assert_ok(post_recv(a.qp, 1, span(&a, SIZE, SIZE)) | post_recv(b.qp, 2, back));
		assert_ok(post(a.qp, question));
		done(b.cq);
		b.buffer[0]++;
		assert_ok(post(b.qp, request(IBV_WR_SEND, &back, 0)));
		done(a.cq);
		assert_int_equal(a.buffer[SIZE], (uint8_t)(a.buffer[0] + 1));
		done(b.cq);
	}
	assert_ok(post_recv(b.qp, 2, back) | move_to(b.qp, IBV_QPS_ERR));
	b.buffer[0]++;
}
