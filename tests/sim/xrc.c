#include "xrc.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/gate/gate.h"
#include "engine/xrc_responder.h"
#include "parties.h"

#define SRQS 3 /* the first two are in one engine */
#define POISON 0xa5
#define TARGET FIRST_XRC_TARGET

static struct side {
	struct party party;
	uint32_t posted, completed; /* receives, or at the sender requests */
	uint32_t expected[REQUESTS];
} sender, receivers[SRQS];

static struct xrc_engine xrc_engines[ENGINES - 1];
static struct xrc_target targets[TARGET + 1];

static struct {
	struct side *to[REQUESTS];
	struct side *removed; /* or NULL */
	uint32_t turns_to_removal;
	uint32_t first_failure; /* REQUESTS if there is none */
	bool target_failed;
	uint8_t last_seen[PLACES][PLACE_SIZE]; /* the removed SRQ's memory */
} run;

static void take_news(struct engine *engine, uint32_t target)
{
	require(run.removed, "XRC: QP %#x has failed in engine %u", target, engine->lane_id);
	run.target_failed = true;
}

static void open_side(struct side *side, struct engine *engine, uint32_t index)
{
	party_open(&side->party, engine, index);
	side->posted = side->completed = 0;
	if (!engine->xrc)
		return;
	side->party.srq.domain = 1;
	side->party.srq.cq = &side->party.cq.sink;
	wq_take_number(&side->party.srq.completions, QUEUE_OF_SRQ);
	xrc_add_srq(engine, &side->party.srq);
}

static void open_all(void)
{
	for (uint32_t i = 0; i < ARRAY_SIZE(xrc_engines); i++) {
		struct xrc_engine *xrc = engines[i + 1].xrc = &xrc_engines[i];

		memset(&xrc->responders[TARGET], 0, sizeof(xrc->responders[0]));
		memset(xrc->srqs, 0, (SRQS + 1) * sizeof(struct srq *));
		xrc->count = xrc->last_srq = 0;
		xrc->targets = targets;
		xrc->keys = &party_keys;
		xrc->announce = take_news;
	}
	open_side(&sender, &engines[0], SRQS);
	sender.party.qp.srq = NULL;
	for (uint32_t i = 0; i < SRQS; i++)
		open_side(&receivers[i], &engines[1 + i / 2], i);
}

static void connect_both(void)
{
	struct ibv_qp_attr attr = party_attributes();

	party_connect(&sender.party, attr, TARGET);
	attr.dest_qp_num = qp_number(&sender.party.qp);
	targets[TARGET] = (struct xrc_target){
		(union xrc_progress){ .psn = attr.rq_psn & PSN_MASK, .state = IBV_QPS_RTS }.word,
		.domain = 1
	};
	xrc_write_settings(&targets[TARGET], &(struct xrc_settings){ attr, party_route });
}

static void give_operands(struct send_wqe *wqe, uint8_t *wanted)
{
	uint64_t word;

	memcpy(&word, wanted, sizeof(word));
	wqe->remote.swap_add = random_bits();
	wqe->remote.compare = word;
	word = wqe->remote.swap_add + (wqe->op == WQE_FETCH_ADD ? word : 0);
	memcpy(wanted, &word, sizeof(word));
}

static void post_request(uint32_t number, struct side *receiver)
{
	static const uint8_t ops[] = { WQE_SEND, WQE_SEND_IMM,	WQE_WRITE,	 WQE_WRITE_IMM,
				       WQE_READ, WQE_FETCH_ADD, WQE_COMPARE_SWAP };
	struct party *from = &sender.party, *to = &receiver->party;
	enum wqe_op op = ANY_OF(ops);
	struct send_wqe *wqe = party_post(
		from, op, number, op > WQE_READ ? sizeof(uint64_t) : between(0, PLACE_SIZE));

	wqe->remote = (struct wqe_remote){ wqe->sge->addr, to->region.key, to->srq.number };
	if (wqe_awaits_response(wqe))
		memcpy(from->wanted[number], to->memory[number], wqe->length);
	else
		memcpy(to->wanted[number], from->memory[number], wqe->length);
	if (wqe_is_atomic(wqe))
		give_operands(wqe, to->wanted[number]);
	if (op != WQE_WRITE && !wqe_awaits_response(wqe))
		receiver->expected[receiver->posted++] = number;
	sender.expected[sender.posted++] = number;
	run.to[number] = receiver;
	totals.xrc_requests++;
}

static bool asks_removed_srq(uint32_t from)
{
	while (from < REQUESTS && run.to[from] != run.removed)
		from++;
	return from < REQUESTS;
}

/* The refusal may be lost, and so may the answers before it, which a failed QP never repeats. */
static void take_failure(const struct side *side, uint32_t number, enum ibv_wc_status status)
{
	bool excused =
		status == IBV_WC_WR_FLUSH_ERR && (side != &sender || run.first_failure < number);

	if (side == &sender && run.first_failure == REQUESTS) {
		excused = (status == IBV_WC_REM_INV_REQ_ERR && run.to[number] == run.removed) ||
			  (status == IBV_WC_RETRY_EXC_ERR && asks_removed_srq(number));
		run.first_failure = number;
	}
	require(excused && run.removed, "XRC: request %u completes with status %d", number, status);
}

