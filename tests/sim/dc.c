#include "dc.h"

#include <string.h>

#include "engine/dc_control.h"
#include "engine/engine.h"
#include "engine/qp.h"
#include "parties.h"

#define INITIATORS 3
#define TARGETS 2
#define EACH 5 /* requests of an initiator. A request's number is its place at both ends. */
#define LAST (INITIATORS * EACH) /* the number of the one that goes wrong */
#define FIRST_RECEIVE REQUESTS	 /* the first place for receives */
#define STRIDE (sizeof(struct send_wqe) + sizeof(struct ibv_sge) + sizeof(struct dc_peer))

static struct initiator {
	struct party party;
	struct dc_initiator dc;
	uint64_t sends[8][STRIDE / sizeof(uint64_t)];
	uint32_t posted, completed;
} initiators[INITIATORS];

static struct target {
	struct party party;
	struct dc_target dc;
	uint32_t wanted, received, aborted; /* receives */
	uint32_t next_of[INITIATORS];	    /* no message with a lower number may come */
} targets[TARGETS];

static struct {
	struct target *to[REQUESTS];
	struct send_wqe sent[REQUESTS];
	struct initiator *stopped; /* it hears nothing, until the others are done; or NULL */
	enum ibv_wc_status last_status;
} run;

static bool needs_receive(enum wqe_op op)
{
	return op == WQE_SEND_IMM || op == WQE_WRITE_IMM;
}

static void connect_party(struct party *party)
{
	struct ibv_qp_attr attr = party_attributes();

	attr.timeout = 12;
	qp_modify(&party->qp, &attr,
		  IBV_QP_STATE | (qp_kinds[party->qp.kind].attributes & ~IBV_QP_RATE_LIMIT), NULL);
}

static void open_all(void)
{
	if (one_in(5))
		parties_hold(&targets[0].party, &engines[1]);
	for (uint32_t i = 0; i < TARGETS; i++) {
		struct target *target = &targets[i];

		party_open(&target->party, &engines[1 + i], i);
		memset(target->dc.responders, 0, target->dc.used * sizeof(struct dc_responder));
		memset(target->next_of, 0, sizeof(target->next_of));
		target->dc.used = target->dc.next_recalled = 0;
		target->dc.key = random_bits();
		target->dc.capacity = between(1, INITIATORS);
		target->wanted = target->received = target->aborted = 0;
		target->party.qp.kind = QP_DC_TARGET;
		target->party.qp.target = &target->dc;
		connect_party(&target->party);
	}
	for (uint32_t i = 0; i < INITIATORS; i++) {
		struct initiator *initiator = &initiators[i];
		struct qp *qp = &initiator->party.qp;

		party_open(&initiator->party, &engines[i == 2 ? 2 : 0], TARGETS + i);
		initiator->dc = (struct dc_initiator){ .phase = DC_UNCONNECTED };
		initiator->posted = initiator->completed = 0;
		qp->initiator = &initiator->dc;
		qp->srq = NULL;
		qp->sq.entries = (char *)initiator->sends;
		qp->sq.stride = STRIDE;
		qp->sq.depth = ARRAY_SIZE(initiator->sends);
		connect_party(&initiator->party);
	}
}

static struct send_wqe *post(struct initiator *initiator, struct target *target, enum wqe_op op,
			     uint32_t number, uint32_t length)
{
	struct send_wqe *wqe = party_post(&initiator->party, op, number, length);

	wqe->imm = number;
	wqe->remote = (struct wqe_remote){ .va = wqe->sge->addr, .rkey = target->party.region.key };
	*wq_dc_peer(&initiator->party.qp.sq, wqe) = (struct dc_peer){
		.route = party_route, .key = target->dc.key, .qpn = qp_number(&target->party.qp)
	};
	run.to[number] = target;
	totals.dc_requests++;
	return wqe;
}

/* Adds to a word, or to its second half alone. */
static void give_operands(struct send_wqe *wqe, uint8_t *fetched, uint8_t *word)
{
	uint32_t offset = sizeof(uint64_t) - wqe->length;
	uint64_t value = 0;

	wqe->flags |= offset ? WQE_MASKED : 0;
	wqe->remote.va += offset;
	wqe->remote.swap_add = random_bits();
	memcpy(fetched, word + offset, wqe->length);
	memcpy(&value, word + offset, wqe->length);
	value += wqe->remote.swap_add;
	memcpy(word + offset, &value, wqe->length);
}

