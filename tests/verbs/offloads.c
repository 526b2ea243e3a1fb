/* CQ moderation, ECE, and checksums and TSO on UD QPs. */
#include <arpa/inet.h>

#include "rig.h"

#define SLOT 2048
/* IP over InfiniBand, IPv4 and TCP. */
#define HEADERS (4 + 20 + 20)
#define MSS 900
#define STREAM 10000

static int moderate(uint16_t count, uint16_t period)
{
	return ibv_modify_cq(
		a.cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { count, period } });
}

static void take_event(void)
{
	struct ibv_cq *cq;
	void *context;

	assert_true(readable(rig.channel->fd, 10000));
	assert_ok(ibv_get_cq_event(rig.channel, &cq, &context));
	ibv_ack_cq_events(cq, 1);
}

static void complete_one(void)
{
	post_op(IBV_WR_RDMA_WRITE, 0, 8);
	done(a.cq);
}

static double seconds_to_event(int completions)
{
	double began = seconds();

	assert_ok(ibv_req_notify_cq(a.cq, 0));
	for (int i = 0; i < completions; i++)
		complete_one();
	take_event();
	return seconds() - began;
}

TEST(a_moderated_cq_raises_its_event_at_the_count_or_after_the_period)
{
	open_pair();
	assert_ok(moderate(3, 60000));
	assert_true(seconds_to_event(1) >= 0.06 && seconds_to_event(2) >= 0.06);
	/* A busy machine can make any event late, but only the count can make one early. */
	for (int late = 0; seconds_to_event(3) >= 0.06; late++)
		assert_true(late < 100);
}

TEST(an_event_that_is_held_back_outlives_its_qp)
{
	open_pair();
	assert_ok(moderate(100, 60000));
	assert_ok(ibv_req_notify_cq(a.cq, 0));
	complete_one();
	assert_ok(ibv_destroy_qp(a.qp));
	take_event();
	assert_int_equal(ibv_modify_cq(a.cq, &(struct ibv_modify_cq_attr){ 2 }), EINVAL);
}

TEST(ece_names_the_vendor_and_accepts_no_option)
{
	struct ibv_ece ece = { 0 };

	create_qp(&a);
	assert_ok(ibv_query_ece(a.qp, &ece));
	assert_true(ece.vendor_id == rig.device.vendor_id && !ece.options);
	ece.options = 0x30;
	assert_ok(ibv_set_ece(a.qp, &ece));
	assert_int_equal(ece.options, 0);
	ece.vendor_id++;
	assert_int_equal(ibv_set_ece(a.qp, &ece), EINVAL);
}

static const uint8_t headers[HEADERS] = { 8,   0,   0,	  0,  0x45, 0,		 0,   140,
					  0,   1,   0x40, 0,  64,   IPPROTO_TCP, 0,   0,
					  198, 51,  100,  7,  198,  51,		 100, 9,
					  3,   232, 0,	  99, 0,    0,		 0,   0,
					  0,   0,   0,	  1,  0x50, 0x18,	 255, 255 };

static uint32_t sum_of(uint32_t sum, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		sum += (uint32_t)bytes[i] << (i % 2 ? 0 : 8);
	return sum % 0xffff;
}

/* Takes a datagram, and checks its IP packet. Returns that. */
static const uint8_t *take_packet(const uint8_t *payload, uint32_t length)
{
	struct ibv_wc wc = done(b.cq);
	const uint8_t *ip = b.buffer + wc.wr_id * SLOT + GRH + 4;

	assert_int_equal(wc.byte_len, GRH + HEADERS + length);
	assert_true(wc.wc_flags & IBV_WC_IP_CSUM_OK);
	assert_int_equal(ip[2] << 8 | ip[3], 40 + length);
	assert_int_equal(sum_of(0, ip, 20), 0);
	assert_int_equal(sum_of(IPPROTO_TCP + 20 + length, ip + 12, 28 + length), 0);
	assert_memory_equal(ip + 40, payload, length);
	return ip;
}

static struct ibv_send_wr open_datagrams(enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = request(opcode, sge, 0);

	rig.init.qp_type = IBV_QPT_UD;
	rig.init.comp_mask |= IBV_QP_INIT_ATTR_MAX_TSO_HEADER;
	rig.init.max_tso_header = HEADERS + 3;
	open_pair();
	for (uint32_t i = 0; i < DEPTH; i++)
		assert_ok(post_recv(b.qp, i, span(&b, (size_t)i * SLOT, SLOT)));
	wr.wr.ud.ah = make_ah();
	wr.wr.ud.remote_qpn = b.qp->qp_num;
	wr.wr.ud.remote_qkey = QKEY;
	return wr;
}

TEST(a_datagram_gets_its_checksums_only_on_request)
{
	struct ibv_sge sge = span(&a, 0, HEADERS + 100);
	struct ibv_send_wr wr = open_datagrams(IBV_WR_SEND, &sge);

	assert_true(rig.device.device_cap_flags & IBV_DEVICE_UD_IP_CSUM);
	memcpy(a.buffer, headers, HEADERS);
	assert_ok(post(a.qp, wr));
	assert_false(done(b.cq).wc_flags & IBV_WC_IP_CSUM_OK);
	assert_memory_equal(b.buffer + GRH, a.buffer, sge.length);
	wr.send_flags |= IBV_SEND_IP_CSUM;
	assert_ok(post(a.qp, wr));
	take_packet(a.buffer + HEADERS, 100);
	assert_memory_equal(a.buffer, headers, HEADERS);
}

TEST(tso_cuts_a_stream_into_datagrams)
{
	struct ibv_sge sge = span(&a, 0, STREAM);
	struct ibv_send_wr wr = open_datagrams(IBV_WR_TSO, &sge);

	wr.tso.hdr = (void *)headers;
	wr.tso.hdr_sz = HEADERS;
	wr.tso.mss = MSS;
	assert_ok(post(a.qp, wr));
	assert_int_equal(done(a.cq).opcode, IBV_WC_TSO);
	for (uint32_t offset = 0; offset < STREAM; offset += MSS) {
		bool last = STREAM - offset <= MSS;
		const uint8_t *ip = take_packet(a.buffer + offset, last ? STREAM - offset : MSS);

		assert_int_equal(ip[26] << 8 | ip[27], offset);
		assert_int_equal(ip[33], last ? 0x18 : 0x10);
	}
	wr.tso.hdr_sz = HEADERS - 1;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_LOC_QP_OP_ERR);
	reconnect();
	wr.tso.hdr_sz = HEADERS;
	wr.tso.mss = 5000;
	assert_ok(post(a.qp, wr));
	expect(a.cq, IBV_WC_LOC_LEN_ERR);
}
