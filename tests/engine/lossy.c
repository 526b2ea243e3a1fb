/* Two engines under a virtual clock, on a link that loses, repeats and reorders packets. */
#include <stdlib.h>

#include "check.h"
#include "engine/engine.h"
#include "engine/pacer.h"
#include "engine/qp.h"
#include "queue/cq.h"

#define MEMORY 65536
#define DEPTH 16
#define SPAN (MEMORY / DEPTH / 2)
#define IN_FLIGHT 4096
#define KEY 0x1234

static struct side {
	struct engine engine;
	struct link link;
	struct counters counters;
	struct qp qp;
	struct resource resources[MIN_RESOURCES];
	struct cq cq;
	struct cqe cqes[64];
	struct region region;
	uint64_t sends[DEPTH][16], recvs[DEPTH][4];
	uint8_t memory[MEMORY];
	struct key_table keys;
} sides[2], *const asker = &sides[0], *const server = &sides[1];

static struct flight {
	struct packet packet;
	struct side *to;
	uint8_t payload[256];
} flights[IN_FLIGHT];

static uint32_t first, last, fault_percent;
static uint32_t sent_of[256];
static uint64_t random_state;
static nanos now;
/* If not 0, the link is full once so many packets have been sent. */
static uint32_t full_at;
static struct list waiters = LIST_INIT(waiters);

static bool chance(uint32_t percent)
{
	return next_random(&random_state) % 100 < percent;
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	(void)packet;
	if (full_at && last == full_at) {
		*buffer = (struct tx_buffer){ .waiters = &waiters };
		return;
	}
	assert_true(last - first < IN_FLIGHT - 2);
	*buffer = (struct tx_buffer){ .payload = flights[last % IN_FLIGHT].payload };
}

static void commit(struct link *link, const struct packet *packet)
{
	struct flight *flight = &flights[last % IN_FLIGHT];

	sent_of[packet->opcode]++;
	flight->packet = *packet;
	flight->packet.mtu_shift = 0;
	flight->to = link == &asker->link ? server : asker;
	if (chance(fault_percent))
		return;
	if (last != first && chance(fault_percent)) {
		struct flight earlier = flights[(last - 1) % IN_FLIGHT];

		flights[(last - 1) % IN_FLIGHT] = *flight;
		*flight = earlier;
	}
	if (chance(fault_percent))
		flights[++last % IN_FLIGHT] = *flight;
	last++;
}

static const struct link_ops link_ops = { reserve, commit };
static const struct link_caps caps = { DELIVERY_BY_ACKS, .window = 8192 };

static void deliver(struct side *to, struct packet packet)
{
	packet.route = packet.route ?: &to->qp.route;
	engine_receive(&to->engine, &packet);
}

static void step(void)
{
	asker->engine.now = server->engine.now = now +=
		first == last ? 100 * MICROSECOND : MICROSECOND;
	for (int burst = 0; burst < 8 && first != last; burst++) {
		struct flight flight = flights[first++ % IN_FLIGHT];

		flight.packet.payload = flight.payload;
		deliver(flight.to, flight.packet);
	}
	for (int i = 0; i < 2; i++) {
		timers_run(&sides[i].engine.timers, now);
		engine_transmit(&sides[i].engine);
	}
}

static void ignore_event(struct qp *qp, enum ibv_event_type event)
{
	(void)qp;
	(void)event;
}

static void open_side(struct side *side, uint32_t psn, uint8_t retries)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS,
				    .path_mtu = IBV_MTU_256,
				    .rq_psn = psn,
				    .sq_psn = psn,
				    .dest_qp_num = 1 << QP_INDEX_BITS,
				    .qp_access_flags = 15,
				    .max_rd_atomic = 4,
				    .max_dest_rd_atomic = 4,
				    .min_rnr_timer = 1,
				    .timeout = 12,
				    .retry_cnt = retries,
				    .rnr_retry = 7 };

	memset(side, 0, offsetof(struct side, keys));
	engine_init(&side->engine, 1, &side->counters);
	side->link = (struct link){ &link_ops, &caps };
	side->engine.links[LINK_UDP] = &side->link;
	side->region = (struct region){ .key = KEY,
					.access = 15,
					.pd = side,
					.length = MEMORY,
					.base = (uintptr_t)side->memory };
	*key_place(&side->keys, KEY) = &side->region;
	cq_init(&side->cq, side->cqes, 63);
	side->qp = (struct qp){ .who = { &side->keys, side },
				.send_cq = &side->cq.sink,
				.recv_cq = &side->cq.sink,
				.raise = ignore_event,
				.sq = { (char *)side->sends, sizeof(side->sends[0]), DEPTH },
				.rq = { (char *)side->recvs, sizeof(side->recvs[0]), DEPTH } };
	qp_attach(&side->engine, &side->qp, 0);
	qp_give_resources(&side->qp, side->resources, MIN_RESOURCES);
	qp_modify(&side->qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT,
		  &(struct route){ .link = LINK_UDP });
}

