/* Keeps completions and answers behind the copies that they tell of, and acts on a failed one. */
#include "engine/gate/far_steps.h"

#include "base/log.h"
#include "engine/gate/late_completions.h"

static bool is_request(const struct far_step *step)
{
	return step->kind <= FAR_ATOMIC;
}

static bool is_own(const struct far_step *step)
{
	return step->kind == FAR_RESPONSE || step->kind == FAR_COPY;
}

static bool is_receive(const struct far_step *step)
{
	return step->kind == FAR_COMPLETION && step->completion.cqe.wc.opcode & IBV_WC_RECV;
}

/* Whatever the peer has asked for so far gets no answer. */
static void disown_requests(struct qp *qp)
{
	struct far_gate *gate = &qp->gate->far;

	list_for_each(step, &gate->steps, struct far_step, node)
		step->stale |= is_request(step) || is_receive(step);
	gate->requests = gate->chain = gate->told_psn = 0;
}

void far_init(struct qp *qp)
{
	struct far_gate *gate = &qp->gate->far;

	if (!gate->steps.next) {
		list_init(&gate->node);
		list_init(&gate->steps);
		list_init(&gate->sends.blocks);
		list_init(&gate->replies.blocks);
	}
	disown_requests(qp);
	gate->copied = 0;
	gate->copy_failed = gate->detached = false;
}

void far_watch(struct qp *qp)
{
	struct far_engine *far = far_of(qp);

	if (list_linked(&qp->gate->far.node))
		return;
	list_append(&far->waiting, &qp->gate->far.node);
	store_fenced(&far->awaits_bus, true);
	if (!timer_going(&far->tick))
		timer_start(&qp->engine->timers, &far->tick, FAR_TICK);
}

struct far_step *far_add_step(struct qp *qp, enum far_step_kind kind, uint32_t number)
{
	struct far_engine *far = far_of(qp);
	struct far_gate *gate = &qp->gate->far;
	struct far_step *step;

	if (!list_empty(&far->spare_steps)) {
		step = container_of(far->spare_steps.prev, struct far_step, node);
		list_remove(&step->node);
	} else if (far->steps_used < MAX_FAR_STEPS) {
		step = &far->step_pool[far->steps_used++];
	} else {
		return NULL;
	}
	if (!gate->chain)
		gate->chain = bus_new_chain(far->bus);
	*step = (struct far_step){
		.job.chain = gate->chain, .kind = kind, .number = number, .msn = qp->resp.msn
	};
	list_append(&gate->steps, &step->node);
	far->steps_taken++;
	gate->requests += is_request(step);
	gate->responses += is_own(step);
	far_watch(qp);
	return step;
}

void far_remove_step(struct qp *qp, struct far_step *step)
{
	qp->gate->far.requests -= is_request(step) && !step->stale;
	qp->gate->far.responses -= is_own(step);
	list_move(&far_of(qp)->spare_steps, &step->node);
	far_of(qp)->steps_taken--;
}

bool gate_has_copies(const struct qp *qp)
{
	return far_has_steps(qp);
}

bool gate_awaits_gpu(const struct qp *qp)
{
	return far_has_steps(qp) || qp->gate->far.sends.waits || qp->gate->far.replies.waits;
}

bool gate_is_landing(const struct qp *qp)
{
	return qp->gate->far.requests;
}

/* The QP has such a step. */
static const struct far_step *oldest_request(const struct qp *qp)
{
	const struct list *at = qp->gate->far.steps.next;

	while (!is_request(container_of(at, struct far_step, node)) ||
	       container_of(at, struct far_step, node)->stale)
		at = at->next;
	return container_of(at, struct far_step, node);
}

bool gate_has_landed(const struct qp *qp, uint32_t psn)
{
	return !gate_is_landing(qp) ||
	       ((psn - oldest_request(qp)->number) & PSN_MASK) >= PSN_WINDOW;
}

bool gate_has_progress(const struct qp *qp, uint32_t *psn, uint32_t *msn)
{
	const struct far_step *oldest = oldest_request(qp);

	*psn = oldest->number;
	*msn = oldest->msn;
	return qp->gate->far.told_psn != oldest->number + 1;
}

void gate_note_progress(struct qp *qp)
{
	qp->gate->far.told_psn = oldest_request(qp)->number + 1;
}

void gate_follow_copies(struct qp *qp)
{
	if (!far_of(qp))
		return;
	far_watch(qp);

	uint64_t ticket = bus_flush(far_of(qp)->bus);
	struct far_step *step =
		bus_has_landed(far_of(qp)->bus, ticket) ? NULL : far_add_step(qp, FAR_BARRIER, 0);

	if (step)
		step->job.ticket = ticket;
}

