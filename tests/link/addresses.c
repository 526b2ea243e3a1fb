/* How addresses are resolved on eth0. networks.sh runs each test by its name. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "verbs/rig.h"

#define ABSENT "198.51.100.77"

static struct sockaddr *ipv4(const char *text)
{
	static struct sockaddr_in address = { AF_INET };

	inet_pton(AF_INET, text, &address.sin_addr);
	return (struct sockaddr *)&address;
}

static struct rdma_cm_event next_event(struct rdma_cm_id *id)
{
	struct rdma_cm_event *event, copy;

	assert_ok(rdma_get_cm_event(id->channel, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	assert_ok(rdma_create_id(rdma_create_event_channel(), &id, NULL, space));
	return id;
}

static uint8_t find_gid(enum ibv_gid_type type, uint8_t first_byte)
{
	struct ibv_gid_entry entry;
	uint8_t index = 0;

	for (;; index++) {
		assert_ok(ibv_query_gid_ex(rig.context, 1, index, &entry, 0));
		if (entry.gid_type == type && entry.gid.raw[0] == first_byte)
			return index;
	}
}

TEST(an_absent_neighbour_times_out)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_TCP), *abandoned = new_id(RDMA_PS_TCP);

	/* The call returns at once: it would otherwise outlast the test. */
	assert_ok(rdma_resolve_addr(abandoned, NULL, ipv4(ABSENT), 1000000));
	assert_ok(rdma_resolve_addr(id, NULL, ipv4(ABSENT), 300));
	inet_pton(AF_INET6, "::ffff:" ABSENT, &rig.attr.ah_attr.grh.dgid);
	create_qp(&a);
	bring_up(a.qp, 17, IBV_QPS_INIT);
	assert_int_equal(move_to(a.qp, IBV_QPS_RTR), ETIMEDOUT);

	struct rdma_cm_event event = next_event(id);

	assert_int_equal(event.event, RDMA_CM_EVENT_ADDR_ERROR);
	assert_int_equal(event.status, -ETIMEDOUT);
	assert_false(readable(abandoned->channel->fd, 0));
	assert_ok(rdma_destroy_id(abandoned));
	assert_ok(rdma_resolve_addr(id, NULL, ipv4("198.51.100.2"), 20000));
	assert_int_equal(next_event(id).event, RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(the_route_gives_the_hop_limit)
{
	struct ibv_qp_attr attr;

	inet_pton(AF_INET6, "::ffff:198.18.9.9", &rig.attr.ah_attr.grh.dgid);
	create_qp(&a);
	bring_up(a.qp, 17, IBV_QPS_RTR);
	assert_ok(ibv_query_qp(a.qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){ 0 }));
	assert_int_equal(attr.ah_attr.grh.hop_limit, 9);
}

TEST(shared_memory_drops_what_is_for_another_gid)
{
	rig.attr.timeout = 10;
	create_qp(&a);
	create_qp(&b);
	bring_up(a.qp, b.qp->qp_num, IBV_QPS_RTS);
	rig.attr.ah_attr.grh.sgid_index = 1;
	assert_ok(ibv_query_gid(rig.context, 1, 1, &rig.attr.ah_attr.grh.dgid));
	bring_up(b.qp, a.qp->qp_num, IBV_QPS_RTS);
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	expect(a.cq, IBV_WC_RETRY_EXC_ERR);
	assert_true(all_zero(b.buffer, 8));
}

TEST(roce_v1_takes_the_mac_out_of_a_link_local_gid)
{
	uint8_t mac[6];

	rig.attr.ah_attr.grh.sgid_index = find_gid(IBV_GID_TYPE_ROCE_V1, 0xfe);
	inet_pton(AF_INET6, "fe80::102:3ff:fe04:506", &rig.attr.ah_attr.grh.dgid);
	assert_ok(ibv_resolve_eth_l2_from_gid(rig.context, &rig.attr.ah_attr, mac, NULL));
	assert_memory_equal(mac, "\3\2\3\4\5\6", sizeof(mac));
}

TEST(roce_v1_makes_an_ipv4_group_a_global_one)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	char text[INET6_ADDRSTRLEN];

	assert_ok(rdma_bind_addr(id, ipv4("198.51.100.1")));
	assert_ok(rdma_join_multicast(id, ipv4("239.1.2.3"), NULL));

	union ibv_gid group = next_event(id).param.ud.ah_attr.grh.dgid;

	assert_string_equal(inet_ntop(AF_INET6, &group, text, sizeof(text)), "ff0e::ffff:ef01:203");
}
