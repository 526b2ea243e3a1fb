/* Raw packet QPs and flow rules. Frames that one QP sends also reach the host's others. */
#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <sys/ioctl.h>

#include "rig.h"

#define SLOT 2048
#define MSS 1400
#define STREAM 60000

static const uint8_t group_mac[6] = { 1, 0, 0x5e, 1, 1, 1 }, far_mac[6] = { 2, 0, 0, 0, 0, 9 };

struct shape {
	const uint8_t *dmac;
	uint16_t vlan, port;
	bool ipv6, tcp;
	uint16_t payload;
};

static void put16(uint8_t *at, uint32_t value)
{
	memcpy(at, &(uint16_t){ htons((uint16_t)value) }, 2);
}

/* Writes headers with no checksums in front of a's pattern. Returns their size. */
static uint32_t build(struct shape shape)
{
	uint32_t ip = shape.vlan ? 18 : 14, l4 = ip + (shape.ipv6 ? 40 : 20),
		 end = l4 + (shape.tcp ? 20 : 8);
	uint8_t *frame = memset(a.buffer, 0, end), protocol = shape.tcp ? IPPROTO_TCP : IPPROTO_UDP;

	memcpy(frame, shape.dmac ?: far_mac, 6);
	frame[6] = 2;
	put16(frame + 12, 0x8100);
	put16(frame + 14, shape.vlan);
	put16(frame + ip - 2, shape.ipv6 ? 0x86dd : 0x800);
	if (shape.ipv6) {
		memcpy(frame + ip, (uint8_t[]){ 0x60, 0, 0, 0, 0, 0, protocol, 64 }, 8);
		put16(frame + ip + 4, end - l4 + shape.payload);
		inet_pton(AF_INET6, "2001:db8::7", frame + ip + 8);
		inet_pton(AF_INET6, "2001:db8::9", frame + ip + 24);
	} else {
		memcpy(frame + ip, (uint8_t[]){ 0x45, 0, 0,   0,  0,   50, 0x40, 0,  64,  protocol,
						0,    0, 198, 51, 100, 7,  198,	 51, 100, 9 },
		       20);
		put16(frame + ip + 2, end - ip + shape.payload);
	}
	put16(frame + l4, shape.port ?: 2000);
	put16(frame + l4 + 2, 99);
	if (shape.tcp)
		memcpy(frame + l4 + 4,
		       (uint8_t[]){ 0xff, 0xff, 0xf0, 0, 0, 0, 0, 1, 0x50, 0x99, 0xff, 0xff }, 12);
	else
		put16(frame + l4 + 4, 8U + shape.payload);
	return end;
}

static void open_raw(struct end *end)
{
	rig.init.qp_type = IBV_QPT_RAW_PACKET;
	create_qp(end);
	bring_up(end->qp, 0, IBV_QPS_RTS);
	for (uint32_t i = 0; end != &a && i < DEPTH; i++)
		assert_ok(post_recv(end->qp, i, span(&b, (size_t)SLOT * i, SLOT)));
}

static void open_raw_pair(void)
{
	open_raw(&a);
	open_raw(&b);
}

static struct ibv_wc send_frame(uint32_t length, unsigned int flags)
{
	struct ibv_sge sge = span(&a, 0, length);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &sge, 0);

	wr.send_flags |= flags;
	assert_ok(post(a.qp, wr));
	return next_wc(a.cq);
}

static uint32_t send_shape(struct shape shape)
{
	uint32_t length = build(shape) + shape.payload;

	assert_ok(send_frame(length, 0).status);
	return length;
}

static struct ibv_flow *add_rule(struct ibv_qp *qp, struct ibv_flow_attr attr, const void *spec,
				 size_t size)
{
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[200];
	} rule = { attr };

	rule.attr.port = 1;
	rule.attr.num_of_specs = attr.num_of_specs ?: !!size;
	memcpy(rule.specs, spec ?: "", size);
	return ibv_create_flow(qp, &rule.attr);
}

