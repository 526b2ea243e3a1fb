#include "gpus.h"

#include <string.h>

#include "engine/engine.h"
#include "engine/gate/state.h"
#include "engine/landing.h"
#include "engine/qp.h"
#include "memory/gpu/copier.h"
#include "parties.h"

#define STEPS 12
#define WORD_PLACE STEPS
#define MAX_RING 8192
#define MAX_BLOCK 1024
#define MAX_BEGUN 1024

/* Its GPU has the party's own bytes, under another key. */
static struct end {
	struct party party;
	struct region region;
	struct far_memory memory;
	uint32_t freed; /* the place that fails, or PLACES */
} asker, server;

static struct request {
	enum wqe_op op;
	uint32_t length;
	uint32_t source, target; /* places: the first is the asker's, unless it is a READ */
	enum ibv_wc_status status;
} requests[STEPS];

/* What the GPU has been given, and carries out only when it is waited for. */
static struct begun {
	uint8_t *to;
	const uint8_t *from;
	uint64_t length;
} begun[MAX_BEGUN];

static struct bus bus;
static uint32_t begun_count, completed, next_receive, failing;
static bool hostile, unpublished;
static uint8_t before_all[PLACES][PLACE_SIZE];

static const char *verify(struct far_memory *memory, uint64_t at, uint64_t length)
{
	const struct end *end = container_of(memory, struct end, memory);

	require(length && at / PLACE_SIZE == (at + length - 1) / PLACE_SIZE,
		"one copy has the bytes of two messages");
	return at / PLACE_SIZE == end->freed ? "freed" : NULL;
}

static const char *begin(struct far_memory *memory, uint64_t at, void *bytes, uint64_t length,
			 bool writing)
{
	uint8_t *far = (uint8_t *)container_of(memory, struct end, memory)->party.memory + at;

	require(begun_count < MAX_BEGUN, "a batch has too many copies");
	begun[begun_count++] = (struct begun){ .to = writing ? far : bytes,
					       .from = writing ? bytes : far,
					       .length = length };
	totals.far_copies++;
	return NULL;
}

static bool is_write(const struct request *request)
{
	return request->op == WQE_WRITE || request->op == WQE_WRITE_IMM;
}

static bool has_landed(const struct request *request)
{
	const struct party *party = request->op >= WQE_READ ? &asker.party : &server.party;

	return !memcmp(party->memory[request->target], party->wanted[request->target],
		       request->length);
}

/* Each is long enough that its bytes cannot be right by chance. */
static void check_order(void)
{
	bool all_landed = true;

	for (const struct request *one = requests; one < requests + STEPS && !hostile; one++) {
		if (!is_write(one))
			continue;
		require(all_landed || !has_landed(one), "WRITE %u has passed an earlier one",
			(uint32_t)(one - requests));
		all_landed &= has_landed(one);
	}
}

static const char *await(struct far_memory *memory)
{
	(void)memory;
	for (const struct begun *copy = begun; copy < begun + begun_count; copy++) {
		memcpy(copy->to, copy->from, copy->length);
		check_order();
	}
	begun_count = 0;
	return NULL;
}

static void wake(struct bus *unused)
{
	(void)unused;
}

/* The engines run between a batch's landing and their hearing of it. */
static void run_copier(void)
{
	if (!unpublished) {
		unpublished = !copier_run(&bus, world.now);
		return;
	}
	copier_publish(&bus);
	unpublished = false;
	for (int i = 0; i < 2; i++)
		if (engines[i].gates->far->awaits_bus)
			gates_resume(&engines[i]);
}

static void note_event(struct qp *qp, enum ibv_event_type event)
{
	require(failing < STEPS, "with a GPU, QP %#x has event %d", qp_number(qp), event);
}

