/* PSNs, retries and limits of the reliable transport. */
#include <sys/mman.h>

#include "rig.h"

TEST(psns_wrap_within_each_kind_of_message)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_SEND };

	open_pair();
	rig.attr.sq_psn = rig.attr.rq_psn = 0xfffffd;
	for (size_t i = 0; i < COUNT(opcodes); i++) {
		reconnect();
		assert_ok(post_recv(b.qp, 1, span(&b, 0, 100000)) |
			  post_recv(b.qp, 1, span(&b, 0, 100000)));
		fill(opcodes[i] == IBV_WR_RDMA_READ ? b.buffer : a.buffer, 100000,
		     (unsigned int)i + 5);
		post_op(opcodes[i], 0, 100000);
		post_op(opcodes[i], 0, 100);
		done(a.cq);
		done(a.cq);
		assert_memory_equal(a.buffer, b.buffer, 100000);
	}
}

TEST(rnr_retries_for_ever_at_7_and_keeps_the_order)
{
	open_pair();
	post_op(IBV_WR_SEND, 0, 70000);
	post_op(IBV_WR_RDMA_WRITE_WITH_IMM, 100000, 70000);
	assert_true(stays_empty(a.cq) && all_zero(b.buffer, 200000));
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 70000)));
	assert_int_equal(done(a.cq).opcode, IBV_WC_SEND);
	assert_true(stays_empty(a.cq));
	assert_ok(post_recv(b.qp, 2, span(&b, 0, 0)));
	assert_int_equal(done(a.cq).opcode, IBV_WC_RDMA_WRITE);
	assert_memory_equal(a.buffer + 100000, b.buffer + 100000, 70000);
}

TEST(rnr_retries_run_out_after_the_peers_timer)
{
	rig.attr.rnr_retry = 3;
	rig.attr.min_rnr_timer = 20; /* 10.24 ms */
	open_pair();

	double began = seconds();
	post_op(IBV_WR_SEND, 0, 8);
	expect(a.cq, IBV_WC_RNR_RETRY_EXC_ERR);
	assert_true(seconds() - began >= 3 * 0.01024);
	assert_int_equal(state_of(b.qp), IBV_QPS_RTS);
}

TEST(a_silent_peer_uses_up_the_retries)
{
	rig.attr.timeout = 13; /* 33.5 ms */
	rig.attr.retry_cnt = 2;
	open_pair();
	assert_ok(ibv_destroy_qp(b.qp));

	double began = seconds();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	post_op(IBV_WR_RDMA_READ, 0, 8);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_true(seconds() - began >= 3 * 0.0335);
	expect(a.cq, IBV_WC_WR_FLUSH_ERR);
}

TEST(another_qps_traffic_does_not_put_off_a_timeout)
{
	struct ibv_wc wc = { 0 };

	rig.attr.timeout = 10;
	open_pair();
	struct ibv_qp *lonely = a.qp;
	assert_ok(ibv_destroy_qp(b.qp));
	rig.attr.timeout = 18;
	open_pair();
	assert_ok(post(lonely, request(IBV_WR_SEND, NULL, 0)));
	post_op(IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE);
	for (double began = seconds(); wc.qp_num != lonely->qp_num; wc = next_wc(a.cq)) {
		assert_true(seconds() - began < 20);
		post_op(IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE);
	}
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_request_is_retried_until_the_peer_is_ready)
{
	open_pair();
	bring_up(b.qp, 0, IBV_QPS_INIT);
	post_op(IBV_WR_RDMA_WRITE, 0, 5000);
	assert_true(stays_empty(a.cq));
	rig.attr.dest_qp_num = a.qp->qp_num;
	assert_ok(move_to(b.qp, IBV_QPS_RTR));
	done(a.cq);
	assert_memory_equal(a.buffer, b.buffer, 5000);
}

TEST(a_wrong_psn_never_completes_well)
{
	rig.attr.timeout = 10;
	rig.attr.retry_cnt = 1;
	open_pair();
	for (rig.attr.sq_psn = 7; rig.attr.sq_psn < 200; rig.attr.sq_psn += 140) {
		reconnect();
		post_op(IBV_WR_RDMA_WRITE, 0, 8);
		expect(a.cq, IBV_WC_RETRY_EXC_ERR);
		assert_true(all_zero(b.buffer, 8));
	}
}

TEST(unequal_mtus_fail_once_a_message_shows_it)
{
	open_pair();
	rig.attr.path_mtu = IBV_MTU_512;
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
	post_op(IBV_WR_RDMA_WRITE, 0, 512);
	done(a.cq);
	post_op(IBV_WR_RDMA_WRITE, 0, 3000);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
}