#define RULE(qp, spec, ...) \
	add_rule(qp, (struct ibv_flow_attr){ 0, __VA_ARGS__ }, &(spec), sizeof(spec))

/* Every test frame has it, and no frame of the kernel's. */
static const struct ibv_flow_spec_eth ours = { IBV_FLOW_SPEC_ETH,
					       sizeof(ours),
					       { .src_mac = { 2 } },
					       { .src_mac = { 255, 255, 255, 255, 255, 255 } } };

/* The rule lets the second frame through, and not the first. */
static void expect_steering(const void *spec, size_t size, struct shape other, struct shape wanted)
{
	struct ibv_flow *flow = add_rule(b.qp, (struct ibv_flow_attr){ 0 }, spec, size);

	assert_non_null(flow);
	send_shape(other);
	wanted.payload = 33;

	uint32_t length = send_shape(wanted);
	struct ibv_wc wc = done(b.cq);

	assert_int_equal(wc.byte_len, length);
	assert_memory_equal(b.buffer + SLOT * wc.wr_id, a.buffer, length);
	assert_int_equal(ibv_destroy_qp(b.qp), EBUSY);
	assert_ok(ibv_destroy_flow(flow));
	send_shape(wanted);
	assert_true(stays_empty(b.cq));
}

TEST(rules_steer_by_each_layer)
{
	struct ibv_flow_spec_eth mac = {
		IBV_FLOW_SPEC_ETH, sizeof(mac), { { 1, 0, 0x5e } }, { { 255, 255, 255 } }
	};
	struct ibv_flow_spec_eth vlan = { IBV_FLOW_SPEC_ETH,
					  sizeof(vlan),
					  { .vlan_tag = htons(7) },
					  { .vlan_tag = htons(0xfff) } };
	struct ibv_flow_spec_ipv4 ipv4 = {
		IBV_FLOW_SPEC_IPV4, sizeof(ipv4), { inet_addr("198.51.100.7") }, { UINT32_MAX }
	};
	struct ibv_flow_spec_ipv6 ipv6 = {
		IBV_FLOW_SPEC_IPV6, sizeof(ipv6), { .next_hdr = IPPROTO_TCP }, { .next_hdr = 255 }
	};
	struct ibv_flow_spec_tcp_udp udp = {
		IBV_FLOW_SPEC_UDP, sizeof(udp), { .src_port = htons(5) }, { .src_port = 0xffff }
	};
	struct ibv_flow_spec_tcp_udp tcp = {
		IBV_FLOW_SPEC_TCP, sizeof(tcp), { htons(99) }, { 0xffff }
	};

	open_raw_pair();
	expect_steering(&mac, sizeof(mac), (struct shape){ 0 }, (struct shape){ group_mac });
	expect_steering(&vlan, sizeof(vlan), (struct shape){ .vlan = 8 },
			(struct shape){ .vlan = 0x6007 });
	expect_steering(&ipv4, sizeof(ipv4), (struct shape){ .ipv6 = true },
			(struct shape){ .vlan = 3 });
	expect_steering(&ipv6, sizeof(ipv6), (struct shape){ .tcp = true },
			(struct shape){ .ipv6 = true, .tcp = true });
	expect_steering(&udp, sizeof(udp), (struct shape){ .port = 6 },
			(struct shape){ .port = 5, .ipv6 = true });
	expect_steering(&tcp, sizeof(tcp), (struct shape){ 0 }, (struct shape){ .tcp = true });
}

/* Whether a frame of this size is among those that have come; default rules get the kernel's too.
 */
static bool got(const struct end *end, uint32_t length)
{
	struct ibv_wc wc;
	bool found = false;

	for (double began = seconds(); seconds() - began < 0.05;)
		found |= ibv_poll_cq(end->cq, 1, &wc) == 1 && wc.byte_len == length;
	return found;
}