static void open_end(struct end *end, uint32_t index)
{
	static const struct far_ops ops = { .verify = verify, .begin = begin, .await = await };
	static struct far_engine fars[2];
	static struct gates plain[2];
	struct engine *engine = &engines[index];

	if (!engine->gates)
		engine->gates = &plain[index];
	party_open(&end->party, engine, index);
	memset(&fars[index], 0, offsetof(struct far_engine, step_pool));
	engine_use_bus(engine, &fars[index], &bus);
	end->party.qp.raise = note_event;
	end->freed = PLACES;
	end->memory = (struct far_memory){ .ops = &ops, .bus = &bus, .needs_flush = true };
	end->memory.queue = one_in(2) ? end : NULL;
	end->region = end->party.region;
	end->region.key = (index + 32) << KEY_TAG_BITS;
	end->region.base = 0;
	end->region.backing = &far_backing;
	end->region.far = &end->memory;
	*key_place(&party_keys, end->region.key) = &end->region;
}

static uint32_t key_of(const struct end *end, bool far)
{
	return far ? end->region.key : end->party.region.key;
}

static void make_it_fail(struct request *request, bool local, bool remote)
{
	bool reads = request->op >= WQE_READ;

	/* Only a place that no earlier request uses. */
	if (local && (reads ? request->target : request->source) == failing) {
		asker.freed = failing;
		request->status = IBV_WC_LOC_PROT_ERR;
	} else if (remote && (reads ? request->source : request->target) == failing) {
		server.freed = failing;
		request->status =
			request->op == WQE_SEND ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR;
	} else {
		failing++;
	}
}

static void post_request(uint32_t number, bool far_word)
{
	static const enum wqe_op ops[] = { WQE_SEND, WQE_WRITE, WQE_WRITE,    WQE_WRITE_IMM,
					   WQE_READ, WQE_READ,	WQE_FETCH_ADD };
	struct request *request = &requests[number];
	const struct request *last = number ? request - 1 : NULL;
	bool local = !one_in(3), remote = !one_in(3);

	*request = (struct request){ .op = ANY_OF(ops), .source = number, .target = number };
	request->length = request->op == WQE_FETCH_ADD ? 8 : (uint32_t)any_scale(8, PLACE_SIZE);
	/* A READ of what was just written, and with a fence a WRITE of what was just read. */
	if (last && request->op != WQE_FETCH_ADD &&
	    (request->op == WQE_READ ? is_write(last) : last->op == WQE_READ))
		request->source = last->target;

	struct send_wqe *wqe = party_post(&asker.party, request->op, number, request->length);
	bool reads = request->op >= WQE_READ;

	if (request->op == WQE_FETCH_ADD) {
		request->source = WORD_PLACE;
		remote = far_word;
	}
	wqe->flags |= !reads && request->source != number ? WQE_FENCE : 0;
	wqe->sge[0].addr = (uint64_t)(reads ? request->target : request->source) * PLACE_SIZE;
	wqe->sge[0].lkey = key_of(&asker, local);
	wqe->remote =
		(struct wqe_remote){ .va = (uint64_t)(reads ? request->source : request->target) *
					   PLACE_SIZE,
				     .rkey = key_of(&server, remote),
				     .swap_add = 1 };
	if (request->op == WQE_SEND || request->op == WQE_WRITE_IMM) {
		struct work_queue *queue = &server.party.srq.queue;

		party_post_receive(&server.party, number);
		((struct recv_wqe *)wq_at(queue, queue->head - 1))->sge[0].lkey =
			key_of(&server, remote);
	}
	if (number == failing)
		make_it_fail(request, local, remote);
	memcpy((reads ? &asker : &server)->party.wanted[request->target],
	       (reads ? &server : &asker)->party.wanted[request->source], request->length);
	if (request->op == WQE_FETCH_ADD)
		++*(uint64_t *)(void *)server.party.wanted[WORD_PLACE];
}

static void take_send(const struct cqe *cqe)
{
	const struct request *request = &requests[completed];
	enum ibv_wc_status wanted = completed > failing ? IBV_WC_WR_FLUSH_ERR : request->status;

	/* A QP in ERR repeats no lost NAK or response, and a repeated READ that fails gets no NAK.
	 */
	if (server.freed != PLACES && completed <= failing &&
	    cqe->wc.status == IBV_WC_RETRY_EXC_ERR) {
		failing = MIN(failing, completed);
		wanted = cqe->wc.status;
	}
	require(cqe->wc.wr_id == completed && cqe->wc.status == wanted,
		"with a GPU, request %u completes as %u with status %d, and not %d", completed,
		(uint32_t)cqe->wc.wr_id, cqe->wc.status, wanted);
	require(wanted || has_landed(request), "request %u completes before its bytes", completed);
	completed++;
}

