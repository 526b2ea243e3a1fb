#include "sides.h"

#include "copies.h"
#include "endings.h"
#include "engine/qp.h"

#define RIGHTS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
/* Polls, in the hope of an answer, may put off reading a consumer index for this long. */
#define INDEX_DELAY (50 * MICROSECOND)

struct side asker, server;
struct words words;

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
	cq_init(&side->cq, side->cqes, 2 * DEPTH - 1);
	side->qp = (struct qp){ .who = { &keys, &region },
				.kind = QP_RC,
				.epoch = (uint8_t)random_bits(),
				.send_cq = &side->cq.sink,
				.recv_cq = &side->cq.sink,
				.sq = { (char *)side->sends, sizeof(side->sends[0]), DEPTH },
				.rq = { (char *)side->recvs, sizeof(side->recvs[0]), DEPTH },
				.raise = ignore_event };
	qp_attach(&process->lane->engine, &side->qp, ENDINGS_QP_INDEX);
	memset(side->resources, 0, sizeof(side->resources));
	qp_give_resources(&side->qp, side->resources, MIN_RESOURCES);
}

static void reset(struct side *side)
{
	process_modify(side->process, &side->qp, &(struct ibv_qp_attr){ IBV_QPS_RESET },
		       IBV_QP_STATE, (struct route){ 0 });
}

void side_reconnect(struct side *side, uint32_t psn)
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

uint32_t sides_begin(struct process *asking, struct process *serving)
{
	uint32_t psn = between(0, PSN_MASK);

	region.base = (uintptr_t)&words;
	*key_place(&keys, KEY) = &region;
	open_side(&asker, asking);
	open_side(&server, serving);
	side_reconnect(&asker, psn);
	side_reconnect(&server, psn);
	return psn;
}

void sides_end(void)
{
	copies_resume();
	reset(&asker);
	reset(&server);
	qp_detach(&asker.qp);
	qp_detach(&server.qp);
}

void sides_post_one(enum wqe_op op, const void *local, const void *remote, uint32_t length)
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

void sides_post(enum wqe_op op, uint32_t count)
{
	random_bytes((uint8_t *)&words, sizeof(words.asker) + sizeof(words.server));
	for (uint32_t i = 0; i < count; i++)
		sides_post_one(op, &words.asker[i], &words.server[i], sizeof(uint64_t));
}

void side_run(const struct side *side)
{
	if (!copies_hold_up(side->process))
		lane_drain(side->process->lane);
	world.now += INDEX_DELAY;
	if (!copies_hold_up(side->process))
		lane_drain(side->process->lane);
}

uint32_t side_successes(struct side *side)
{
	uint32_t count = 0;

	for (const struct cqe *cqe; (cqe = cq_peek(&side->cq)); cq_pop(&side->cq, cqe))
		count += cqe->wc.status == IBV_WC_SUCCESS;
	return count;
}