TEST(the_first_rule_traps_a_frame_unless_it_passes_it_on)
{
	struct end c = { .cq = ibv_create_cq(rig.context, 100, NULL, NULL, 0) };
	struct shape shape = { .payload = 501 };
	struct {
		struct ibv_flow_spec_eth eth;
		struct ibv_flow_spec_action_drop drop;
	} dropping = { ours, { IBV_FLOW_SPEC_ACTION_DROP, sizeof(dropping.drop) } };

	open_raw_pair();
	open_raw(&c);
	assert_non_null(RULE(c.qp, ours, .type = IBV_FLOW_ATTR_MC_DEFAULT));
	assert_false(got(&c, send_shape(shape)));
	assert_true(got(&c, send_shape((struct shape){ group_mac, .payload = 501 })));
	assert_non_null(RULE(c.qp, ours, .type = IBV_FLOW_ATTR_ALL_DEFAULT));
	assert_true(got(&c, send_shape(shape)));
	assert_non_null(RULE(b.qp, ours, .priority = 2));
	assert_true(!got(&c, send_shape(shape)) && got(&b, 543));

	struct ibv_flow *first = RULE(c.qp, ours, .priority = 1);
	assert_true(got(&c, send_shape(shape)) && !got(&b, 543));
	assert_ok(ibv_destroy_flow(first));
	first = RULE(c.qp, ours, .priority = 1, .flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP);
	assert_true(got(&c, send_shape(shape)) && got(&b, 543));
	assert_ok(ibv_destroy_flow(first));
	assert_non_null(RULE(c.qp, dropping, .num_of_specs = 2));
	assert_true(!got(&c, send_shape(shape)) && !got(&b, 543));
	assert_non_null(RULE(b.qp, ours, .type = IBV_FLOW_ATTR_SNIFFER));
	assert_true(got(&b, send_shape(shape)));
}

TEST(checksums_are_filled_in_and_checked)
{
	open_raw_pair();
	assert_non_null(RULE(b.qp, ours));
	for (int i = 0; i < 4; i++) {
		assert_ok(send_frame(build((struct shape){ .tcp = i & 1, .payload = 101 }) + 101,
				     i & 2 ? IBV_SEND_IP_CSUM : 0)
				  .status);
		assert_int_equal(done(b.cq).wc_flags, i & 2 ? IBV_WC_IP_CSUM_OK : 0);
	}
}

TEST(a_tag_is_stripped_on_request_and_reported)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		rig.context,
		&(struct ibv_cq_init_attr_ex){
			.cqe = 16, .wc_flags = IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_BYTE_LEN });

	b.cq = ibv_cq_ex_to_cq(cq);
	rig.init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
	rig.init.create_flags = IBV_QP_CREATE_CVLAN_STRIPPING;
	open_raw_pair();
	assert_non_null(RULE(b.qp, ours));

	uint32_t length = send_shape((struct shape){ .vlan = 0xa007, .payload = 20 });

	for (double began = seconds(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
		assert_true(seconds() - began < 20);
	assert_true(ibv_wc_read_cvlan(cq) == 0xa007 && ibv_wc_read_byte_len(cq) == length - 4);
	ibv_end_poll(cq);
	assert_memory_equal(b.buffer + 12, a.buffer + 16, length - 16);
}

static void expect_segments(uint32_t headers, bool ipv6)
{
	for (uint32_t at = 0; at < STREAM; at += MSS) {
		struct ibv_wc wc = done(b.cq);
		const uint8_t *frame = b.buffer + SLOT * wc.wr_id, *tcp = frame + headers - 20;
		uint32_t size = STREAM - at < MSS ? STREAM - at : MSS, sequence;

		memcpy(&sequence, tcp + 4, 4);
		assert_true(wc.byte_len == headers + size && ntohl(sequence) == 0xfffff000 + at);
		/* CWR is only on the first, and FIN and PSH only on the last. */
		assert_int_equal(tcp[13], 0x10 | (at ? 0 : 0x80) | (size < MSS ? 0x09 : 0));
		assert_true(ipv6 ||
			    (frame[19] == 50 + at / MSS && wc.wc_flags == IBV_WC_IP_CSUM_OK));
		assert_memory_equal(frame + headers, a.buffer + 100 + at, size);
		assert_ok(post_recv(b.qp, wc.wr_id, span(&b, SLOT * wc.wr_id, SLOT)));
	}
}

TEST(a_large_send_is_cut_into_segments_through_both_interfaces)
{
	struct ibv_sge sge = span(&a, 100, STREAM);
	struct ibv_send_wr wr = request(IBV_WR_TSO, &sge, 0);

	rig.init.comp_mask |= IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	rig.init.max_tso_header = 74;
	rig.init.send_ops_flags = IBV_QP_EX_WITH_TSO;
	open_raw_pair();
	assert_non_null(RULE(b.qp, ours));
	wr.tso.hdr = a.buffer;
	wr.tso.hdr_sz = 75;
	wr.tso.mss = MSS;
	assert_int_equal(post(a.qp, wr), EINVAL);
	wr.tso.hdr_sz = (uint16_t)build((struct shape){ .tcp = true, .port = 1000 });
	assert_ok(post(a.qp, wr));
	assert_int_equal(done(a.cq).opcode, IBV_WC_TSO);
	expect_segments(54, false);

	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);

	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send_tso(qp, a.buffer,
			(uint16_t)build((struct shape){ .tcp = true, .ipv6 = true, .port = 1000 }),
			MSS);
	ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
	assert_ok(ibv_wr_complete(qp));
	done(a.cq);
	expect_segments(74, true);

	wr.tso.hdr_sz = 60;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_LOC_QP_OP_ERR);
}

