/* Frames and packets: through their parsers and the offloads, and then into a live engine. */
#include "engine/dc_state.h"
#include "engine/engine.h"
#include "engine/qp.h"
#include "engine/tag_matching.h"
#include "engine/xrc_responder.h"
#include "fuzz.h"
#include "queue/cq.h"
#include "queue/tag_list.h"
#include "wire/icrc.h"
#include "wire/offload.h"
#include "wire/rss.h"
#include "wire/transport.h"

#define MEMORY 2048
#define KEY 0x100
#define DEPTH 4
#define TAGS 2

/* The QPs' numbers. The last stands for an XRC SRQ. */
enum {
	RC,
	UC,
	UD,
	TAGGED,
	XRC_SENDER,
	DC_INITIATOR,
	DC_TARGET,
	XRC_SRQ,
	QPS
};
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | RKEY_RIGHTS)

static struct engine engine;
static struct key_table keys;
static struct counters counters;
static struct region region;
static struct cqe cqes[64];
static struct cq cq;
static struct qp qps[QPS];
static uint64_t sends[QPS][DEPTH][24], recvs[QPS][DEPTH][4], taken[4];
static struct resource resources[QPS][MIN_RESOURCES];
static struct tagged_message tagged;
static struct srq srqs[QPS];
static struct xrc_engine xrc;
static struct dc_initiator initiator;
static struct dc_target dc_target;
static struct xrc_target targets[MAX_XRC_TARGETS];
static const struct ibv_qp_attr attr = {
	IBV_QPS_RTS,	    .path_mtu = IBV_MTU_256, .qp_access_flags = RIGHTS,
	.max_rd_atomic = 2, .max_dest_rd_atomic = 2, .timeout = 12,
	.retry_cnt = 3,	    .rnr_retry = 1
};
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

static void open_qp(uint32_t index, enum qp_kind kind)
{
	struct qp *qp = &qps[index];

	*qp = (struct qp){ .who = { &keys, &region },
			   .kind = kind,
			   .send_cq = &cq.sink,
			   .recv_cq = &cq.sink,
			   .raise = ignore_event,
			   .sq = { (char *)sends[index], sizeof(sends[0][0]), DEPTH },
			   .rq = { (char *)recvs[index], sizeof(recvs[0][0]), DEPTH } };
	if (kind == QP_DC_INITIATOR)
		qp->initiator = memset(&initiator, 0, sizeof(initiator));
	if (kind == QP_DC_TARGET)
		qp->target = memset(&dc_target, 0, offsetof(struct dc_target, responders[2]));
	qp_attach(&engine, qp, index);
	memset(resources[index], 0, sizeof(resources[index]));
	qp_give_resources(qp, resources[index], MIN_RESOURCES);
	qp_modify(qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &route);
	while (qp->rq.head < DEPTH - 1) {
		struct recv_wqe *wqe = wq_at(&qp->rq, qp->rq.head++);

		*wqe = (struct recv_wqe){ .num_sge = 1, .length = 600 };
		wqe->sge[0] = (struct ibv_sge){ MEMORY - 600, 600, KEY };
	}
}

static void post_each_kind(struct qp *qp)
{
	static const uint8_t ops[DEPTH] = { WQE_READ, WQE_FETCH_ADD, WQE_SEND, WQE_WRITE };

	for (int i = 0; i < DEPTH; i++) {
		struct send_wqe *wqe = wq_at(&qp->sq, qp->sq.head++);

		*wqe = (struct send_wqe){ .op = ops[i],
					  .flags = WQE_SIGNALLED,
					  .num_sge = 1,
					  .length = ops[i] == WQE_FETCH_ADD ? 8 : 520 };
		wqe->sge[0] = (struct ibv_sge){ MEMORY - wqe->length, wqe->length, KEY };
		*wq_dc_peer(&qp->sq, wqe) = (struct dc_peer){ .route = route, .qpn = i / 3 };
	}
	engine_doorbell(qp);
}

/* The QP's receives become those of an SRQ. */
static struct srq *share_receives(uint32_t index)
{
	srqs[index] = (struct srq){ .queue = qps[index].rq, .pd = &region };
	wq_reset(&qps[index].rq);
	qps[index].srq_copy = (void *)taken;
	return qps[index].srq = &srqs[index];
}

static void open_tags(void)
{
	static struct tag_list *tags;

	free(tags);
	tagged = (struct tagged_message){ 0 };
	qps[TAGGED].tagged = &tagged;
	tags = share_receives(TAGGED)->tags =
		calloc(1, sizeof(*tags) + TAGS * sizeof(struct tag_entry));
	tag_list_init(tags, TAGS);
	for (uint64_t tag = 0; tag < TAGS; tag++)
		tag_list_add(tags, &(struct tag_entry){
					   .tag = tag, 3, .sge = { MEMORY - 600, 600, KEY } });
}

static void ignore_news(struct engine *in, uint32_t target)
{
	(void)in;
	(void)target;
}