static void post_next(struct initiator *initiator)
{
	static const uint8_t ops[] = { WQE_SEND_IMM,  WQE_WRITE,     WQE_WRITE_IMM, WQE_READ,
				       WQE_FETCH_ADD, WQE_FETCH_ADD, WQE_NOP };
	uint32_t number = (uint32_t)(initiator - initiators) * EACH + initiator->posted++;
	struct target *target = &ANY_OF(targets);
	struct party *from = &initiator->party, *to = &target->party;
	enum wqe_op op = ANY_OF(ops);
	uint32_t length = op == WQE_FETCH_ADD ? 4 * between(1, 2) : between(0, PLACE_SIZE);
	struct send_wqe *wqe = post(initiator, target, op, number, length);

	if (op == WQE_FETCH_ADD)
		give_operands(wqe, from->wanted[number], to->wanted[number]);
	else if (op == WQE_READ)
		memcpy(from->wanted[number], to->memory[number], length);
	else if (op == WQE_WRITE || op == WQE_WRITE_IMM)
		memcpy(to->wanted[number], from->memory[number], length);
	target->wanted += needs_receive(op);
	run.sent[number] = *wqe;
	engine_doorbell(&from->qp);
}

static void take_message(struct target *target, const struct ibv_wc *wc)
{
	uint32_t number = be32toh(wc->imm_data);

	require(number < LAST && run.to[number] == target && needs_receive(run.sent[number].op) &&
			number >= target->next_of[number / EACH],
		"DC: message %u comes twice, out of turn, or to the wrong target", number);

	const struct party *from = &initiators[number / EACH].party;
	struct party *to = &target->party;
	uint32_t place = run.sent[number].op == WQE_SEND_IMM ? (uint32_t)wc->wr_id : number;

	require(wc->byte_len == run.sent[number].length && wc->src_qp == qp_number(&from->qp) &&
			wc->qp_num == qp_number(&to->qp),
		"DC: message %u has the wrong length, sender or receiver", number);
	memcpy(to->wanted[place], from->memory[number], wc->byte_len);
	require(!memcmp(to->memory[place], to->wanted[place], PLACE_SIZE),
		"DC: message %u completes without its bytes", number);
	target->next_of[number / EACH] = number + 1;
	target->received++;
}

/* Now and then it is late with a receive. Returns whether it is done. */
static bool target_turn(struct target *target)
{
	struct party *party = &target->party;
	uint32_t given = party->srq.queue.head;

	if (given < target->wanted && one_in(2))
		party_post_receive(party, FIRST_RECEIVE + given);
	for (struct cqe cqe; party_take(party, &cqe);) {
		require(!cqe.wc.status || cqe.wc.status == IBV_WC_REM_ABORT_ERR,
			"DC: a receive completes with status %d", cqe.wc.status);
		if (cqe.wc.status)
			target->aborted++;
		else
			take_message(target, &cqe.wc);
	}
	require(qp_receives(&party->qp), "DC: a target has failed");
	return target->received + target->aborted == target->wanted;
}

static bool initiator_turn(struct initiator *initiator, uint32_t count)
{
	struct party *party = &initiator->party;

	while (initiator->posted < count && !one_in(4))
		post_next(initiator);
	for (struct cqe cqe; party_poll(party, &cqe);) {
		uint32_t number =
			(uint32_t)(initiator - initiators) * EACH + initiator->completed++;

		require(cqe.wc.wr_id == number, "DC: request %u completes out of turn", number);
		require(!memcmp(party->memory[number], party->wanted[number], PLACE_SIZE),
			"DC: request %u completes without its bytes", number);
	}
	return initiator->completed == count;
}

static bool targets_turn(void)
{
	bool done = true;

	for (struct target *target = targets; target < targets + TARGETS; target++)
		done &= target_turn(target);
	return done;
}

static bool take_turns(void)
{
	bool done = true;

	for (struct initiator *initiator = initiators; initiator < initiators + INITIATORS;
	     initiator++)
		if (initiator != run.stopped)
			done &= initiator_turn(initiator, EACH);
	return targets_turn() && done;
}

static bool first_begins(void)
{
	bool done = initiator_turn(&initiators[0], 2);

	return targets_turn() && done;
}

static bool note_packet(const struct packet *packet)
{
	/* No other packet from a target has a PSN of 0, but by chance. */
	totals.dc_recalls += packet->opcode == dc_opcode(DC_RECALL) && !packet->psn;
	return !run.stopped || packet->dest_qp != qp_number(&run.stopped->party.qp);
}

/* It keeps its responder while it is idle. It may have lost that when it goes on. */
static void stop_first_initiator(void)
{
	nanos began = world.now;

	parties_run(first_begins);
	run.stopped = &initiators[0];
	parties_run(take_turns);
	totals.dc_abandoned += world.now - began >= DC_ABANDONED;
	run.stopped = NULL;
}

static bool last_fails(void)
{
	struct cqe cqe;

	if (party_take(&initiators[0].party, &cqe))
		run.last_status = cqe.wc.status;
	return targets_turn() && run.last_status;
}

static void send_with_wrong_key(struct target *target)
{
	struct qp *qp = &initiators[0].party.qp;
	struct send_wqe *wqe = post(&initiators[0], target, WQE_WRITE, LAST, PLACE_SIZE);

	if (one_in(2))
		wqe->remote.rkey++;
	else
		wq_dc_peer(&qp->sq, wqe)->key ^= 1ULL << between(0, 63);
	engine_doorbell(qp);
	parties_run(last_fails);
	require(run.last_status == IBV_WC_REM_ACCESS_ERR && qp->state == IBV_QPS_ERR,
		"DC: a request with a wrong key completes with status %d", run.last_status);
}

