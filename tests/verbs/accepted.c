/* What Linux accepts, though a strict reading might not. */
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>

#include "rig.h"

static void send_datagram(struct ibv_ah *ah, uint32_t length)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	assert_ok(post(a.qp, wr));
	done(a.cq);
}

static void only_the_datagram_that_fits_arrives(void)
{
	unsigned long drops = read_counter("hw_counters/resp_local_length_error");
	struct ibv_ah *ah = make_ah();

	send_datagram(ah, 25);
	send_datagram(ah, 24);

	struct ibv_wc wc = done(b.cq);

	assert_int_equal(wc.wr_id, 7);
	assert_int_equal(wc.byte_len, GRH + 24);
	assert_memory_equal(b.buffer + GRH, a.buffer, 24);
	assert_int_equal(state_of(b.qp), IBV_QPS_RTS);
	assert_int_equal(read_counter("hw_counters/resp_local_length_error"), drops + 1);
}

TEST(a_datagram_that_is_too_long_is_dropped_and_the_receive_stays)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, GRH + 24)));
	only_the_datagram_that_fits_arrives();
}

TEST(a_shared_receive_stays_in_its_queue_too)
{
	struct ibv_sge sge = span(&b, 0, GRH + 24);
	struct ibv_recv_wr *bad, wr = { 7, NULL, &sge, 1 };

	rig.init.qp_type = IBV_QPT_UD;
	rig.init.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	open_pair();
	assert_ok(ibv_post_srq_recv(rig.init.srq, &wr, &bad));
	send_datagram(make_ah(), 100);
	assert_true(stays_empty(b.cq));
	assert_ok(ibv_destroy_qp(b.qp));
	create_qp(&b);
	bring_up(b.qp, 0, IBV_QPS_RTS);
	only_the_datagram_that_fits_arrives();
}

TEST(flags_that_do_not_apply_are_ignored)
{
	struct ibv_sge sge = span(&a, 0, 100);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 0);

	/* The two rights to flush. */
	rig.attr.qp_access_flags |= 3 << 8;
	open_pair();
	wr.send_flags |= IBV_SEND_IP_CSUM | 1 << 7 | 1 << 20;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_memory_equal(b.buffer, a.buffer, 100);
	assert_non_null(ibv_reg_mr(rig.pd, a.buffer, 8, IBV_ACCESS_HUGETLB));
}

TEST(flags_that_are_newer_than_we_know_are_not_supported)
{
	struct ibv_parent_domain_init_attr parent = { .pd = rig.pd, .comp_mask = 1 << 2 };

	assert_non_null(ibv_alloc_parent_domain(rig.context, &parent));
	parent.comp_mask = 1 << 20;
	assert_fails(ibv_alloc_parent_domain(rig.context, &parent), EOPNOTSUPP);
	assert_fails(ibv_alloc_td(rig.context, &(struct ibv_td_init_attr){ 1 << 20 }), EOPNOTSUPP);
	assert_fails(ibv_alloc_dm(rig.context, &(struct ibv_alloc_dm_attr){ 8, 0, 1 << 20 }),
		     EOPNOTSUPP);
	assert_fails(ibv_create_cq_ex(rig.context,
				      &(struct ibv_cq_init_attr_ex){ 8, .comp_mask = 1 << 20 }),
		     EOPNOTSUPP);
}

TEST(retry_counts_past_their_fields_are_taken)
{
	struct ibv_qp_attr attr;

	rig.attr.retry_cnt = rig.attr.rnr_retry = 10;
	open_pair();
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
	assert_ok(ibv_query_qp(a.qp, &attr, IBV_QP_RETRY_CNT, &(struct ibv_qp_init_attr){ 0 }));
	assert_in_range(attr.retry_cnt, 7, 10);
}