static void open_xrc(void)
{
	struct xrc_target *target = &targets[FIRST_XRC_TARGET];

	share_receives(XRC_SRQ)->domain = 1;
	srqs[XRC_SRQ].cq = &cq.sink;
	wq_take_number(&srqs[XRC_SRQ].completions, QUEUE_OF_SRQ);
	qps[XRC_SRQ].state = IBV_QPS_RESET;
	*target = (struct xrc_target){ (union xrc_progress){ .state = IBV_QPS_RTS }.word,
				       .domain = 1 };
	xrc_write_settings(target, &(struct xrc_settings){ attr, route });
	memset(&xrc.responders[FIRST_XRC_TARGET], 0, sizeof(xrc.responders[0]));
	xrc.srqs[1] = NULL;
	xrc.count = xrc.last_srq = 0;
	xrc.targets = targets;
	xrc.keys = &keys;
	xrc.announce = ignore_news;
	engine.xrc = &xrc;
	xrc_add_srq(&engine, &srqs[XRC_SRQ]);
}

/* A QP of each type. Those of RC, XRC and DC have a request of each kind in flight. */
static void open_engine(uint8_t *memory)
{
	static const struct link_ops link_ops = { reserve, commit };
	static const struct link_caps caps = { DELIVERY_BY_ACKS, .window = 8192 };
	static const uint8_t kinds[QPS] = { [UC] = QP_UC,
					    [UD] = QP_UD,
					    [XRC_SENDER] = QP_XRC_SEND,
					    [DC_INITIATOR] = QP_DC_INITIATOR,
					    [DC_TARGET] = QP_DC_TARGET,
					    [XRC_SRQ] = QP_XRC_SEND };
	static struct link link = { &link_ops, &caps };

	memset(&engine, 0, offsetof(struct engine, qps));
	engine_init(&engine, 0, &counters);
	engine.links[LINK_UDP] = &link;
	engine.port.mtu = IBV_MTU_256;
	region = (struct region){ .key = KEY,
				  .access = RIGHTS,
				  .pd = &region,
				  .length = MEMORY,
				  .base = (uintptr_t)memory };
	*key_place(&keys, KEY) = &region;
	cq_init(&cq, cqes, 63);
	memset(&queue_table, 0, offsetof(struct queue_table, queues[4 * QPS]));
	asserting = true;
	for (uint32_t index = 0; index < QPS; index++)
		open_qp(index, kinds[index]);
	qps[UD].checks_ip = true;
	open_tags();
	open_xrc();
	post_each_kind(&qps[RC]);
	post_each_kind(&qps[XRC_SENDER]);
	post_each_kind(&qps[DC_INITIATOR]);
	share_receives(DC_TARGET);
	dc_target.capacity = 2;
}

/* Chance would find no nonce and no ticket. */
static void fit_to_dc(struct packet *packet)
{
	const struct qp *initiator_qp = &qps[DC_INITIATOR];
	bool to_initiator = packet_traits(packet) & IS_RESPONSE;

	packet->dest_qp = to_initiator ? DC_INITIATOR : DC_TARGET;
	packet->src_qp %= 4;
	if (packet_traits(packet) & IS_DC_CONTROL) {
		packet->qkey = to_initiator ? initiator.nonce : 0;
		return;
	}
	packet->epoch = to_initiator ? initiator_qp->epoch : packet->epoch % 2;
	packet->path_sum =
		(to_initiator ? initiator_qp : &dc_target.responders[packet->epoch].qp)->path_sum;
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
		packet.dest_qp %= XRC_SRQ;
		if (packet_traits(&packet) & HAS_XRCETH) {
			packet.dest_qp = FIRST_XRC_TARGET;
			packet.srq = srqs[XRC_SRQ].number + !!(record->kind & 0x20);
		}
		packet.psn %= 16;
		packet.rkey = packet_traits(&packet) & HAS_DETH ? 0 : KEY;
		packet.va %= 2 * MEMORY;
		if ((packet.opcode & SERVICE_MASK) == SERVICE_DC)
			fit_to_dc(&packet);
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
	struct frame_layout layout;
	struct flow_key key;

	frame_parse(&frame, &from, &packet, record->bytes, record->size);
	if (record->size >= GRH_SIZE)
		network_parse_grh(&from, record->bytes);
	offload_verify(record->bytes, record->size);
	for (uint32_t offset = 0; headers && headers + offset < record->size && offset < 4 * mss;
	     offset += mss)
		require(offload_segment(segment, record->bytes, record->size, offset, mss) <=
			headers + mss);
	offload_checksum(record->bytes, record->size);
	flow_describe(&key, &layout, record->bytes, record->size);
	rss_hash((uint8_t[RSS_KEY_SIZE]){ 1 }, RSS_FIELDS, &key);
	ipoib_verify(record->bytes, record->size);
	ipoib_checksum(record->bytes, record->size);
	if (mss % 128 && mss % 128 < record->size)
		ipoib_fit_segment(record->bytes, mss % 128, 0, (uint32_t)record->size - mss % 128,
				  UINT16_MAX);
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
		require(cq_count(&cq) <= 3 * DEPTH + QPS * (DEPTH - 1) + 2 * TAGS);
	}
	free(memory);
	return 0;
}