static void begin(uint64_t seed, uint32_t percent, uint8_t retries)
{
	asserting = true;
	random_state = seed;
	fault_percent = percent;
	first = last = 0;
	memset(sent_of, 0, sizeof(sent_of));
	open_side(asker, 0xffff00, retries);
	open_side(server, 0xffff00, retries);
}

static void post(uint64_t id, enum wqe_op op, uint32_t offset, uint32_t length)
{
	struct send_wqe *wqe = wq_at(&asker->qp.sq, asker->qp.sq.head++);

	*wqe = (struct send_wqe){ .wr_id = id,
				  .op = op,
				  .flags = WQE_SIGNALLED,
				  .num_sge = 1,
				  .length = length,
				  .remote = { .va = op == WQE_FETCH_ADD ? MEMORY - 8 : offset,
					      .rkey = KEY,
					      .swap_add = 1 } };
	wqe->sge[0] = (struct ibv_sge){ offset, length, KEY };
	engine_doorbell(&asker->qp);
}

static void post_recv(uint32_t offset)
{
	struct recv_wqe *wqe = wq_at(&server->qp.rq, server->qp.rq.head++);

	*wqe = (struct recv_wqe){ .num_sge = 1, .length = SPAN };
	wqe->sge[0] = (struct ibv_sge){ offset, SPAN, KEY };
}

static struct ibv_wc next_completion(struct side *side)
{
	for (nanos began = now; !cq_peek(&side->cq); step())
		assert_true(now - began < 10 * SECOND);

	struct ibv_wc wc = cq_peek(&side->cq)->wc;

	cq_pop(&side->cq, cq_peek(&side->cq));
	return wc;
}

/* One queue's worth of random requests, each on its own part of both memories. */
static void run_batch(uint64_t *adds)
{
	static const enum wqe_op ops[] = { WQE_SEND, WQE_WRITE, WQE_READ, WQE_FETCH_ADD };
	enum wqe_op chosen[DEPTH];
	uint32_t lengths[DEPTH];

	for (uint32_t i = 0; i < DEPTH; i++) {
		chosen[i] = ops[next_random(&random_state) % COUNT(ops)];
		lengths[i] = chosen[i] == WQE_FETCH_ADD
				     ? 8
				     : (uint32_t)(next_random(&random_state) % SPAN);
		for (uint32_t at = i * SPAN; at < i * SPAN + lengths[i]; at++)
			(chosen[i] == WQE_READ ? server : asker)->memory[at] =
				(uint8_t)next_random(&random_state);
		post(i, chosen[i], i * SPAN, lengths[i]);
	}
	for (uint32_t i = 0; i < DEPTH; i++) {
		size_t at = (size_t)i * SPAN;

		/* Late, so that RNR NAKs are lost and repeated too. */
		if (chosen[i] == WQE_SEND) {
			post_recv(i * SPAN);
			assert_int_equal(next_completion(server).byte_len, lengths[i]);
		}

		struct ibv_wc wc = next_completion(asker);
		assert_true(wc.status == IBV_WC_SUCCESS && wc.wr_id == i);
		if (chosen[i] == WQE_FETCH_ADD)
			assert_int_equal(*(uint64_t *)(asker->memory + at), (*adds)++);
		else
			assert_ok(memcmp(asker->memory + at, server->memory + at, lengths[i]));
	}
}

TEST(each_request_completes_once_in_order_and_intact)
{
	for (uint64_t seed = 0; seed < 150; seed++) {
		uint64_t adds = 0;

		begin(seed, (uint32_t)seed % 6, 7);
		for (int batch = 0; batch < 20; batch++)
			run_batch(&adds);
		assert_int_equal(*(uint64_t *)(server->memory + MEMORY - 8), adds);
		assert_true(!cq_peek(&asker->cq) && !cq_peek(&server->cq) &&
			    !asker->engine.senders_in_flight);
	}
}