static bool streams_turn(void)
{
	const uint8_t statuses[] = { run.last_status, IBV_WC_WR_FLUSH_ERR, IBV_WC_SUCCESS,
				     IBV_WC_WR_FLUSH_ERR };
	struct initiator *initiator = &initiators[0];

	for (struct cqe cqe; party_take(&initiator->party, &cqe); initiator->completed++)
		require(cqe.wc.status == statuses[initiator->completed - EACH],
			"DC: with streams, request %u has status %d", initiator->completed,
			cqe.wc.status);
	return targets_turn() && initiator->completed == EACH + ARRAY_SIZE(statuses);
}

/*
 * Only the third is of another stream than the one that fails, and it must add just once. A READ
 * fails only by its response, when the second has left too, which is why that then has no bytes.
 */
static void fail_one_stream(struct target *target)
{
	struct party *party = &initiators[0].party;
	bool reads = one_in(2);
	struct send_wqe *wqes[4];

	wqes[0] = post(&initiators[0], target, reads ? WQE_READ : WQE_WRITE, LAST, 8);
	wqes[1] = post(&initiators[0], target, WQE_WRITE, LAST, reads ? 0 : PLACE_SIZE);
	wqes[2] = post(&initiators[0], target, WQE_FETCH_ADD, LAST, 8);
	wqes[3] = post(&initiators[0], target, WQE_WRITE, LAST, PLACE_SIZE);
	initiators[0].dc.streams = initiators[0].dc.most_failed = 2;
	for (size_t i = 0; i < ARRAY_SIZE(wqes); i++)
		wq_dc_peer(&party->qp.sq, wqes[i])->stream = (uint16_t)(2 * i + (i == 2));
	wqes[0]->sge->lkey += reads;
	wqes[0]->remote.rkey += !reads;
	run.last_status = reads ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR;
	give_operands(wqes[2], party->wanted[LAST], target->party.wanted[LAST]);
	engine_doorbell(&party->qp);
	parties_run(streams_turn);
	require(party->qp.state == IBV_QPS_RTS, "DC: one stream has failed the whole QP");
}

static bool loses_last_packet(const struct packet *packet)
{
	return packet->opcode != (SERVICE_DC | OP_SEND_LAST_IMM);
}

static bool gives_up_halfway(void)
{
	struct qp *qp = &initiators[0].party.qp;

	for_each_dc_responder(responder, &run.to[LAST]->party.qp)
		if (responder->resp.offset && qp->state == IBV_QPS_RTS)
			qp_modify(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RESET },
				  IBV_QP_STATE, NULL);
	return targets_turn();
}

static void break_message_off(struct target *target)
{
	uint32_t place = FIRST_RECEIVE + target->wanted++;

	post(&initiators[0], target, WQE_SEND_IMM, LAST, MIN_MTU + 1);
	memcpy(target->party.wanted[place], initiators[0].party.memory[LAST], MIN_MTU);
	parties_censor(loses_last_packet);
	engine_doorbell(&initiators[0].party.qp);
	parties_run(gives_up_halfway);
	require(target->aborted == 1, "DC: a message was broken off, and its receive is not back");
}

static void check_memory(void)
{
	for (int i = 0; i < INITIATORS; i++)
		party_check_memory(&initiators[i].party);
	for (int i = 0; i < TARGETS; i++)
		party_check_memory(&targets[i].party);
}

/* Once the connections are over, no copy of their packets may have any effect. */
static void replay(void)
{
	for (int i = 0; i < INITIATORS; i++)
		qp_detach(&initiators[i].party.qp);
	parties_run(targets_turn);
	parties_replay();
	parties_run(targets_turn);
	check_memory();
}

void dc_simulate(void)
{
	memset(&run, 0, sizeof(run));
	parties_begin(QP_DC_INITIATOR);
	parties_censor(note_packet);
	open_all();
	if (one_in(16))
		stop_first_initiator();
	parties_run(take_turns);
	require(!targets[0].aborted && !targets[1].aborted, "DC: a receive was aborted");
	check_memory();

	/* An error ends the initiator, so its NAK or its farewell is not repeated. */
	parties_calm();
	if (one_in(3))
		send_with_wrong_key(&ANY_OF(targets));
	else if (one_in(3))
		fail_one_stream(&ANY_OF(targets));
	else if (one_in(2))
		break_message_off(&targets[1]);
	replay();
	for (int i = 0; i < TARGETS; i++)
		qp_detach(&targets[i].party.qp);
	for (int i = 0; i < ENGINES; i++)
		require(!engine_has_work(&engines[i]) && !engines[i].senders_in_flight &&
				list_empty(&engines[i].timers.running) &&
				list_empty(&engines[i].timers.fresh),
			"DC: an engine keeps a part of a QP that is gone");
}