/* Now and then it is late with a receive. Returns whether it is done. */
static bool take_turn(struct side *side)
{
	struct party *party = &side->party;
	uint32_t given = party->srq.queue.head;

	if (side == run.removed)
		return true;
	if (side != &sender && given < side->posted && one_in(2))
		party_post_receive(party, side->expected[given]);
	for (struct cqe cqe; party_take(party, &cqe);) {
		uint32_t number = (uint32_t)cqe.wc.wr_id;

		require(side->completed < side->posted &&
				number == side->expected[side->completed++],
			"XRC: at %#x, request %u completes out of turn", qp_number(&party->qp),
			number);
		if (cqe.wc.status) {
			take_failure(side, number, cqe.wc.status);
			continue;
		}
		require(side != &sender || run.first_failure == REQUESTS,
			"XRC: request %u succeeds after a failure", number);
		require(!memcmp(party->memory[number], party->wanted[number], PLACE_SIZE),
			"XRC: at %#x, request %u completes without its bytes",
			qp_number(&party->qp), number);
	}
	return side->completed == side->posted || (side != &sender && run.first_failure < REQUESTS);
}

/* As at ibv_destroy_srq(), after which the program frees the CQ and the PD too. */
static void remove_srq(struct side *side)
{
	struct party *party = &side->party;
	struct engine *engine = party->qp.engine;

	trace("SRQ %#x is removed", party->srq.number);
	gates_settle(engine);
	take_turn(side);
	xrc_remove_srq(engine, &party->srq);
	for_each_xrc_responder(qp, engine->xrc)
		require(qp->srq != &party->srq && qp->recv_cq != &party->cq.sink &&
				qp->who.pd != party,
			"XRC: a responder keeps a part of an SRQ that is removed");
	wq_give_up_number(&party->srq.completions);
	memset(&party->srq, POISON, sizeof(party->srq));
	memset(&party->cq, POISON, sizeof(party->cq));
	memset(party->receives, POISON, sizeof(party->receives));
	memcpy(run.last_seen, party->memory, sizeof(party->memory));
	memset(party->memory, POISON, sizeof(party->memory));
	run.removed = side;
	totals.removed_srqs++;
}

static void check_poison(struct party *party)
{
	const uint8_t *bytes = (const uint8_t *)party->memory;

	require(*bytes == POISON && !memcmp(bytes, bytes + 1, sizeof(party->memory) - 1),
		"XRC: memory was written after its SRQ was removed");
	memcpy(party->memory, run.last_seen, sizeof(party->memory));
}

/* A request that has failed may have run, or begun to. */
static void forgive_failures(void)
{
	for (uint32_t number = run.first_failure; number < REQUESTS; number++) {
		struct party *to = &run.to[number]->party;

		memcpy(sender.party.wanted[number], sender.party.memory[number], PLACE_SIZE);
		memcpy(to->wanted[number], to->memory[number], PLACE_SIZE);
	}
	for (const struct side *side = receivers; side < receivers + SRQS; side++)
		require(side->completed == side->posted ||
				side->expected[side->completed] >= run.first_failure,
			"XRC: a message has succeeded, and was never received");
}

static void tell_responders(void)
{
	for (int i = 1; i < ENGINES; i++)
		xrc_follow_all(&engines[i]);
}

/* The responders flush the receives that they were filling. */
static void reset_target(void)
{
	union xrc_progress next = { .state = IBV_QPS_RESET };

	next.life = xrc_progress(&targets[TARGET]).life + 1;
	targets[TARGET] = (struct xrc_target){ next.word, .domain = 1 };
	tell_responders();
}

static bool take_turns(void)
{
	if (run.turns_to_removal && !--run.turns_to_removal)
		remove_srq(&ANY_OF(receivers));
	if (run.target_failed)
		tell_responders();

	bool done = take_turn(&sender);

	for (int i = 0; i < SRQS; i++)
		done &= take_turn(&receivers[i]);
	return done;
}

/* A region that another process has deregistered has no PD, and neither has an SRQ that is gone. */
static void repeat_read_for_no_srq(void)
{
	struct party *party = &receivers[0].party;
	struct packet read = {
		&party_route,	   .opcode = SERVICE_XRC | OP_READ, .pkey = DEFAULT_PKEY,
		.dest_qp = TARGET, .rkey = party->region.key,	    .dma_length = 8
	};

	read.psn = (xrc_progress(&targets[TARGET]).psn - 1U) & PSN_MASK;
	read.srq = party->srq.number + SRQS;
	party->region.pd = NULL;
	engine_receive(party->qp.engine, &read);
	require(!xrc_engines[0].responders[TARGET].qp.resp.reply_count,
		"XRC: a READ is answered for an SRQ that does not exist");
}

void xrc_simulate(void)
{
	run.removed = NULL;
	run.target_failed = false;
	run.first_failure = REQUESTS;
	run.turns_to_removal = one_in(2) ? between(1, 60) : 0;
	parties_begin(QP_XRC_SEND);
	open_all();
	connect_both();
	for (uint32_t number = 0, srq = 0; number < REQUESTS; number++) {
		srq = one_in(2) ? between(0, SRQS - 1) : srq;
		post_request(number, &receivers[srq]);
	}
	engine_doorbell(&sender.party.qp);
	parties_run(take_turns);
	if (run.removed)
		check_poison(&run.removed->party);
	forgive_failures();
	party_check_memory(&sender.party);
	for (int i = 0; i < SRQS; i++)
		party_check_memory(&receivers[i].party);
	if (!run.removed)
		repeat_read_for_no_srq();
	reset_target();
}
