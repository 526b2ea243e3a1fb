#include "parties.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/gate/state.h"
#include "engine/qp.h"
#include "holds.h"
#include "wire/transport.h"

#define WIRE_ROOM 256
/* Few enough that the retries never run out. */
#define MAX_FAULTS 5
#define MAX_STEPS 100000

struct engine engines[ENGINES];
struct key_table party_keys;
const struct route party_route = { .link = LINK_UDP };

static struct {
	struct frame_on_wire {
		uint32_t size;
		uint8_t bytes[MAX_HEADER_SIZE + MIN_MTU + 2 * ICRC_SIZE];
	} frames[WIRE_ROOM], first_frames[WIRE_ROOM];
	uint32_t count, faults, remembered;
	bool (*passes)(const struct packet *packet);
	enum qp_kind kind;
	struct qp *to_hold; /* or NULL */
	uint32_t holds;
} wire;

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	require(wire.count < WIRE_ROOM, "the parties' wire is full");
	*buffer = (struct tx_buffer){ wire.frames[wire.count].bytes +
				      opcodes[packet->opcode].header_size };
}

static void commit(struct link *link, const struct packet *packet)
{
	(void)link;
	trace("QP %#x sends %s, PSN %#x, to %#x", packet->src_qp, packet_name(packet), packet->psn,
	      packet->dest_qp);
	require(!wire.to_hold || packet->src_qp != qp_number(wire.to_hold) ||
			!qp_is_held(wire.to_hold),
		"QP %#x is held, and sends %s", packet->src_qp, packet_name(packet));
	if (wire.passes && !wire.passes(packet))
		return;
	transport_build(wire.frames[wire.count].bytes, packet);
	wire.frames[wire.count++].size = transport_size(packet);
	if (wire.remembered < WIRE_ROOM)
		wire.first_frames[wire.remembered++] = wire.frames[wire.count - 1];
}

static bool has_fault(void)
{
	return wire.faults < MAX_FAULTS && one_in(25) && ++wire.faults;
}

static void deliver(const struct frame_on_wire *frame)
{
	struct packet packet;

	require(!transport_parse(&packet, frame->bytes, frame->size) &&
			(packet.opcode & SERVICE_MASK) == qp_kinds[wire.kind].service,
		"a party's packet is malformed");
	packet.route = &party_route;
	engine_receive(&engines[qpn_lane_id(transport_destination(frame->bytes)) - 1], &packet);
}

void parties_replay(void)
{
	uint32_t count = wire.remembered;

	for (uint32_t i = 0; i < count; i++) {
		deliver(&wire.first_frames[i]);
		/* The answers would only fill the wire. */
		wire.count = 0;
	}
}

void parties_censor(bool (*passes)(const struct packet *packet))
{
	wire.passes = passes;
}

void parties_calm(void)
{
	wire.faults = MAX_FAULTS;
}

/* The faults are, in turn, that a packet overtakes others, is repeated, and is lost. */
static void deliver_one(void)
{
	uint32_t place = has_fault() ? between(0, wire.count - 1) : 0;
	struct frame_on_wire frame = wire.frames[place];

	if (!has_fault())
		memmove(&wire.frames[place], &wire.frames[place + 1],
			(--wire.count - place) * sizeof(frame));
	if (!has_fault())
		deliver(&frame);
}

static void take_liberties(uint32_t index)
{
	static struct hostile_engine hostiles[ENGINES];
	static struct hostile_card cards[ENGINES];
	static struct gates gates[ENGINES];

	cards[index] = (struct hostile_card){ .hostility.liberties = between(1, ALL_LIBERTIES) };
	cards[index].hostility.seed = random_bits();
	memset(&hostiles[index], 0, offsetof(struct hostile_engine, completions));
	engines[index].gates = &gates[index];
	gates_take_liberties(&engines[index], &hostiles[index], &cards[index]);
}

void parties_begin(enum qp_kind kind)
{
	static const struct link_ops ops = { reserve, commit };
	static const struct link_caps caps = { DELIVERY_BY_ACKS, .window = 8192 };
	static struct link link = { &ops, &caps };
	static struct counters counters;
	bool hostile = one_in(4);

	wire.count = wire.faults = wire.holds = wire.remembered = 0;
	wire.passes = NULL;
	wire.to_hold = NULL;
	wire.kind = kind;
	for (uint32_t i = 0; i < ENGINES; i++) {
		memset(&engines[i], 0, offsetof(struct engine, qps));
		engine_init(&engines[i], i + 1, &counters);
		engines[i].now = world.now;
		engines[i].links[LINK_UDP] = &link;
		if (hostile)
			take_liberties(i);
	}
}

void parties_hold(struct party *party, struct engine *engine)
{
	static struct gates plain;

	if (!engine->gates)
		engine->gates = &plain;
	engine->gates->packet_store = holds_new_store(0);
	wire.to_hold = &party->qp;
	parties_calm();
}

/* Each hold may cost the peer a retry. Returns whether the QP is held. */
static bool hold_at_times(struct qp *qp)
{
	if (qp_is_held(qp) && one_in(12)) {
		trace("QP %#x is released", qp_number(qp));
		engine_release(qp);
	} else if (!qp_is_held(qp) && wire.holds < MAX_FAULTS && one_in(10)) {
		trace("QP %#x is held", qp_number(qp));
		engine_hold(qp);
		wire.holds++;
		totals.holds++;
	}
	return qp_is_held(qp);
}