TEST(a_window_that_shrinks_under_a_message_costs_no_timeout)
{
	begin(0, 0, 0);
	full_at = 5;
	post(1, WQE_WRITE, 0, 8192);
	full_at = 0;
	/* As if many other QPs had started meanwhile. */
	asker->engine.senders_in_flight += 100;
	engine_resume(&waiters);
	assert_int_equal(next_completion(asker).status, IBV_WC_SUCCESS);
	assert_int_equal(asker->counters.value[COUNT_ACK_TIMEOUT], 0);
}

static nanos tail_ready_at;

static enum outcome transfer_tail_late(const struct region *region, uint64_t at,
				       const struct transfer *transfer)
{
	if (at - region->base >= 768 && now < tail_ready_at)
		return ACCESS_PENDING;
	return address_backing.transfer(region, at, transfer);
}

TEST(a_payload_that_is_pending_within_a_message_costs_no_retry)
{
	static const struct backing slow = { .transfer = transfer_tail_late };

	begin(0, 0, 0);
	/* So that none of the next three PSNs is one that asks for an ACK. */
	post(1, WQE_WRITE, 0, 8);
	assert_int_equal(next_completion(asker).status, IBV_WC_SUCCESS);
	asker->region.backing = &slow;
	tail_ready_at = now + SECOND;
	post(2, WQE_WRITE, 0, 1024);
	assert_int_equal(next_completion(asker).status, IBV_WC_SUCCESS);
	assert_true(now >= tail_ready_at);
}

TEST(a_silent_peer_gets_exactly_the_retry_count)
{
	begin(1, 100, 3);
	post(1, WQE_WRITE, 0, 8);
	assert_int_equal(next_completion(asker).status, IBV_WC_RETRY_EXC_ERR);
	assert_int_equal(sent_of[OP_WRITE_ONLY], 4);
}

TEST(acknowledgements_are_coalesced)
{
	begin(1, 0, 7);
	for (int i = 0; i < DEPTH; i++)
		post(i, WQE_WRITE, 0, 8);
	for (int i = 0; i < DEPTH; i++)
		assert_ok(next_completion(asker).status);
	assert_int_equal(sent_of[OP_ACK], 2);
}

static struct packet handmade(uint8_t opcode, uint32_t psn, uint32_t length)
{
	struct packet packet = { .opcode = opcode,
				 .pkey = DEFAULT_PKEY,
				 .dest_qp = 1 << QP_INDEX_BITS,
				 .psn = 0xffff00 + psn,
				 .payload = asker->memory,
				 .length = length,
				 .rkey = KEY,
				 .swap_add = 1 };

	if (packet_traits(&packet) & HAS_RETH)
		packet.dma_length = 512;
	return packet;
}

/* The one packet with which the responder answers, or one with no opcode. */
static struct packet answer_to(struct packet packet)
{
	first = last = 0;
	deliver(server, packet);
	engine_transmit(&server->engine);
	assert_in_range(last, 0, 1);
	return last ? flights[0].packet : (struct packet){ 0 };
}

TEST(a_gap_gets_one_nak_and_a_repeated_atomic_its_saved_result)
{
	begin(1, 0, 7);
	assert_int_equal(answer_to(handmade(OP_FETCH_ADD, 1, 0)).syndrome, NAK_SEQUENCE);
	assert_ok(answer_to(handmade(OP_FETCH_ADD, 2, 0)).opcode);
	for (uint32_t i = 0; i < 6; i++)
		assert_int_equal(answer_to(handmade(OP_FETCH_ADD, i % 3, 0)).swap_add, i % 3);
	assert_int_equal(*(uint64_t *)server->memory, 3);
}

TEST(requests_that_break_the_rules_are_invalid)
{
	const struct packet cases[] = { handmade(OP_SEND_MIDDLE, 0, 256),
					handmade(OP_WRITE_FIRST, 0, 100),
					handmade(OP_WRITE_ONLY, 0, 256),
					handmade(OP_READ, 0, 4),
					handmade(0x1f, 0, 0),
					handmade(OP_SEND_ONLY, 0, 260) };

	for (size_t i = 0; i < COUNT(cases); i++) {
		begin(1, 0, 7);
		assert_int_equal(answer_to(cases[i]).syndrome, NAK_INVALID_REQUEST);
		assert_int_equal(server->qp.state, IBV_QPS_ERR);
	}
}

