#include "endings.h"

#include "engine/completion.h"
#include "engine/qp.h"

#define DEPTH 8
#define KEY 0x100
#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define WQE_WORDS 20
/* A message of this many bytes can go by reference. */
#define LARGE 8192
/* Polls, in the hope of an answer, may put off reading a consumer index for this long. */
#define INDEX_DELAY (50 * MICROSECOND)

static struct side {
	struct process *process;
	struct qp qp;
	struct cq cq;
	struct cqe cqes[2 * DEPTH];
	uint64_t sends[DEPTH][WQE_WORDS], recvs[DEPTH][WQE_WORDS];
} asker, server;

/* Both sides' memory, where an address is an offset. */
static struct {
	uint64_t asker[DEPTH], server[DEPTH];
	uint8_t source[LARGE], target[LARGE];
} words;
static struct region region = { KEY, RIGHTS, &region, .length = sizeof(words) };
static struct key_table keys;

static void ignore_event(struct qp *qp, enum ibv_event_type event)
{
	(void)qp;
	(void)event;
}

static void open_side(struct side *side, struct process *process)
{
	side->process = process;
	side->cq = (struct cq){ side->cqes, 2 * DEPTH - 1 };
	side->qp = (struct qp){ .who = { &keys, &region },
				.service = SERVICE_RC,
				.epoch = (uint8_t)random_bits(),
				.send_cq = &side->cq,
				.recv_cq = &side->cq,
				.sq = { (char *)side->sends, sizeof(side->sends[0]), DEPTH },
				.rq = { (char *)side->recvs, sizeof(side->recvs[0]), DEPTH },
				.raise = ignore_event };
	qp_attach(&process->lane->engine, &side->qp, ENDINGS_QP_INDEX);
}

static void reset(struct side *side)
{
	process_modify(side->process, &side->qp, &(struct ibv_qp_attr){ IBV_QPS_RESET },
		       IBV_QP_STATE, (struct route){ 0 });
}

static void reconnect(struct side *side, uint32_t psn)
{
	struct ibv_qp_attr attr = { IBV_QPS_RTS,
				    .path_mtu = IBV_MTU_256,
				    .rq_psn = psn,
				    .sq_psn = psn,
				    .dest_qp_num =
					    qp_number(side == &asker ? &server.qp : &asker.qp),
				    .qp_access_flags = RIGHTS,
				    .max_rd_atomic = DEPTH,
				    .max_dest_rd_atomic = DEPTH };

	reset(side);
	process_modify(side->process, &side->qp, &attr, ~(unsigned int)IBV_QP_RATE_LIMIT,
		       (struct route){ .link = LINK_LOCAL });
}

static uint32_t begin(struct process *asking, struct process *serving)
{
	uint32_t psn = between(0, PSN_MASK);

	region.base = (uintptr_t)&words;
	*key_place(&keys, KEY) = &region;
	open_side(&asker, asking);
	open_side(&server, serving);
	reconnect(&asker, psn);
	reconnect(&server, psn);
	return psn;
}

static void end(void)
{
	reset(&asker);
	reset(&server);
	qp_detach(&asker.qp);
	qp_detach(&server.qp);
}

static void post_one(enum wqe_op op, const void *local, const void *remote, uint32_t length)
{
	struct send_wqe *wqe = wq_at(&asker.qp.sq, asker.qp.sq.head++);

	*wqe = (struct send_wqe){ .op = op,
				  .flags = WQE_SIGNALLED,
				  .num_sge = 1,
				  .length = length,
				  .remote = { (uintptr_t)remote - region.base, KEY } };
	wqe->sge[0] = (struct ibv_sge){ (uintptr_t)local - region.base, length, KEY };
	process_doorbell(asker.process, &asker.qp);
}

/* Posts `count` requests, each between a word of the asker's and the same word of the server's. */
static void post(enum wqe_op op, uint32_t count)
{
	random_bytes((uint8_t *)&words, sizeof(words.asker) + sizeof(words.server));
	for (uint32_t i = 0; i < count; i++)
		post_one(op, &words.asker[i], &words.server[i], sizeof(uint64_t));
}

static void run(const struct side *side)
{
	lane_drain(side->process->lane);
	world.now += INDEX_DELAY;
	lane_drain(side->process->lane);
}

static uint32_t successes(struct side *side)
{
	uint32_t count = 0;

	for (const struct cqe *cqe; (cqe = cq_peek(&side->cq)); cq_pop(&side->cq, cqe))
		count += cqe->wc.status == IBV_WC_SUCCESS;
	return count;
}

void endings_reset(struct process *asking, struct process *serving)
{
	uint32_t psn = begin(asking, serving);
	enum wqe_op op = one_in(2) ? WQE_WRITE : WQE_READ;
	uint32_t count = between(1, DEPTH);

	post(op, between(1, DEPTH));
	run(&server);
	reconnect(&asker, psn);
	reconnect(&server, psn);

	post(op, count);
	run(&asker);
	require(!successes(&asker),
		"a request was completed by what answered the QP's earlier life");
	run(&server);
	run(&asker);
	require(successes(&asker) == count &&
			!memcmp(words.asker, words.server, count * sizeof(uint64_t)),
		"a QP does not work after a RESET");
	end();
}

void endings_flush(struct process *asking, struct process *serving)
{
	const uint8_t reused = 0xff;

	begin(asking, serving);
	memset(words.source, 0, LARGE);
	memset(words.target, 0, LARGE);
	post_one(WQE_WRITE, words.source, words.target, LARGE);
	qp_enter_error(&asker.qp);
	require(cq_count(&asker.cq) == 1 && !successes(&asker), "the request was not flushed");

	memset(words.source, reused, LARGE);
	run(&server);
	require(!memchr(words.target, reused, LARGE), "a buffer was read after its flush");
	end();
}

void endings_kill(struct process *asking, struct process *serving)
{
	uint32_t sent = between(1, DEPTH);
	uint32_t received = between(1, sent);

	begin(asking, serving);
	for (uint32_t i = 0; i < received; i++) {
		struct recv_wqe *wqe = wq_at(&server.qp.rq, server.qp.rq.head++);

		*wqe = (struct recv_wqe){ i, 1, sizeof(uint64_t) };
		wqe->sge[0] = (struct ibv_sge){ sizeof(words.asker), sizeof(uint64_t), KEY };
	}
	post(WQE_SEND, sent);
	/* Only the receiving half of a run: no consumer index or ACK is published. */
	local_poll(&serving->lane->local);
	require(successes(&server) == received, "the receives did not complete");
	process_kill(serving);
	run(&asker);

	uint32_t confirmed = successes(&asker);

	require(confirmed == received || asker.qp.route.link == LINK_EXACT,
		"%u messages were received before the peer died, but %u sends succeeded", received,
		confirmed);
	end();
}