TEST(a_qp_may_only_send_and_a_frame_to_our_own_mac_loops_back)
{
	struct ether_addr own = *ether_aton(getenv("TEST_MAC") ?: "0:0:0:0:0:0");

	open_raw(&b);
	a.qp = ibv_create_qp(rig.pd, &(struct ibv_qp_init_attr){ .send_cq = a.cq,
								 .cap = { 4, 0, 1 },
								 .qp_type = IBV_QPT_RAW_PACKET });
	assert_non_null(a.qp);
	bring_up(a.qp, 0, IBV_QPS_RTS);
	assert_non_null(RULE(b.qp, ours));

	uint32_t length =
		send_shape((struct shape){ own.ether_addr_octet, .port = 3000, .payload = 1472 });

	assert_true(done(b.cq).byte_len == length && stays_empty(b.cq));
}

TEST(a_rate_limit_holds_frames_back)
{
	double began = seconds();

	open_raw(&a);
	assert_ok(ibv_modify_qp_rate_limit(a.qp,
					   &(struct ibv_qp_rate_limit_attr){ .rate_limit = 1000 }));
	for (int i = 0; i < 6; i++)
		send_shape((struct shape){ .payload = 1208 });
	assert_true(seconds() - began > 0.04);
}

/* Returns whether a full frame of the usual MTU then comes to end with this status. */
static bool after_mtu_change(int mtu, enum ibv_wc_status wanted)
{
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	assert_ok(ioctl(fd, SIOCSIFMTU, &(struct ifreq){ .ifr_name = "eth0", .ifr_mtu = mtu }));
	close(fd);
	/* No event tells of it. */
	for (double began = seconds(); seconds() - began < 20; usleep(10000)) {
		bring_up(a.qp, 0, IBV_QPS_RTS);
		if (send_frame(build((struct shape){ .payload = 1472 }) + 1472, 0).status == wanted)
			return true;
	}
	return false;
}

TEST(the_longest_frame_follows_the_interfaces_mtu)
{
	open_raw(&a);

	bool shrinks = after_mtu_change(1400, IBV_WC_LOC_LEN_ERR);

	assert_true(after_mtu_change(1500, IBV_WC_SUCCESS) && shrinks);
}