TEST(more_reads_than_the_responder_has_room_for_are_invalid)
{
	begin(1, 0, 7);
	for (uint32_t i = 0; i < 5; i++)
		deliver(server, handmade(OP_READ, 2 * i, 0));
	engine_transmit(&server->engine);
	assert_true(last == 9 && flights[8].packet.syndrome == NAK_INVALID_REQUEST);
}

TEST(a_needless_repeat_does_not_use_up_the_depth)
{
	begin(1, 0, 7);
	server->qp.attr.max_dest_rd_atomic = 1;
	answer_to(handmade(OP_FETCH_ADD, 0, 0));
	deliver(server, handmade(OP_FETCH_ADD, 0, 0));
	assert_int_equal(answer_to(handmade(OP_FETCH_ADD, 1, 0)).swap_add, 1);
	assert_int_equal(server->qp.state, IBV_QPS_RTS);
}

TEST(nor_do_several_needless_repeats)
{
	begin(1, 0, 7);
	server->qp.attr.max_dest_rd_atomic = 1;
	for (uint32_t psn = 0; psn < 2; psn++)
		answer_to(handmade(OP_FETCH_ADD, psn, 0));
	for (uint32_t psn = 0; psn < 2; psn++)
		deliver(server, handmade(OP_FETCH_ADD, psn, 0));
	assert_int_equal(answer_to(handmade(OP_FETCH_ADD, 2, 0)).swap_add, 2);
}

TEST(a_lost_retransmission_does_not_wait_for_the_timeout)
{
	struct packet nak = handmade(OP_ACK, 0, 0);

	begin(1, 100, 7);
	asker->qp.req.path.has_lost = true;
	post(1, WQE_WRITE, 0, 8);
	nak.syndrome = NAK_SEQUENCE;
	deliver(asker, nak);
	step();
	fault_percent = 0;
	assert_ok(next_completion(asker).status);
	assert_ok(asker->counters.value[COUNT_ACK_TIMEOUT]);
}

TEST(a_slowly_paced_message_does_not_time_out)
{
	begin(1, 0, 0);
	pacer_set(&asker->qp, 10, 0);
	post(1, WQE_WRITE, 0, 1024);
	assert_ok(next_completion(asker).status);
}

TEST(a_retry_that_waits_for_the_rate_limit_is_not_timed_out)
{
	/* The first try is lost. The second leaves 2 s later, which is many timeouts. */
	begin(1, 100, 1);
	pacer_set(&asker->qp, 1, 0);
	post(1, WQE_WRITE, 0, 256);
	fault_percent = 0;
	assert_ok(next_completion(asker).status);
	assert_int_equal(sent_of[OP_WRITE_ONLY], 2);
}

TEST(a_paced_qp_gives_up_on_a_silent_peer_after_all_its_tries)
{
	begin(1, 100, 2);
	pacer_set(&asker->qp, 10, 0);
	post(1, WQE_WRITE, 0, 256);
	assert_int_equal(next_completion(asker).status, IBV_WC_RETRY_EXC_ERR);
	assert_true(sent_of[OP_WRITE_ONLY] >= 3);
}

TEST(a_response_of_the_wrong_kind_fails_the_request)
{
	begin(1, 100, 7);
	post(1, WQE_WRITE, 0, 8);
	deliver(asker, handmade(OP_READ_RESPONSE_ONLY, 0, 8));
	assert_int_equal(next_completion(asker).status, IBV_WC_BAD_RESP_ERR);
}

TEST(a_stranger_is_ignored)
{
	struct route stranger = { .sgid = in6addr_loopback, .link = LINK_UDP };
	struct packet packet = handmade(OP_FETCH_ADD, 0, 0);

	begin(1, 0, 7);
	packet.route = &stranger;
	assert_true(!answer_to(packet).opcode && server->counters.value[COUNT_FOREIGN] == 1 &&
		    !server->memory[0]);
}

TEST(a_congestion_mark_is_echoed_and_halves_the_window)
{
	struct route marked = { .traffic_class = ECN_CONGESTED, .link = LINK_UDP };
	struct packet packet = handmade(OP_WRITE_FIRST, 0, 256);

	begin(1, 0, 7);
	step();
	packet.route = &marked;
	packet = answer_to(packet);
	assert_true(packet.opcode == OPCODE_CNP && packet.becn &&
		    packet.length == CNP_PAYLOAD_SIZE);
	deliver(asker, packet);
	post(1, WQE_WRITE, 0, 64 * 256);
	assert_int_equal(sent_of[OP_WRITE_FIRST] + sent_of[OP_WRITE_MIDDLE], 16);
}
