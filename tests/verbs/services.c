/* UD and UC QPs, multicast, and shared receive queues. */
#include <netinet/ip.h>

#include "rig.h"

static void send_datagram(struct ibv_ah *ah, uint32_t qpn, uint32_t qkey, uint32_t length)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_SEND_WITH_IMM, &sge, 0);

	wr.imm_data = length;
	wr.wr.ud.ah = ah;
	wr.wr.ud.remote_qpn = qpn;
	wr.wr.ud.remote_qkey = qkey;
	assert_ok(post(a.qp, wr));
}

static void open_datagram_pair(void)
{
	rig.init.qp_type = IBV_QPT_UD;
	open_pair();
}

TEST(a_datagram_comes_behind_its_ip_header)
{
	const struct iphdr *ip = (const void *)(b.buffer + 20);
	uint32_t sum = 0;

	open_datagram_pair();
	rig.attr.ah_attr.grh.traffic_class = 0x62;
	assert_ok(post_recv(b.qp, 9, span(&b, 0, GRH + 101)));
	send_datagram(make_ah(), b.qp->qp_num, QKEY, 101);
	done(a.cq);

	struct ibv_wc wc = done(b.cq);
	assert_true(wc.wr_id == 9 && wc.byte_len == GRH + 101 && wc.src_qp == a.qp->qp_num &&
		    wc.imm_data == 101);
	assert_int_equal(wc.wc_flags & (IBV_WC_GRH | IBV_WC_WITH_IMM),
			 IBV_WC_GRH | IBV_WC_WITH_IMM);
	assert_memory_equal(b.buffer + GRH, a.buffer, 101);
	assert_true(all_zero(b.buffer, 20) && all_zero(b.buffer + GRH + 101, 3));
	assert_true(ip->version == 4 && ip->tos == 0x62 &&
		    ntohs(ip->tot_len) == 20 + 8 + 12 + 8 + 4 + 104 + 4);
	assert_memory_equal(&ip->saddr, rig.attr.ah_attr.grh.dgid.raw + 12, 4);
	for (int i = 0; i < 10; i++)
		sum += ((const uint16_t *)ip)[i];
	assert_int_equal(sum % 0xffff, 0);

	struct ibv_ah *back = ibv_create_ah_from_wc(rig.pd, &wc, (struct ibv_grh *)b.buffer, 1);
	assert_non_null(back);
	assert_ok(post_recv(a.qp, 1, span(&a, 4096, GRH)));
	assert_ok(post(b.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND,
						   .wr.ud = { back, wc.src_qp, QKEY } }));
	assert_int_equal(done(a.cq).src_qp, b.qp->qp_num);
}

TEST(a_datagram_without_its_qkey_or_a_receive_is_dropped)
{
	open_datagram_pair();
	send_datagram(make_ah(), b.qp->qp_num, QKEY, 1);
	done(a.cq);
	assert_true(stays_empty(b.cq));
	assert_int_equal(state_of(b.qp), IBV_QPS_RTS);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)));
	send_datagram(make_ah(), b.qp->qp_num, QKEY + 1, 2);
	/* The top bit stands for the sender's own Q_Key. */
	send_datagram(make_ah(), b.qp->qp_num, 0x80000000, 3);
	assert_int_equal(done(b.cq).imm_data, 3);
}

TEST(a_datagram_past_the_mtu_stops_only_the_send_queue)
{
	open_datagram_pair();
	assert_int_equal(post(a.qp, request(IBV_WR_RDMA_WRITE, NULL, 0)), EINVAL);
	assert_ok(post_recv(a.qp, 1, span(&a, 8192, 100)));
	send_datagram(make_ah(), b.qp->qp_num, QKEY, 4097);
	expect(a.cq, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(state_of(a.qp), IBV_QPS_SQE);
	assert_ok(ibv_modify_qp(a.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
				IBV_QP_STATE));
	send_datagram(make_ah(), a.qp->qp_num, QKEY, 8);
	assert_int_equal(done(a.cq).opcode + done(a.cq).opcode, IBV_WC_SEND + IBV_WC_RECV);
}

TEST(a_group_reaches_each_attached_qp_once)
{
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 7, 7, 7 } };
	struct end second = b;

	open_datagram_pair();
	second.cq = ibv_create_cq(rig.context, 8, NULL, NULL, 0);
	create_qp(&second);
	bring_up(second.qp, 0, IBV_QPS_RTR);
	assert_int_equal(ibv_attach_mcast(b.qp, &rig.attr.ah_attr.grh.dgid, 0), EINVAL);
	assert_ok(ibv_attach_mcast(b.qp, &group, 0) | ibv_attach_mcast(b.qp, &group, 0) |
		  ibv_attach_mcast(second.qp, &group, 0));
	for (int i = 0; i < 4; i++)
		assert_ok(post_recv(b.qp, 1, span(&b, 0, 100)) |
			  post_recv(second.qp, 1, span(&b, 100, 100)));

	rig.attr.ah_attr.grh.dgid = group;
	send_datagram(make_ah(), 0xffffff, QKEY, 5);
	assert_int_equal(done(b.cq).imm_data + done(second.cq).imm_data, 10);
	assert_int_equal(ibv_destroy_qp(b.qp), EBUSY);
	assert_ok(ibv_detach_mcast(b.qp, &group, 0));
	assert_int_equal(ibv_detach_mcast(b.qp, &group, 0), EINVAL);
	send_datagram(make_ah(), 0xffffff, QKEY, 6);
	assert_int_equal(done(second.cq).imm_data, 6);
	assert_true(stays_empty(b.cq) && stays_empty(second.cq));
}