void gate_complete(struct qp *qp, struct completion_sink *sink, const struct cqe *cqe,
		   completion_delivery *deliver)
{
	if (cqe->wc.wc_flags & IBV_WC_WITH_INV)
		gate_follow_copies(qp);
	if (!far_has_steps(qp)) {
		late_completions_add(qp, sink, cqe, deliver);
		return;
	}

	struct far_step *step = far_add_step(qp, FAR_COMPLETION, qp->sq.tail);

	if (step) {
		step->completion.sink = sink;
		step->completion.cqe = *cqe;
		step->completion.deliver = deliver;
	} else if (qp->state != IBV_QPS_ERR) {
		explain("QP %#x: moves to ERR: %u completions wait for copies to GPU memory",
			qp_number(qp), MAX_FAR_STEPS);
		qp->raise(qp, IBV_EVENT_QP_FATAL);
		far_of(qp)->calls->enter_error(qp);
	}
}

static void spoil(struct far_step *step, enum ibv_wc_status status)
{
	struct ibv_wc *wc = &step->completion.cqe.wc;

	if (wc->status && status == IBV_WC_WR_FLUSH_ERR)
		return;
	*wc = (struct ibv_wc){
		.wr_id = wc->wr_id, .status = status, .opcode = wc->opcode, .qp_num = wc->qp_num
	};
}

/* Its own message fails, and those behind it were never written. */
static void fail_request(struct qp *qp, const struct far_step *failed)
{
	bool has_ended = false;

	list_for_each(step, &qp->gate->far.steps, struct far_step, node) {
		if (!is_receive(step) || step->stale != failed->stale)
			continue;

		bool is_its_own = !has_ended && step->msn == failed->msn;

		if (is_its_own && !failed->stale)
			spoil(step, failed->kind == FAR_RECEIVE ? IBV_WC_LOC_PROT_ERR
								: IBV_WC_LOC_ACCESS_ERR);
		else
			spoil(step, IBV_WC_WR_FLUSH_ERR);
		has_ended = true;
	}
	if (failed->stale)
		return;
	disown_requests(qp);
	far_of(qp)->calls->request_failed(qp, failed->number, failed->kind == FAR_RECEIVE,
					  !has_ended);
}

/* The requester goes back to that request, so it completes those behind it again. */
static void fail_response(struct qp *qp, const struct far_step *failed)
{
	bool is_rendezvous = qp_matches_tags(qp) && qp->sq.tail != failed->number;

	list_for_each_safe(step, &qp->gate->far.steps, struct far_step, node) {
		if (step->kind == FAR_RESPONSE)
			step->stale = true;
		if (step->kind != FAR_COMPLETION || !before(failed->number, step->number))
			continue;
		/* Its WQE is the engine's own, and was freed when it completed. */
		if (is_rendezvous && is_receive(step))
			spoil(step, step->number == failed->number + 1 ? IBV_WC_LOC_PROT_ERR
								       : IBV_WC_WR_FLUSH_ERR);
		else if (!is_receive(step))
			far_remove_step(qp, step);
	}
	if (is_rendezvous)
		far_of(qp)->calls->enter_error(qp);
	else
		far_of(qp)->calls->response_failed(qp, failed->number);
}

static void fail(struct qp *qp, const struct far_step *step)
{
	if (!step->stale)
		explain("QP %#x: a copy to GPU memory has failed: %s", qp_number(qp),
			step->job.failure);
	if (is_request(step))
		fail_request(qp, step);
	else if (step->kind == FAR_COPY)
		qp->gate->far.copy_failed = true;
	else if (!step->stale)
		fail_response(qp, step);
	/* A DC initiator's other streams go on. */
	if (is_own(step))
		qp->gate->far.chain = 0;
}

/* Its answer was queued and saved without the value. */
static void fill_in_result(struct qp *qp, const struct far_step *step)
{
	for (uint32_t place = 0; place < qp->resp.reply_count; place++)
		if (reply_at(qp, place)->psn == step->number && reply_at(qp, place)->atomic)
			reply_at(qp, place)->va = step->job.old;
	for (uint32_t age = 1; age <= qp->resource_count; age++) {
		if (saved_at(qp, age)->used && saved_at(qp, age)->psn == step->number) {
			saved_at(qp, age)->value = step->job.old;
			break;
		}
	}
}

bool far_end_steps(struct qp *qp)
{
	bool any = false;

	while (far_has_steps(qp)) {
		struct far_step *oldest = list_first(&qp->gate->far.steps, struct far_step, node);

		if (!bus_has_landed(far_of(qp)->bus, oldest->job.ticket))
			break;

		/* A copy, since what follows may add steps. */
		struct far_step step = *oldest;

		far_remove_step(qp, oldest);
		if (step.job.failure)
			fail(qp, &step);
		else if (step.kind == FAR_ATOMIC && !step.stale)
			fill_in_result(qp, &step);
		else if (step.kind == FAR_COMPLETION)
			late_completions_add(qp, step.completion.sink, &step.completion.cqe,
					     step.completion.deliver);
		any = true;
	}
	return any;
}