/* Later requests may be executed before a READ is. */
static uint32_t first_left_out(void)
{
	return server.freed != PLACES && requests[server.freed].op != WQE_READ ? server.freed
									       : STEPS;
}

static void take_receive(const struct cqe *cqe)
{
	while (next_receive < STEPS && requests[next_receive].op != WQE_SEND &&
	       requests[next_receive].op != WQE_WRITE_IMM)
		next_receive++;
	require(cqe->wc.wr_id == next_receive, "with a GPU, receive %u completes out of turn",
		(uint32_t)cqe->wc.wr_id);
	require(!cqe->wc.status || failing < STEPS, "with a GPU, receive %u fails", next_receive);
	require(cqe->wc.status || next_receive < first_left_out(),
		"receive %u succeeds behind a copy that has failed", next_receive);
	for (uint32_t i = 0; i <= next_receive && !cqe->wc.status && i < failing; i++)
		require(requests[i].op >= WQE_READ || has_landed(&requests[i]),
			"receive %u completes before the bytes of request %u", next_receive, i);
	next_receive++;
}

static bool take_turns(void)
{
	struct cqe cqe;

	if (one_in(2))
		run_copier();
	if (failing == STEPS)
		check_order();
	while (party_take(&asker.party, &cqe))
		take_send(&cqe);
	while (party_take(&server.party, &cqe))
		take_receive(&cqe);
	return completed == STEPS && bus.landed == bus.submitted;
}

static void open_bus(void)
{
	static uint8_t staging[MAX_RING + BUS_BLOCKS * MAX_BLOCK];

	memset(&bus, 0, offsetof(struct bus, copies));
	bus.staging = staging;
	bus.ring_size = between(MIN_MTU, MAX_RING);
	bus.block_size = MIN_MTU << between(0, 2);
	bus.block_count = between(1, 8);
	bus.wake = wake;
	unpublished = false;
}

/* No flag may land behind data that has not. */
static void check_after_failure(void)
{
	for (uint32_t i = first_left_out(); i < STEPS && !hostile; i++)
		require(!is_write(&requests[i]) ||
				!memcmp(server.party.memory[i], before_all[i], PLACE_SIZE),
			"WRITE %u has landed behind a copy that has failed", i);
}

static void close_end(struct end *end)
{
	struct engine *engine = end->party.qp.engine;

	require(gates_drain(engine, &end->party.qp, false), "a QP's copies never end");
	qp_detach(&end->party.qp);
	require(!engine->gates->far->steps_taken && list_empty(&engine->gates->far->waiting),
		"a QP that is gone still waits for the bus");
	engine->gates->far = NULL;
}

void gpus_simulate(void)
{
	bool far_word = !one_in(3);

	parties_begin(QP_RC);
	hostile = engines[0].gates;
	open_bus();
	open_end(&asker, 0);
	open_end(&server, 1);
	asker.party.qp.srq = NULL;

	struct ibv_qp_attr attr = party_attributes();

	party_connect(&asker.party, attr, qp_number(&server.party.qp));
	party_connect(&server.party, attr, qp_number(&asker.party.qp));
	completed = next_receive = 0;
	failing = one_in(3) ? between(0, STEPS - 1) : STEPS;
	memcpy(before_all, server.party.memory, sizeof(before_all));
	for (uint32_t number = 0; number < STEPS; number++)
		post_request(number, far_word);
	engine_doorbell(&asker.party.qp);
	parties_run(take_turns);
	if (failing == STEPS) {
		party_check_memory(&asker.party);
		party_check_memory(&server.party);
	}
	check_after_failure();
	totals.failed_copies += failing < STEPS;
	close_end(&asker);
	close_end(&server);
	require(!bus.blocks_taken, "%u blocks are never given back", bus.blocks_taken);
}