TEST(reads_and_atomics_wait_for_their_depth)
{
	struct ibv_sge sge;
	struct ibv_send_wr add = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	rig.attr.max_rd_atomic = rig.attr.max_dest_rd_atomic = 2;
	open_pair();
	add.wr.atomic.compare_add = 1;
	for (size_t i = 0; i < DEPTH / 2; i++) {
		sge = span(&a, 8 * i, 8);
		assert_ok(post(a.qp, add));
		post_op(IBV_WR_RDMA_READ, 4096 + 30000 * i, 30000);
	}
	for (size_t i = 0; i < DEPTH; i++)
		assert_int_equal(done(a.cq).opcode, i % 2 ? IBV_WC_RDMA_READ : IBV_WC_FETCH_ADD);
	for (size_t i = 0; i < DEPTH / 2; i++)
		assert_int_equal(((uint64_t *)a.buffer)[i], i);
	assert_true(all_zero(a.buffer + 4096, 30000 * DEPTH / 2));
}

TEST(the_deepest_responder_takes_that_many_at_once)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr chain[255] = { 0 };
	int depth = rig.device.max_qp_rd_atom;

	rig.init.cap.max_send_wr = COUNT(chain);
	rig.attr.max_rd_atomic = rig.attr.max_dest_rd_atomic = (uint8_t)depth;
	open_pair();
	for (int i = 0; i < depth; i++) {
		chain[i] = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);
		chain[i].wr.atomic.compare_add = 1;
		chain[i].next = i + 1 < depth ? &chain[i + 1] : NULL;
	}
	assert_ok(post(a.qp, chain[0]));
	for (int i = 0; i < depth; i++)
		done(a.cq);
	assert_true(*(uint64_t *)a.buffer == (uint64_t)depth - 1 &&
		    *(uint64_t *)b.buffer == (uint64_t)depth);
}

TEST(a_responder_without_resources_refuses_reads)
{
	rig.attr.max_dest_rd_atomic = 0;
	open_pair();
	post_op(IBV_WR_RDMA_READ, 0, 8);
	expect(a.cq, IBV_WC_REM_INV_REQ_ERR);
}

TEST(both_ends_can_read_much_at_once)
{
	struct ibv_sge sge = span(&b, 0, BUFFER_SIZE / 2);
	struct ibv_send_wr back = request(IBV_WR_RDMA_READ, &sge, 0);

	open_pair();
	back.wr.rdma.remote_addr = (uintptr_t)a.buffer;
	back.wr.rdma.rkey = a.mr->rkey;
	for (int i = 0; i < 20; i++) {
		post_op(IBV_WR_RDMA_READ, BUFFER_SIZE / 2, BUFFER_SIZE / 2);
		assert_ok(post(b.qp, back));
	}
	for (int i = 0; i < 20; i++) {
		done(a.cq);
		done(b.cq);
	}
	assert_memory_equal(a.buffer, b.buffer, BUFFER_SIZE);
}

TEST(a_write_lands_while_nobody_calls_a_verb)
{
	open_pair();
	for (int i = 0; i < 1000; i++)
		ibv_poll_cq(b.cq, 1, &(struct ibv_wc){ 0 });
	post_op(IBV_WR_RDMA_WRITE, 0, BUFFER_SIZE);
	for (double began = seconds(); !((volatile uint8_t *)b.buffer)[BUFFER_SIZE - 1];)
		assert_true(seconds() - began < 20);
	assert_memory_equal(a.buffer, b.buffer, BUFFER_SIZE);
}

/* 2 GiB of addresses, over and over the same 16 MiB. */
static uint8_t *map_repeatedly(size_t size, size_t period)
{
	uint8_t *start =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("large", 0);

	assert_ok(ftruncate(fd, (off_t)period));
	for (size_t at = 0; at < size; at += period)
		assert_ptr_equal(mmap(start + at, period, PROT_READ | PROT_WRITE,
				      MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0),
				 start + at);
	close(fd);
	return start;
}

TEST(a_message_may_have_2_gib_and_no_more)
{
	const size_t size = 1UL << 31, period = 1 << 24;
	uint8_t *from = map_repeatedly(size, period), *to = map_repeatedly(size, period);
	struct ibv_mr *source = ibv_reg_mr(rig.pd, from, size, 0),
		      *sink = ibv_reg_mr(rig.pd, to, size, ALL_RIGHTS);

	assert_true(source && sink);

	struct ibv_sge sges[] = { { (uintptr_t)from, (uint32_t)size, source->lkey },
				  span(&a, 0, 1) };
	struct ibv_send_wr wr = request(IBV_WR_SEND, sges, 0);

	/* At the smallest MTU it takes exactly half of all PSNs. */
	rig.attr.path_mtu = on_udp() ? IBV_MTU_4096 : IBV_MTU_256;
	open_pair();
	fill(from, period, 3);
	assert_ok(
		post_recv(b.qp, 1, (struct ibv_sge){ (uintptr_t)to, (uint32_t)size, sink->lkey }) |
		post(a.qp, wr));
	assert_int_equal(done(b.cq).byte_len, size);
	done(a.cq);
	assert_ok(memcmp(from, to, period));

	wr.num_sge = 2;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_LOC_LEN_ERR);
	munmap(from, size);
	munmap(to, size);
}
