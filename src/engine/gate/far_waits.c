/* Resumes an engine's QPs when the bus has moved, and takes back the blocks that lie idle. */
#include "engine/gate/far_waits.h"

#include "base/log.h"
#include "engine/dc_state.h"
#include "engine/gate/far_reads.h"
#include "engine/gate/far_steps.h"
#include "engine/gate/far_writes.h"
#include "engine/gate/hold.h"

/* A sender that cannot go on keeps its blocks for so long, unless others need them. */
#define MAX_IDLE_TICKS (SECOND / FAR_TICK)
#define STUCK_SECONDS 10

#define qp_of(its_far) (container_of(its_far, struct gate, far)->qp)

bool far_lets_start(struct qp *qp, const struct send_wqe *wqe)
{
	/* After an error, a DC initiator goes back only as far as its present stream. */
	bool follows_reads = wqe->flags & WQE_FENCE || wqe_is_local(wqe) ||
			     (qp->kind == QP_DC_INITIATOR && qp->initiator->streams);
	bool waits = (follows_reads && qp->gate->far.responses) ||
		     (far_has_steps(qp) && far_is_crowded(qp));

	qp->gate->far.sends.waits |= waits;
	return !waits;
}

static bool has_kept_packets(const struct qp *qp)
{
	return !qp->gate->held && !list_empty(&qp->gate->kept);
}

bool gate_stalls(struct qp *qp, const struct packet *packet)
{
	if (!far_of(qp) || qp_is_reliable(qp) || !(has_kept_packets(qp) || far_blocks(qp, packet)))
		return false;
	far_watch(qp);
	return true;
}

static void execute_kept(struct qp *qp)
{
	while (has_kept_packets(qp) && !far_blocks(qp, hold_oldest(qp)))
		far_of(qp)->calls->execute(qp, hold_take_oldest(qp));
	if (!qp->gate->held)
		qp->gate->lost = (struct lost_packets){ .request = false };
}

static bool is_at_rest(const struct qp *qp)
{
	const struct far_gate *gate = &qp->gate->far;

	return !far_has_steps(qp) && !gate->sends.count && !gate->replies.count &&
	       !gate->sends.waits && !gate->replies.waits && !has_kept_packets(qp);
}

void far_stop(struct qp *qp)
{
	struct far_gate *gate = &qp->gate->far;

	far_drop_blocks(qp, &gate->sends);
	far_drop_blocks(qp, &gate->replies);
	if (gate->replies.waits)
		sender_wake(qp->engine, &qp->resp.sender);
	gate->sends.waits = gate->replies.waits = false;
	if (!far_has_steps(qp))
		list_remove(&gate->node);
}

static void resume(struct qp *qp)
{
	struct far_gate *gate = &qp->gate->far;
	bool landed = far_end_steps(qp);

	if (landed && !far_has_steps(qp) && (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE))
		far_of(qp)->calls->flush(qp);
	if ((landed || gate->replies.waits) && (qp->resp.ack_due || qp->resp.reply_count))
		sender_wake(qp->engine, &qp->resp.sender);
	if (gate->sends.waits && qp->req.next != qp->sq.head)
		sender_wake(qp->engine, &qp->req.sender);
	gate->sends.waits = gate->replies.waits = false;
	execute_kept(qp);
}

void gates_resume(struct engine *engine)
{
	struct far_engine *far = engine->gates->far;
	struct list turn;

	list_take_all(&turn, &far->waiting);
	while (!list_empty(&turn)) {
		struct far_gate *gate = list_first(&turn, struct far_gate, node);

		list_move(&far->waiting, &gate->node);
		resume(qp_of(gate));
		if (is_at_rest(qp_of(gate)))
			list_remove(&gate->node);
	}
	store_relaxed(&far->awaits_bus, !list_empty(&far->waiting));
}

/* Its peer has no receive, say. It fetches the bytes again when it can go on. */
static void reclaim(struct qp *qp, struct far_reader *reader)
{
	struct bus *bus = far_of(qp)->bus;

	if (!reader->count ||
	    !bus_has_landed(bus, list_first(&reader->blocks, struct bus_block, node)->job.ticket))
		reader->idle_ticks = 0;
	else if (++reader->idle_ticks > (bus_is_short(bus) ? 1 : MAX_IDLE_TICKS))
		far_drop_blocks(qp, reader);
}

static void watch_for_hang(struct far_engine *far)
{
	uint64_t landed = load_acquire(&far->bus->landed);

	if (landed != far->seen_landed || !bus_has_taken(far->bus, landed + 1))
		far->stuck_ticks = 0;
	else if (++far->stuck_ticks == STUCK_SECONDS * (SECOND / FAR_TICK))
		complain(
			"a copy to or from GPU memory has not ended for %d s; CUDA may be holding it behind a kernel that waits for it, as it does while it loads another; try CUDA_MODULE_LOADING=EAGER, and a larger CUDA_DEVICE_MAX_CONNECTIONS",
			STUCK_SECONDS);
	far->seen_landed = landed;
}

/* The copier says nothing when another engine gives back a block. */
static void tick(struct timer *timer)
{
	struct far_engine *far = container_of(timer, struct far_engine, tick);

	list_for_each(gate, &far->waiting, struct far_gate, node) {
		reclaim(qp_of(gate), &gate->sends);
		reclaim(qp_of(gate), &gate->replies);
	}
	watch_for_hang(far);
	gates_resume(far->engine);
	if (!list_empty(&far->waiting))
		timer_start(&far->engine->timers, timer, FAR_TICK);
}

void gates_use_bus(struct engine *engine, struct far_engine *far, struct bus *bus,
		   const struct far_calls *calls)
{
	far->bus = bus;
	far->engine = engine;
	far->calls = calls;
	list_init(&far->waiting);
	list_init(&far->spare_steps);
	timer_init(&far->tick, tick);
	store_release(&engine->gates->far, far);
}

static bool set_closing(struct qp *qp, bool closing)
{
	bool landed = !far_has_steps(qp);

	qp->gate->far.closing = closing;
	for (uint32_t i = 0; qp->kind == QP_DC_TARGET && i < qp->target->used; i++) {
		struct qp *responder = &qp->target->responders[i].qp;

		responder->gate->far.closing = closing;
		landed &= !far_has_steps(responder);
	}
	return landed;
}

bool gates_drain(struct engine *engine, struct qp *qp, bool closing)
{
	struct far_engine *far = engine->gates ? engine->gates->far : NULL;

	if (!far)
		return true;
	gates_resume(engine);

	bool landed = qp ? set_closing(qp, closing) : !far->steps_taken;

	if (!qp)
		far->closing = closing;
	if (closing && !landed)
		bus_flush(far->bus);
	return landed;
}

void far_abandon(struct engine *engine)
{
	struct far_engine *far = engine->gates ? engine->gates->far : NULL;

	while (far && !list_empty(&far->waiting)) {
		struct qp *qp = qp_of(list_first(&far->waiting, struct far_gate, node));

		while (far_has_steps(qp))
			far_remove_step(qp, far_last_step(qp));
		far_stop(qp);
	}
}