TEST(what_a_card_would_refuse_is_refused)
{
	struct ibv_flow_spec_gre tunnel = { IBV_FLOW_SPEC_GRE, sizeof(tunnel) };
	struct ibv_flow_spec_eth cut = { IBV_FLOW_SPEC_ETH, 8 };

	create_qp(&a);
	assert_fails(RULE(a.qp, ours), EOPNOTSUPP);
	open_raw_pair();
	assert_fails(RULE(b.qp, tunnel), EOPNOTSUPP);
	assert_fails(RULE(b.qp, cut), EINVAL);
	assert_int_equal(post(a.qp, request(IBV_WR_RDMA_WRITE, NULL, 0)), EINVAL);
	build((struct shape){ 0 });
	assert_int_equal(send_frame(1515, 0).status, IBV_WC_LOC_LEN_ERR);
	bring_up(a.qp, 0, IBV_QPS_RTS);
	assert_int_equal(send_frame(13, 0).status, IBV_WC_LOC_LEN_ERR);
}

#define QUEUES 4

/* The key that Microsoft's description of RSS uses. */
static uint8_t secret[40] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
			      0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
			      0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
			      0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };

static uint32_t toeplitz(const uint8_t *input, unsigned int size)
{
	uint32_t hash = 0;

	for (unsigned int bit = 0; bit < 8 * size; bit++)
		for (unsigned int at = bit; input[bit / 8] & 0x80 >> bit % 8 && at < bit + 32; at++)
			hash ^= (uint32_t)(secret[at / 8] >> (7 - at % 8) & 1) << (31 - (at - bit));
	return hash;
}

static int move_wq(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(wq, &(struct ibv_wq_attr){ IBV_WQ_ATTR_STATE, state });
}

static struct ibv_wq *open_wq(uint32_t first_slot)
{
	struct ibv_wq *wq =
		ibv_create_wq(rig.context, &(struct ibv_wq_init_attr){ NULL, IBV_WQT_RQ, DEPTH, 1,
								       rig.pd, b.cq });

	assert_non_null(wq);
	assert_ok(move_wq(wq, IBV_WQS_RDY));
	for (uint32_t i = first_slot; i < first_slot + DEPTH; i++) {
		struct ibv_sge sge = span(&b, (size_t)SLOT * i, SLOT);
		struct ibv_recv_wr *bad, wr = { i, NULL, &sge, 1 };

		assert_ok(ibv_post_wq_recv(wq, &wr, &bad));
	}
	return wq;
}

static struct ibv_qp *rss_qp(struct ibv_rwq_ind_table *table, uint64_t fields, uint8_t key_size)
{
	return ibv_create_qp_ex(
		rig.context,
		&(struct ibv_qp_init_attr_ex){
			.qp_type = IBV_QPT_RAW_PACKET,
			.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
				     IBV_QP_INIT_ATTR_RX_HASH,
			.pd = rig.pd,
			.rwq_ind_tbl = table,
			.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, key_size, secret, fields } });
}

TEST(rss_gives_each_frame_to_the_queue_that_its_toeplitz_hash_names)
{
	struct ibv_wq *wqs[QUEUES];

	/* The first example in that description. */
	assert_int_equal(
		toeplitz((uint8_t[]){ 66, 9, 149, 187, 161, 142, 100, 80, 0x0a, 0xea, 0x06, 0xe6 },
			 12),
		0x51ccc178);
	open_raw(&a);
	for (uint32_t i = 0; i < QUEUES; i++)
		wqs[i] = open_wq(i * DEPTH);

	struct ibv_rwq_ind_table *table = ibv_create_rwq_ind_table(
		rig.context, &(struct ibv_rwq_ind_table_init_attr){ 2, wqs });

	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		uint64_t addresses = ipv6 ? IBV_RX_HASH_SRC_IPV6 | IBV_RX_HASH_DST_IPV6
					  : IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4;
		struct ibv_qp *qp = rss_qp(
			table, addresses | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP, 40);
		struct ibv_flow *flow = RULE(qp, ours);
		unsigned int used = 0;

		for (uint16_t port = 2000; port < 2024; port++) {
			uint32_t length = send_shape(
				(struct shape){ .port = port, .ipv6 = ipv6, .payload = 50 });
			uint32_t queue =
				toeplitz(a.buffer + (ipv6 ? 22 : 26), ipv6 ? 36 : 12) % QUEUES;
			struct ibv_wc wc = done(b.cq);

			assert_true(wc.qp_num == wqs[queue]->wq_num && wc.wr_id / DEPTH == queue);
			assert_memory_equal(b.buffer + SLOT * wc.wr_id, a.buffer, length);
			used |= 1U << queue;
		}
		assert_int_equal(used, (1 << QUEUES) - 1);
		assert_true(ibv_destroy_rwq_ind_table(table) == EBUSY &&
			    ibv_destroy_wq(wqs[0]) == EBUSY);
		assert_true(!ibv_destroy_flow(flow) && !ibv_destroy_qp(qp));
	}
	assert_fails(rss_qp(table, IBV_RX_HASH_SRC_IPV4, 39), EINVAL);
	assert_fails(rss_qp(table, IBV_RX_HASH_IPSEC_SPI, 40), EOPNOTSUPP);
	assert_ok(ibv_destroy_rwq_ind_table(table));
	assert_ok(ibv_destroy_wq(wqs[0]));
}