TEST(uc_loses_a_refused_message_and_goes_on)
{
	struct ibv_sge sge = span(&a, 0, 5000);
	struct ibv_send_wr bad_key = request(IBV_WR_RDMA_WRITE, &sge, 0);

	rig.init.qp_type = IBV_QPT_UC;
	open_pair();
	assert_int_equal(post(a.qp, request(IBV_WR_RDMA_READ, &sge, 0)), EINVAL);
	bad_key.wr.rdma.rkey ^= 1;
	assert_ok(post(a.qp, bad_key));
	post_op(IBV_WR_SEND, 0, 40000);
	done(a.cq);
	done(a.cq);
	assert_true(stays_empty(b.cq) && state_of(b.qp) == IBV_QPS_RTS && all_zero(b.buffer, 5000));

	assert_ok(post_recv(b.qp, 1, span(&b, 0, 40000)));
	post_op(IBV_WR_RDMA_WRITE, 40000, 40000);
	post_op(IBV_WR_SEND, 0, 40000);
	assert_int_equal(done(b.cq).byte_len, 40000);
	assert_memory_equal(a.buffer, b.buffer, 80000);
}

static struct ibv_srq *open_shared_pair(uint32_t depth)
{
	rig.init.srq =
		ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){ .attr = { depth, 2, 0 } });
	assert_non_null(rig.init.srq);
	open_pair();
	return rig.init.srq;
}

TEST(qps_take_from_a_shared_queue_in_order)
{
	struct ibv_srq *srq = open_shared_pair(4);
	struct ibv_recv_wr *bad;

	assert_int_equal(ibv_post_recv(b.qp, &(struct ibv_recv_wr){ 0 }, &bad), EINVAL);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 50000)) | post_recv(b.qp, 2, span(&b, 0, 8)));
	post_op(IBV_WR_SEND, 0, 50000);
	assert_int_equal(done(b.cq).wr_id, 1);
	assert_memory_equal(a.buffer, b.buffer, 50000);
	done(a.cq);
	assert_ok(post(b.qp, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }));

	struct ibv_wc wc = done(a.cq);
	assert_true(wc.wr_id == 2 && wc.qp_num == a.qp->qp_num);
	assert_int_equal(ibv_destroy_srq(srq), EBUSY);
}

TEST(a_shared_queue_grows_and_reports_its_limit_once)
{
	struct ibv_srq *srq = open_shared_pair(4);
	struct ibv_srq_attr attr = { .max_wr = 2, .srq_limit = 7 };

	for (int i = 0; i < 4; i++)
		assert_ok(post_recv(b.qp, i, span(&b, 0, 8)));
	assert_int_equal(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
	attr.max_wr = 8;
	assert_ok(ibv_modify_srq(srq, &attr, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT));
	for (int i = 4; i < 8; i++)
		assert_ok(post_recv(b.qp, i, span(&b, 0, 8)));
	for (int i = 0; i < 8; i++) {
		post_op(IBV_WR_SEND, 0, 8);
		assert_int_equal(done(b.cq).wr_id, i);
		if (i == 1)
			expect_event(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
		assert_false(readable(rig.context->async_fd, 0));
	}
	assert_true(!ibv_query_srq(srq, &attr) && !attr.srq_limit);
}

TEST(a_failed_qp_leaves_the_shared_queue_alone)
{
	open_shared_pair(4);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 8)) | move_to(b.qp, IBV_QPS_ERR));
	expect_event(IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
	assert_true(stays_empty(b.cq));
}