TEST(a_region_of_0_bytes_must_lie_within_a_page)
{
	struct ibv_mr *empty = ibv_reg_mr(rig.pd, b.buffer + 16, 0, ALL_RIGHTS);
	struct ibv_sge sge = span(&a, 0, 1);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, &sge, 16);

	assert_fails(ibv_reg_mr(rig.pd, b.buffer, 0, ALL_RIGHTS), EINVAL);
	assert_non_null(empty);
	open_pair();
	wr.wr.rdma.rkey = empty->rkey;
	wr.num_sge = 0;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	wr.num_sge = 1;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_REM_ACCESS_ERR);
	assert_true(all_zero(b.buffer, 64));
}

TEST(an_atomic_takes_the_first_8_bytes_of_a_longer_entry)
{
	uint64_t *result = memset(a.buffer, 0, 64), *target = (void *)b.buffer;
	struct ibv_sge sge = span(&a, 0, 64);
	struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, 0);

	open_pair();
	*target = 37;
	wr.wr.atomic.compare_add = 5;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_true(*result == 37 && *target == 42 && all_zero(a.buffer + 8, 56));
}

/* Only a lower bound on the time, which no busy core can break. */
static void takes_at_least(enum ibv_wr_opcode opcode, int times, double limit)
{
	double began = seconds();

	for (int i = 0; i < times; i++) {
		post_op(opcode, 0, BUFFER_SIZE);
		done(a.cq);
	}
	assert_true(seconds() - began > limit);
	assert_memory_equal(a.buffer, b.buffer, BUFFER_SIZE);
}

TEST(a_static_rate_paces_requests_and_responses)
{
	struct ibv_qp_attr attr;

	rig.attr.ah_attr.static_rate = IBV_RATE_2_5_GBPS;
	open_pair();
	assert_ok(ibv_query_qp(a.qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){ 0 }));
	assert_int_equal(attr.ah_attr.static_rate, IBV_RATE_2_5_GBPS);
	takes_at_least(IBV_WR_RDMA_WRITE, 30, 0.09);
	takes_at_least(IBV_WR_RDMA_READ, 30, 0.09);
}

TEST(read_depths_are_rounded_up_to_a_power_of_two)
{
	struct ibv_qp_attr attr;

	rig.attr.max_rd_atomic = 4;
	rig.attr.max_dest_rd_atomic = 3;
	open_pair();
	assert_ok(ibv_query_qp(b.qp, &attr, IBV_QP_MAX_DEST_RD_ATOMIC,
			       &(struct ibv_qp_init_attr){ 0 }));
	assert_int_equal(attr.max_dest_rd_atomic, 4);
	for (int i = 0; i < 16; i++)
		post_op(IBV_WR_RDMA_READ, 0, BUFFER_SIZE);
	for (int i = 0; i < 16; i++)
		done(a.cq);
	assert_true(all_zero(a.buffer, BUFFER_SIZE));
}

TEST(an_address_handle_may_be_of_another_pd)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 100)));
	send_datagram(ibv_create_ah(ibv_alloc_pd(rig.context), &rig.attr.ah_attr), 8);
	done(b.cq);
}

TEST(objects_outlive_their_context_but_do_nothing)
{
	struct ibv_comp_channel *channel = rig.channel;
	struct ibv_qp_ex *qp = open_extended(IBV_QP_EX_WITH_SEND);
	struct ibv_srq *srq =
		ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } });
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_recv_wr *bad;
	struct ibv_wc wc;

	assert_ok(ibv_close_device(rig.context));
	assert_ok(ibv_destroy_comp_channel(channel));
	for (size_t size = 16; size < 4096; size += 16)
		free(memset(malloc(size), 0x55, size));
	assert_true(a.mr->addr == a.buffer && a.cq->cq_context == &a && a.qp->send_cq == a.cq);

	assert_int_not_equal(post(a.qp, request(IBV_WR_SEND, &sge, 0)), 0);
	assert_int_not_equal(post_recv(a.qp, 1, sge), 0);
	assert_int_not_equal(
		ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 1, NULL, &sge, 1 }, &bad), 0);
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	with_data(qp, 0, 8);
	assert_int_not_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(ibv_poll_cq(a.cq, 1, &wc), 0);
	assert_int_equal(move_to(a.qp, IBV_QPS_INIT), EBADF);
	assert_int_equal(ibv_resize_cq(a.cq, 4), EBADF);
	assert_fails(ibv_reg_mr(rig.pd, a.buffer, 8, 0), EBADF);
	ibv_ack_cq_events(a.cq, 0);

	assert_ok(ibv_dealloc_pd(rig.pd));
	assert_ok(ibv_destroy_cq(a.cq));
	assert_ok(ibv_destroy_qp(a.qp));
	assert_ok(ibv_dereg_mr(a.mr));
	assert_ok(ibv_destroy_srq(srq));
	rig_open();
}

