#include "xrc.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/qp.h"
#include "engine/xrc_responder.h"
#include "wire/transport.h"
#include "world.h"

#define REQUESTS 16
#define LONGEST 1024
#define SRQS 3 /* the first two are in one engine, and each has its own PD */
#define TARGET FIRST_XRC_TARGET
#define WIRE_ROOM 256
/* Few enough that the retries never run out. */
#define MAX_FAULTS 5

/* Each request has its own place in every memory, which shows whose it has touched. */
struct party {
	struct qp qp;
	struct srq srq;
	struct cq cq;
	struct cqe cqes[2 * REQUESTS];
	uint64_t entries[REQUESTS][(sizeof(struct send_wqe) + sizeof(struct ibv_sge)) / 8];
	struct region region;
	uint32_t posted, completed; /* receives, or at the sender requests */
	uint32_t expected[REQUESTS];
	uint64_t memory[REQUESTS][LONGEST / 8], wanted[REQUESTS][LONGEST / 8];
};

static struct {
	struct party sender, receivers[SRQS];
	struct {
		uint32_t size;
		uint8_t bytes[MAX_HEADER_SIZE + MIN_MTU + 2 * ICRC_SIZE];
	} wire[WIRE_ROOM];
	uint32_t on_wire, faults;
} run;

static struct engine engines[3];
static struct xrc_engine xrc_engines[2];
static struct xrc_target targets[TARGET + 1];
static struct key_table keys;
static struct counters counters;
static const struct route route = { .link = LINK_UDP };

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	require(run.on_wire < WIRE_ROOM, "XRC: the wire is full");
	*buffer = (struct tx_buffer){ run.wire[run.on_wire].bytes +
				      opcodes[packet->opcode].header_size };
}

static void commit(struct link *link, const struct packet *packet)
{
	(void)link;
	trace("XRC: sends %s, PSN %#x, to %#x", packet_name(packet), packet->psn, packet->dest_qp);
	transport_build(run.wire[run.on_wire].bytes, packet);
	run.wire[run.on_wire++].size = transport_size(packet);
}

static bool has_fault(void)
{
	return run.faults < MAX_FAULTS && one_in(25) && ++run.faults;
}

static void deliver_one(void)
{
	uint32_t place = has_fault() ? between(0, run.on_wire - 1) : 0;
	__typeof__(run.wire[0]) frame = run.wire[place];
	struct packet packet;

	if (!has_fault())
		memmove(&run.wire[place], &run.wire[place + 1],
			(--run.on_wire - place) * sizeof(frame));
	if (has_fault())
		return;
	require(!transport_parse(&packet, frame.bytes, frame.size) &&
			(packet.opcode & SERVICE_MASK) == SERVICE_XRC,
		"XRC: a packet is malformed");
	packet.route = &route;
	engine_receive(&engines[qpn_lane_id(transport_destination(frame.bytes)) - 1], &packet);
}

static void unexpected_event(struct qp *qp, enum ibv_event_type event)
{
	fail("XRC: QP %#x has event %d", qp_number(qp), event);
}

static void unexpected_news(struct engine *engine, uint32_t target)
{
	fail("XRC: QP %#x has failed in engine %u", target, engine->lane_id);
}

static void open_engines(void)
{
	static const struct link_ops ops = { reserve, commit };
	static const struct link_caps caps = { DELIVERY_BY_ACKS, .window = 8192 };
	static struct link link = { &ops, &caps };

	for (uint32_t i = 0; i < ARRAY_SIZE(engines); i++) {
		memset(&engines[i], 0, offsetof(struct engine, qps));
		engine_init(&engines[i], i + 1, &counters);
		engines[i].links[LINK_UDP] = &link;
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(xrc_engines); i++) {
		struct xrc_engine *xrc = engines[i + 1].xrc = &xrc_engines[i];

		memset(&xrc->responders[TARGET], 0, sizeof(xrc->responders[0]));
		xrc->count = 0;
		xrc->targets = targets;
		xrc->keys = &keys;
		xrc->announce = unexpected_news;
	}
}

static void open_party(struct party *party, struct engine *engine, uint32_t index)
{
	struct work_queue queue = { (char *)party->entries, sizeof(party->entries[0]), REQUESTS,
				    1 };

	party->region = (struct region){ (index + 1) << KEY_TAG_BITS,
					 IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS,
					 party,
					 0,
					 sizeof(party->memory),
					 (uintptr_t)party->memory };
	*key_place(&keys, party->region.key) = &party->region;
	party->cq = (struct cq){ party->cqes, ARRAY_SIZE(party->cqes) - 1 };
	party->srq = (struct srq){
		.queue = queue, .pd = party, .domain = 1, .completions = &party->qp.rq
	};
	party->qp = (struct qp){ .who = { &keys, party },
				 .wire_service = SERVICE_XRC,
				 .send_cq = &party->cq,
				 .sq = queue,
				 .recv_cq = &party->cq,
				 .srq = party == &run.sender ? NULL : &party->srq,
				 .raise = unexpected_event };
	qp_attach(engine, &party->qp, index);
	for (uint32_t word = 0; word < sizeof(party->memory) / 8; word++)
		party->memory[word / (LONGEST / 8)][word % (LONGEST / 8)] = random_bits();
	memcpy(party->wanted, party->memory, sizeof(party->memory));
}

