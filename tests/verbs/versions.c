/* Datagrams of both RoCE versions between two hosts. link/ethernet.sh runs it with --vlan 100. */
#include <stdio.h>

#include "rig.h"

#define FIRST_V1 3
#define MESSAGES 4

static void open_datagram_qp(struct end *end)
{
	rig.init.qp_type = IBV_QPT_UD;
	create_qp(end);
	bring_up(end->qp, 0, IBV_QPS_RTS);
	for (uint32_t i = 0; i < MESSAGES; i++)
		assert_ok(post_recv(end->qp, i, span(&b, (size_t)100 * i, 100)));
}

static struct ibv_send_wr datagram(struct ibv_sge *sge, struct ibv_ah *ah, uint32_t qpn)
{
	return (struct ibv_send_wr){
		.sg_list = sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = { ah, qpn, QKEY }
	};
}

TEST(echo_each_datagram_by_the_version_that_brought_it)
{
	if (!getenv("TEST_ECHO"))
		return;
	open_datagram_qp(&b);
	printf("QP %u\n", b.qp->qp_num);
	fflush(stdout);
	for (uint32_t i = 0; i < MESSAGES; i++) {
		struct ibv_wc wc = done(b.cq);
		struct ibv_sge sge = span(&b, (size_t)100 * i + GRH, 8);
		struct ibv_ah_attr back;

		assert_ok(ibv_init_ah_from_wc(rig.context, 1, &wc,
					      (void *)(b.buffer + (size_t)100 * i), &back));
		assert_int_equal(back.grh.sgid_index, i % 2 * FIRST_V1);
		back.grh.traffic_class = (uint8_t)(i << 5);
		assert_ok(post(b.qp, datagram(&sge, ibv_create_ah(rig.pd, &back), wc.src_qp)));
	}
}

TEST(each_address_handle_picks_its_version_and_the_cq_reports_the_tag)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		rig.context,
		&(struct ibv_cq_init_attr_ex){ .cqe = 16, .wc_flags = IBV_WC_EX_WITH_CVLAN });
	struct ibv_send_wr chain[MESSAGES], *bad;
	struct ibv_sge sges[MESSAGES];
	uint8_t mac[6];
	uint16_t vlan;

	a.cq = ibv_cq_ex_to_cq(cq);
	open_datagram_qp(&a);
	rig.attr.ah_attr.grh.dgid.raw[15] = 2;
	assert_ok(ibv_resolve_eth_l2_from_gid(rig.context, &rig.attr.ah_attr, mac, &vlan));
	assert_true(vlan == 100 && !all_zero(mac, sizeof(mac)));
	for (uint32_t i = 0; i < MESSAGES; i++) {
		rig.attr.ah_attr.grh.sgid_index = (uint8_t)(i % 2 * FIRST_V1);
		sges[i] = span(&a, (size_t)8 * i, 8);
		chain[i] = datagram(&sges[i], make_ah(),
				    (uint32_t)strtoul(getenv("TEST_PEER_QP") ?: "0", NULL, 10));
		chain[i].next = i + 1 < MESSAGES ? &chain[i + 1] : NULL;
	}
	assert_ok(ibv_post_send(a.qp, chain, &bad));
	for (size_t i = 0; i < MESSAGES; i++) {
		for (double began = seconds(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
			assert_true(seconds() - began < 20);
		assert_ok(cq->status);
		assert_int_equal(ibv_wc_read_cvlan(cq), i << 13 | 100);
		ibv_end_poll(cq);
		/* A GRH with the BTH as its next header, or zeros and then an IPv4 header. */
		assert_int_equal(b.buffer[100 * i + 6], i % 2 ? 0x1b : 0);
		assert_memory_equal(b.buffer + 100 * i + GRH, a.buffer + 8 * i, 8);
	}
}