TEST(reregistration_tells_the_librarys_refusals_from_the_kernels)
{
	assert_int_equal(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, a.buffer, 0, 0),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_PD, rig.pd, NULL, 0, ALL_RIGHTS),
			 IBV_REREG_MR_ERR_INPUT);
	assert_int_equal(ibv_rereg_mr(a.mr, 0, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_CMD);
	assert_int_equal(ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0,
				      IBV_ACCESS_REMOTE_WRITE),
			 IBV_REREG_MR_ERR_CMD);
	assert_int_equal(
		ibv_rereg_mr(a.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)4096, 8, 0),
		IBV_REREG_MR_ERR_CMD);
}

TEST(a_bad_key_to_invalidate_fails_at_the_receiver_only)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_INV, &sge, 0);

	open_pair();
	assert_ok(post_recv(b.qp, 7, span(&b, 0, 8)));
	wr.invalidate_rkey = ~b.mr->rkey;
	assert_ok(post(a.qp, wr));
	done(a.cq);
	assert_int_not_equal(next_wc(b.cq).status, IBV_WC_SUCCESS);
	assert_int_equal(state_of(a.qp), IBV_QPS_RTS);
	assert_int_equal(state_of(b.qp), IBV_QPS_ERR);
}

static int io_signals;

static void on_io(int number)
{
	(void)number;
	__atomic_add_fetch(&io_signals, 1, __ATOMIC_RELAXED);
}

TEST(an_event_descriptor_is_never_writable_and_sends_sigio)
{
	struct pollfd fds[] = { { rig.channel->fd, POLLIN | POLLOUT },
				{ rig.context->async_fd, POLLIN | POLLOUT } };
	struct ibv_cq *cq;
	void *cookie;

	open_pair();
	assert_int_equal(poll(fds, COUNT(fds), 0), 0);
	signal(SIGIO, on_io);
	assert_ok(fcntl(rig.channel->fd, F_SETOWN, getpid()));
	assert_ok(fcntl(rig.channel->fd, F_SETFL, O_ASYNC));
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	for (double began = seconds(); !__atomic_load_n(&io_signals, __ATOMIC_RELAXED);
	     usleep(1000))
		assert_true(seconds() - began < 20);
	assert_ok(fcntl(rig.channel->fd, F_SETFL, 0));
	assert_ok(ibv_get_cq_event(rig.channel, &cq, &cookie));
	ibv_ack_cq_events(cq, 1);
	assert_int_equal(cq->comp_events_completed, 1);
	assert_int_equal(poll(fds, COUNT(fds), 0), 0);
}

TEST(the_last_of_many_channels_works_like_the_first)
{
	struct ibv_comp_channel *channels[100];
	struct ibv_cq *cq;
	void *cookie;

	for (size_t i = 0; i < COUNT(channels); i++)
		assert_non_null(channels[i] = ibv_create_comp_channel(rig.context));
	a.cq = ibv_create_cq(rig.context, 8, NULL, channels[99], 0);
	open_pair();
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	assert_true(readable(channels[99]->fd, 20000));
	assert_ok(ibv_get_cq_event(channels[99], &cq, &cookie));
	ibv_ack_cq_events(cq, 1);
	assert_false(readable(channels[99]->fd, 0));
	assert_ok(ibv_destroy_qp(a.qp));
	assert_ok(ibv_destroy_cq(a.cq));
	for (size_t i = 0; i < COUNT(channels); i++)
		assert_ok(ibv_destroy_comp_channel(channels[i]));
}
