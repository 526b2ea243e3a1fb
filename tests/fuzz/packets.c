/* Frames and packets: through their parsers and the offloads, and then into a live engine. */
#include "engine/engine.h"
#include "engine/qp.h"
#include "fuzz.h"
#include "wire/icrc.h"
#include "wire/offload.h"
#include "wire/transport.h"

#define MEMORY 2048
#define KEY 0x100
#define DEPTH 4
#define QPS 3

static struct engine engine;
static struct key_table keys;
static struct counters counters;
static struct region region;
static struct cqe cqes[64];
static struct cq cq;
static struct qp qps[QPS];
static uint64_t sends[DEPTH][20], recvs[QPS][DEPTH][4];
static uint8_t outgoing[MAX_FRAME_SIZE];
static const struct route route = { .link = LINK_UDP };

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	require(packet->length <= MAX_MTU);
	*buffer = (struct tx_buffer){ outgoing + MAX_HEADER_SIZE };
}

static void commit(struct link *link, const struct packet *packet)
{
	(void)link;
	transport_build(outgoing, packet);
}

static void ignore_event(struct qp *qp, enum ibv_event_type event)
{
	(void)qp;
	(void)event;
}

static void open_qp(uint32_t index, enum service service)
{
	struct ibv_qp_attr attr = {
		IBV_QPS_RTS,	    .path_mtu = IBV_MTU_256, .qp_access_flags = 15,
		.max_rd_atomic = 2, .max_dest_rd_atomic = 2, .timeout = 12,
		.retry_cnt = 3,	    .rnr_retry = 1
	};
	struct qp *qp = &qps[index];

	*qp = (struct qp){ .who = { &keys, &region },
			   .service = service,
			   .send_cq = &cq,
			   .recv_cq = &cq,
			   .raise = ignore_event,
			   .sq = { (char *)sends, sizeof(sends[0]), DEPTH },
			   .rq = { (char *)recvs[index], sizeof(recvs[0][0]), DEPTH } };
	qp_attach(&engine, qp, index);
	qp_modify(qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &route);
	while (qp->rq.head < DEPTH - 1) {
		struct recv_wqe *wqe = wq_at(&qp->rq, qp->rq.head++);

		*wqe = (struct recv_wqe){ .num_sge = 1, .length = 600 };
		wqe->sge[0] = (struct ibv_sge){ MEMORY - 600, 600, KEY };
	}
}

/* An RC QP with a request of each kind in flight, a UC and a UD one. */
static void open_engine(uint8_t *memory)
{
	static const uint8_t ops[DEPTH] = { WQE_READ, WQE_FETCH_ADD, WQE_SEND, WQE_WRITE };
	static const struct link_ops link_ops = { reserve, commit };
	static const struct link_caps caps = { DELIVERY_BY_ACKS, .window = 8192 };
	static struct link link = { &link_ops, &caps };

	memset(&engine, 0, offsetof(struct engine, qps));
	engine_init(&engine, 0, &counters);
	engine.links[LINK_UDP] = &link;
	engine.port.mtu = IBV_MTU_256;
	region = (struct region){
		.key = KEY, .access = 15, .pd = &region, .length = MEMORY, .base = (uintptr_t)memory
	};
	*key_place(&keys, KEY) = &region;
	cq = (struct cq){ .entries = cqes, .capacity = 63 };
	open_qp(0, SERVICE_RC);
	open_qp(1, SERVICE_UC);
	open_qp(2, SERVICE_UD);
	for (int i = 0; i < DEPTH; i++) {
		struct send_wqe *wqe = wq_at(&qps[0].sq, qps[0].sq.head++);

		*wqe = (struct send_wqe){ .op = ops[i],
					  .flags = WQE_SIGNALLED,
					  .num_sge = 1,
					  .length = ops[i] == WQE_FETCH_ADD ? 8 : 520 };
		wqe->sge[0] = (struct ibv_sge){ MEMORY - wqe->length, wqe->length, KEY };
	}
	engine_doorbell(&qps[0]);
}

static void take_packet(const struct record *record)
{
	struct packet packet;

	if (transport_parse(&packet, record->bytes, record->size))
		return;
	icrc_check_blind(&(struct icrc_flow){ 0 }, record->bytes, record->size,
			 &(struct route){ .dgid = gid_from_ipv4("abcd") }, &(struct envelope){ 0 });
	/* Mostly past the first checks, which chance would seldom get by. */
	if (record->kind & 0x10) {
		packet.pkey = DEFAULT_PKEY;
		packet.dest_qp %= QPS;
		packet.psn %= 16;
		packet.rkey = packet_traits(&packet) & HAS_DETH ? 0 : KEY;
		packet.va %= 2 * MEMORY;
	}
	packet.route = &route;
	engine_receive(&engine, &packet);
}

static void take_frame(const struct record *record)
{
	static uint8_t segment[2 * MAX_FRAME_SIZE];
	uint32_t headers = offload_header_size(record->bytes, record->size), mss = record->kind;
	struct packet packet;
	struct frame frame;
	struct route from;

	frame_parse(&frame, &from, &packet, record->bytes, record->size);
	if (record->size >= GRH_SIZE)
		network_parse_grh(&from, record->bytes);
	offload_verify(record->bytes, record->size);
	for (uint32_t offset = 0; headers && headers + offset < record->size && offset < 4 * mss;
	     offset += mss)
		require(offload_segment(segment, record->bytes, record->size, offset, mss) <=
			headers + mss);
	offload_checksum(record->bytes, record->size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	/* On the heap, where the sanitizer guards both of its ends. */
	uint8_t *memory = calloc(1, MEMORY);

	open_engine(memory);
	for (struct record record = { 0 }; next_record(&data, &size, &record);) {
		(record.kind & 0x80 ? take_frame : take_packet)(&record);
		engine.now += (nanos)(record.kind & 7) * 4 * MILLISECOND;
		timers_run(&engine.timers, engine.now);
		if (record.kind & 8)
			engine_transmit(&engine);
		/* No request completes twice. */
		require(cq_count(&cq) <= DEPTH + QPS * (DEPTH - 1));
	}
	free(memory);
	return 0;
}
