/* Two virtual functions on the InfiniBand link layer. `b` moves to the second. */
#include "rig.h"

static struct ibv_context *second;

static void open_across(enum ibv_qp_type type, uint16_t lid_of_b)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_qp_init_attr init = { .cap = rig.init.cap, .qp_type = rig.init.qp_type = type };

	second = ibv_open_device(list[1]);
	ibv_free_device_list(list);

	struct ibv_pd *pd = ibv_alloc_pd(second);

	b.mr = ibv_reg_mr(pd, b.buffer, BUFFER_SIZE, ALL_RIGHTS);
	init.send_cq = init.recv_cq = b.cq = ibv_create_cq(second, 100, NULL, NULL, 0);
	b.qp = ibv_create_qp(pd, &init);
	create_qp(&a);
	rig.attr.timeout = 8;
	rig.attr.ah_attr = (struct ibv_ah_attr){ .dlid = 1, .sl = 3, .port_num = 1 };
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
	rig.attr.ah_attr.dlid = lid_of_b;
	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTS);
	assert_ok(post_recv(b.qp, 1, span(&b, 0, 1000)));
}

static void send_datagram(void)
{
	struct ibv_sge sge = span(&a, 0, 8);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.wr.ud.ah = make_ah();
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	assert_ok(post(a.qp, wr));
	done(a.cq);
}

TEST(each_device_has_its_lid_gid_and_counters)
{
	unsigned long sent = read_counter("counters/port_xmit_packets"),
		      received = read_counter("counters/port_rcv_packets");
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;

	open_across(IBV_QPT_RC, 2);
	assert_ok(ibv_query_port(second, 1, &port) | ibv_query_gid_ex(second, 1, 0, &entry, 0));
	assert_true(rig.port.lid == 1 && port.lid == 2 &&
		    port.link_layer == IBV_LINK_LAYER_INFINIBAND && !port.flags);
	assert_true(entry.gid_type == IBV_GID_TYPE_IB &&
		    entry.gid.global.interface_id == ibv_get_device_guid(second->device));
	assert_int_not_equal(entry.gid.global.interface_id, rig.device.node_guid);
	post_op(IBV_WR_SEND, 0, 100);
	assert_int_equal(done(b.cq).slid, 1);
	assert_memory_equal(a.buffer, b.buffer, 100);
	assert_int_equal(read_counter("counters/port_xmit_packets"), sent + 1);
	assert_int_equal(read_counter("counters/port_rcv_packets"), received);
	assert_ok(ibv_close_device(second));
}

TEST(a_wrong_lid_reaches_nobody)
{
	open_across(IBV_QPT_RC, 1);
	post_op(IBV_WR_SEND, 0, 100);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_true(stays_empty(b.cq));
	assert_ok(ibv_close_device(second));
	open_across(IBV_QPT_UD, 1);
	send_datagram();
	assert_true(stays_empty(b.cq));
	assert_ok(ibv_close_device(second));
}

TEST(a_datagram_has_a_grh_only_if_its_sender_gave_one)
{
	struct ibv_ah_attr back;

	open_across(IBV_QPT_UD, 2);
	send_datagram();

	struct ibv_wc wc = done(b.cq);
	assert_true(!wc.wc_flags && wc.slid == 1 && wc.sl == 3 && wc.byte_len == GRH + 8 &&
		    all_zero(b.buffer, GRH));
	assert_ok(ibv_init_ah_from_wc(second, 1, &wc, (void *)b.buffer, &back));
	assert_true(!back.is_global && back.dlid == 1 && back.sl == 3);

	rig.attr.ah_attr.is_global = 1;
	assert_ok(ibv_query_gid(second, 1, 0, &rig.attr.ah_attr.grh.dgid) |
		  post_recv(b.qp, 1, span(&b, 0, 1000)));
	send_datagram();
	wc = done(b.cq);
	assert_ok(ibv_init_ah_from_wc(second, 1, &wc, (void *)b.buffer, &back));
	assert_true(back.is_global && back.grh.dgid.global.interface_id == rig.device.node_guid);
	assert_ok(ibv_close_device(second));
}