/* Returns when the engine has something to do. */
static nanos run_engine(struct engine *engine)
{
	engine->now = world.now;
	timers_run(&engine->timers, world.now);
	if (!wire.count || one_in(2))
		engine_transmit(engine);
	if (engine_has_work(engine) || timers_due(&engine->timers, world.now))
		return world.now;
	return list_empty(&engine->timers.running) ? NEVER : engine->timers.next;
}

void parties_run(bool (*take_turns)(void))
{
	for (int steps = 0; steps < MAX_STEPS; steps++) {
		nanos next = wire.to_hold && hold_at_times(wire.to_hold) ? world.now : NEVER;

		if (wire.count)
			deliver_one();
		for (struct engine *engine = engines; engine < engines + ENGINES; engine++) {
			nanos own = run_engine(engine);

			next = MIN(next, own);
		}
		if (take_turns() && !wire.count && next == NEVER)
			return;
		if (!wire.count && next != NEVER)
			world.now = MAX(world.now, next);
	}
	fail("the parties make no progress");
}

static void unexpected_event(struct qp *qp, enum ibv_event_type event)
{
	fail("QP %#x has event %d", qp_number(qp), event);
}

void party_open(struct party *party, struct engine *engine, uint32_t index)
{
	memset(party, 0, offsetof(struct party, memory));
	party->region = (struct region){ (index + 1) << KEY_TAG_BITS,
					 IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS,
					 party,
					 0,
					 sizeof(party->memory),
					 (uintptr_t)party->memory,
					 .is_private = true };
	*key_place(&party_keys, party->region.key) = &party->region;
	cq_init(&party->cq, party->cqes, ARRAY_SIZE(party->cqes) - 1);
	party->srq = (struct srq){ .queue = { (char *)party->receives, sizeof(party->receives[0]),
					      REQUESTS, 1 },
				   .pd = party };
	party->qp = (struct qp){ .who = { &party_keys, party },
				 .kind = wire.kind,
				 .send_cq = &party->cq.sink,
				 .sq = { (char *)party->sends, sizeof(party->sends[0]),
					 RENDEZVOUS_WQES, 1 },
				 .recv_cq = &party->cq.sink,
				 .srq = &party->srq,
				 .srq_copy = (void *)party->receives[REQUESTS],
				 .tagged = &party->tagged,
				 .raise = unexpected_event };
	qp_attach(engine, &party->qp, index);
	qp_give_resources(&party->qp, party->resources, MIN_RESOURCES);
	random_bytes(party->memory[0], sizeof(party->memory));
	memcpy(party->wanted, party->memory, sizeof(party->memory));
}

struct ibv_qp_attr party_attributes(void)
{
	struct ibv_qp_attr attr = {
		IBV_QPS_RTS,	    .path_mtu = IBV_MTU_256, .qp_access_flags = REMOTE_RIGHTS,
		.min_rnr_timer = 1, .timeout = 12,	     .retry_cnt = 7,
		.rnr_retry = 7
	};

	if (wire.to_hold)
		attr.timeout = 0;
	attr.sq_psn = attr.rq_psn = PSN_MASK - between(0, 60);
	attr.max_rd_atomic = attr.max_dest_rd_atomic = (uint8_t)(1 << between(0, 2));
	return attr;
}

void party_connect(struct party *party, struct ibv_qp_attr attr, uint32_t dest_qp)
{
	attr.dest_qp_num = dest_qp;
	qp_modify(&party->qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT, &party_route);
}

struct ibv_sge party_place(const struct party *party, uint32_t place, uint32_t length)
{
	return (struct ibv_sge){ (uint64_t)place * PLACE_SIZE, length, party->region.key };
}

struct send_wqe *party_post(struct party *party, enum wqe_op op, uint32_t place, uint32_t length)
{
	struct send_wqe *wqe = wq_at(&party->qp.sq, party->qp.sq.head++);

	*wqe = (struct send_wqe){ place, op, WQE_SIGNALLED, 1, .length = length };
	wqe->sge[0] = party_place(party, place, length);
	return wqe;
}

void party_post_receive(struct party *party, uint32_t place)
{
	struct recv_wqe *wqe = wq_at(&party->srq.queue, party->srq.queue.head++);

	*wqe = (struct recv_wqe){ place, 1, PLACE_SIZE };
	wqe->sge[0] = party_place(party, place, PLACE_SIZE);
}

bool party_take(struct party *party, struct cqe *cqe)
{
	const struct cqe *next = cq_peek(&party->cq);

	if (!next)
		return false;
	*cqe = *next;
	cq_pop(&party->cq, next);
	return true;
}

bool party_poll(struct party *party, struct cqe *cqe)
{
	if (!party_take(party, cqe))
		return false;
	require(!cqe->wc.status, "at %#x, request %u completes with status %d",
		qp_number(&party->qp), (uint32_t)cqe->wc.wr_id, cqe->wc.status);
	return true;
}

void party_check_memory(const struct party *party)
{
	require(!memcmp(party->memory, party->wanted, sizeof(party->memory)),
		"at %#x, the memory is wrong", qp_number(&party->qp));
}