TEST(a_work_queue_in_error_flushes_and_needs_a_reset)
{
	struct ibv_wq *wq = open_wq(0);

	assert_ok(move_wq(wq, IBV_WQS_ERR));
	for (uint32_t i = 0; i < DEPTH; i++)
		assert_int_equal(expect(b.cq, IBV_WC_WR_FLUSH_ERR).wr_id, i);
	assert_int_equal(move_wq(wq, IBV_WQS_RDY), EINVAL);
	assert_true(!move_wq(wq, IBV_WQS_RESET) && !move_wq(wq, IBV_WQS_RDY) &&
		    wq->state == IBV_WQS_RDY);
	assert_int_equal(ibv_destroy_cq(b.cq), EBUSY);
}

TEST(a_rule_tags_its_frames_and_counts_them)
{
	struct ibv_cq_ex *cq = ibv_create_cq_ex(
		rig.context,
		&(struct ibv_cq_init_attr_ex){ 100, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG });
	struct ibv_counters *counters =
		ibv_create_counters(rig.context, &(struct ibv_counters_init_attr){ 0 });
	struct ibv_counter_attach_attr packets = { IBV_COUNTER_PACKETS, 0 },
				       bytes = { IBV_COUNTER_BYTES, 2 };
	struct ibv_flow_spec_action_tag tag = { IBV_FLOW_SPEC_ACTION_TAG, sizeof(tag), 0xabcde };
	struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count),
						      counters };
	uint8_t specs[sizeof(ours) + sizeof(tag) + sizeof(count)];
	uint64_t values[3], sent = 0;

	b.cq = ibv_cq_ex_to_cq(cq);
	open_raw_pair();
	assert_true(!ibv_attach_counters_point_flow(counters, &packets, NULL) &&
		    !ibv_attach_counters_point_flow(counters, &bytes, NULL));
	assert_int_equal(ibv_read_counters(counters, values, 3, 0), EINVAL);
	memcpy(mempcpy(mempcpy(specs, &ours, sizeof(ours)), &tag, sizeof(tag)), &count,
	       sizeof(count));

	struct ibv_flow *flow = RULE(b.qp, specs, .num_of_specs = 3);

	assert_non_null(flow);
	for (uint16_t i = 0; i < 5; i++) {
		sent += send_shape((struct shape){ .payload = 100 + i });
		for (double began = seconds(); ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });)
			assert_true(seconds() - began < 10);
		assert_int_equal(ibv_wc_read_flow_tag(cq), tag.tag_id);
		ibv_end_poll(cq);
	}
	assert_ok(ibv_read_counters(counters, values, 3, 0));
	assert_true(values[0] == 5 && !values[1] && values[2] == sent);
	assert_true(ibv_attach_counters_point_flow(counters, &bytes, NULL) == EBUSY &&
		    ibv_destroy_counters(counters) == EBUSY);
	assert_true(!ibv_destroy_flow(flow) && !ibv_destroy_counters(counters));
}