static void connect_both(void)
{
	struct ibv_qp_attr attr = { IBV_QPS_RTS,	   .path_mtu = IBV_MTU_256,
				    .dest_qp_num = TARGET, .qp_access_flags = REMOTE_RIGHTS,
				    .min_rnr_timer = 1,	   .timeout = 12,
				    .retry_cnt = 7,	   .rnr_retry = 7 };

	attr.sq_psn = PSN_MASK - between(0, 60);
	attr.max_rd_atomic = attr.max_dest_rd_atomic = (uint8_t)(1 << between(0, 2));
	qp_modify(&run.sender.qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &route);
	attr.dest_qp_num = qp_number(&run.sender.qp);
	targets[TARGET] = (struct xrc_target){
		(union xrc_progress){ .psn = attr.sq_psn & PSN_MASK, .state = IBV_QPS_RTS }.word,
		.domain = 1
	};
	xrc_write_settings(&targets[TARGET], &(struct xrc_settings){ attr, route });
}

static struct ibv_sge place_in(const struct party *party, uint32_t number, uint32_t length)
{
	return (struct ibv_sge){ (uint64_t)number * LONGEST, length, party->region.key };
}

static void post_request(uint32_t number, struct party *to)
{
	static const uint8_t ops[] = { WQE_SEND,      WQE_SEND_IMM, WQE_WRITE,
				       WQE_WRITE_IMM, WQE_READ,	    WQE_FETCH_ADD };
	struct party *from = &run.sender;
	struct send_wqe *wqe = wq_at(&from->qp.sq, from->qp.sq.head++);

	*wqe = (struct send_wqe){ number, ANY_OF(ops), WQE_SIGNALLED, 1,
				  .remote = { (uint64_t)number * LONGEST, to->region.key,
					      qp_number(&to->qp), 3 } };
	wqe->length = wqe->op == WQE_FETCH_ADD ? 8 : between(0, LONGEST);
	wqe->sge[0] = place_in(from, number, wqe->length);
	if (wqe_awaits_response(wqe))
		memcpy(from->wanted[number], to->memory[number], wqe->length);
	else
		memcpy(to->wanted[number], from->memory[number], wqe->length);
	if (wqe->op == WQE_FETCH_ADD)
		to->wanted[number][0] += 3;
	if (wqe->op != WQE_WRITE && !wqe_awaits_response(wqe))
		to->expected[to->posted++] = number;
	from->expected[from->posted++] = number;
	totals.xrc_requests++;
}

/* Now and then it is late with a receive. */
static void take_turn(struct party *party)
{
	struct work_queue *queue = &party->srq.queue;

	if (party != &run.sender && queue->head < party->posted && one_in(2)) {
		uint32_t number = party->expected[queue->head];
		struct recv_wqe *wqe = wq_at(queue, queue->head++);

		*wqe = (struct recv_wqe){ number, 1, LONGEST };
		wqe->sge[0] = place_in(party, number, LONGEST);
	}
	for (const struct cqe *cqe; (cqe = cq_peek(&party->cq)); cq_pop(&party->cq, cqe))
		require(party->completed < party->posted && !cqe->wc.status &&
				cqe->wc.wr_id == party->expected[party->completed++],
			"XRC: at %#x, request %u completes out of turn, or with status %d",
			qp_number(&party->qp), (uint32_t)cqe->wc.wr_id, cqe->wc.status);
}

static void step(void)
{
	nanos next = NEVER;

	if (run.on_wire)
		deliver_one();
	for (struct engine *engine = engines; engine < engines + ARRAY_SIZE(engines); engine++) {
		engine->now = world.now;
		timers_run(&engine->timers, world.now);
		if (!run.on_wire || one_in(2))
			engine_transmit(engine);
		next = MIN(next, engine_has_work(engine) || timers_due(&engine->timers, world.now)
					 ? world.now
					 : engine->timers.next);
	}
	take_turn(&run.sender);
	for (int i = 0; i < SRQS; i++)
		take_turn(&run.receivers[i]);
	if (!run.on_wire && next != NEVER)
		world.now = MAX(world.now, next);
}

static void check_party(const struct party *party)
{
	require(party->completed == party->posted, "XRC: at %#x, %u of %u requests have completed",
		qp_number(&party->qp), party->completed, party->posted);
	require(!memcmp(party->memory, party->wanted, sizeof(party->memory)),
		"XRC: at %#x, the memory is wrong", qp_number(&party->qp));
}

void xrc_simulate(void)
{
	memset(&run, 0, sizeof(run));
	open_engines();
	open_party(&run.sender, &engines[0], SRQS);
	for (uint32_t i = 0; i < SRQS; i++)
		open_party(&run.receivers[i], &engines[1 + i / 2], i);
	connect_both();
	for (uint32_t number = 0, srq = 0; number < REQUESTS; number++) {
		srq = one_in(2) ? between(0, SRQS - 1) : srq;
		post_request(number, &run.receivers[srq]);
	}
	engine_doorbell(&run.sender.qp);
	for (int steps = 0; steps < 100000 && (run.on_wire || run.sender.completed < REQUESTS);
	     steps++)
		step();
	check_party(&run.sender);
	for (int i = 0; i < SRQS; i++)
		check_party(&run.receivers[i]);
}
