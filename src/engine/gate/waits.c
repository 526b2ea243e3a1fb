/* Puts off the start of requests and the execution of READs, and ends all waiting when a QP stops.
 */
#include "base/log.h"
#include "engine/dc_state.h"
#include "engine/gate/far_steps.h"
#include "engine/gate/far_waits.h"
#include "engine/gate/hold.h"
#include "engine/gate/hostile.h"
#include "engine/gate/late_stores.h"

/* Where only QPs are to overtake each other: how long a request waits to see whether one will. */
#define OVERTAKING_WAIT (100 * MICROSECOND)
/* About as long as a card takes to fetch a request and its buffer. */
#define BRIEF_WAIT (2 * MICROSECOND)

static void post_due(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct gate, post_timer)->qp;
	struct gate *gate = qp->gate;
	bool followed = load_relaxed(&hostile_of(qp)->card->last_poster) != qp_number(qp);
	nanos more = followed && !gate->overtaken ? hostile_delay(qp, LIBERTY_QP_ORDER) : 0;

	gate->overtaken = more;
	if (more) {
		timer_start(&qp->engine->timers, timer, more);
		return;
	}
	gate->released = qp->sq.head;
	sender_wake(qp->engine, &qp->req.sender);
}

static void rule_due(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct gate, rule_timer)->qp;

	sender_wake(qp->engine, &qp->req.sender);
}

static void read_due(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct gate, read_timer)->qp;

	sender_wake(qp->engine, &qp->resp.sender);
}

static struct gate *place_of_gate(struct gates *gates, struct qp *qp)
{
	if (qp->kind == QP_DC_RESPONDER)
		return &dc_responder_of(qp)->gate;
	return qp->kind == QP_XRC_RECV ? &gates->of_xrc_responders[qp_number(qp)]
				       : &gates->of_qps[qpn_index(qp_number(qp))];
}

void gate_init(struct qp *qp)
{
	struct gates *gates = qp->engine->gates;

	qp->gated = gates && gates_are_in_use(gates);
	if (!gates)
		return;

	struct gate *gate = place_of_gate(gates, qp);

	memset(gate, 0, offsetof(struct gate, far));
	gate->qp = qp;
	qp->gate = gate;
	far_init(qp);
	timer_init(&gate->post_timer, post_due);
	timer_init(&gate->rule_timer, rule_due);
	timer_init(&gate->read_timer, read_due);
	timer_init(&gate->store_timer, late_stores_due);
	list_init(&gate->kept);
	if (gates->hostile) {
		struct hostile_card *card = gates->hostile->card;
		uint64_t state = card->hostility.seed;

		state = next_random(&state) + atomic_add(&card->qp_count, 1);
		gate->random = next_random(&state);
	}
}

static bool rule_holds(struct qp *qp, const struct send_wqe *wqe)
{
	struct gate *gate = qp->gate;

	if (qp->engine->gates->hold_time && gate->judged != qp->req.next + 1) {
		nanos time = qp->engine->gates->hold_time(wqe);

		gate->judged = qp->req.next + 1;
		if (time) {
			explain("QP %#x: holds request %#llx, as --fault asks", qp_number(qp),
				(unsigned long long)wqe->wr_id);
			timer_start(&qp->engine->timers, &gate->rule_timer, time);
		}
	}
	return timer_going(&gate->rule_timer);
}

/* Whether the message is lost, or fails, unless its receive is posted before it comes. */
static bool needs_timely_receive(const struct qp *qp, const struct send_wqe *wqe)
{
	return (wqe->op <= WQE_SEND_INV || wqe->op == WQE_WRITE_IMM) &&
	       (!qp_is_reliable(qp) || !qp->attr.rnr_retry);
}

static nanos post_delay(struct qp *qp, const struct send_wqe *wqe)
{
	bool reads_late = hostile_takes(qp, LIBERTY_LATE_READ);
	enum liberty liberty = reads_late ? LIBERTY_LATE_READ : LIBERTY_QP_ORDER;
	nanos delay = hostile_delay(qp, liberty);

	if (!reads_late)
		delay = MIN(delay, OVERTAKING_WAIT);
	if (!delay || !needs_timely_receive(qp, wqe))
		return delay;

	/* A long delay would give a receiver that is late the time that a card does not. */
	const nanos choices[] = { BRIEF_WAIT, 0, 0, delay };

	return hostile_is_fresh(qp, liberty) ? BRIEF_WAIT : choices[delay % ARRAY_SIZE(choices)];
}

static bool is_released(struct qp *qp, const struct send_wqe *wqe)
{
	struct gate *gate = qp->gate;

	if (gate->seen_head != qp->sq.head)
		store_relaxed(&hostile_of(qp)->card->last_poster, qp_number(qp));
	gate->seen_head = qp->sq.head;
	if (before(qp->req.next, gate->released))
		return true;
	if (timer_going(&gate->post_timer))
		return false;

	nanos delay = post_delay(qp, wqe);

	if (delay)
		timer_start_at(&qp->engine->timers, &gate->post_timer, qp->engine->now + delay);
	else
		gate->released = qp->sq.head;
	return !delay;
}

bool gate_lets_request(struct qp *qp, const struct send_wqe *wqe)
{
	if (qp->gate->held)
		return false;
	if (qp->req.next != qp->req.started)
		return true;
	if (rule_holds(qp, wqe) || (hostile_of(qp) && !is_released(qp, wqe)) ||
	    (far_of(qp) && !far_lets_start(qp, wqe)))
		return false;
	/* These come after the READs before them, whose bytes may be late. */
	if (wqe->flags & WQE_FENCE || wqe_is_local(wqe))
		late_stores_land(qp);
	return true;
}

bool gate_lets_replies(const struct qp *qp)
{
	const struct gate *gate = qp->gate;

	return !gate->held && !timer_going(&gate->read_timer) && !timer_going(&gate->store_timer);
}

bool gate_overtakes_reads(const struct qp *qp)
{
	return hostile_takes(qp, LIBERTY_READ_ORDER);
}

bool gate_reuses_number(const struct qp *qp)
{
	return hostile_takes(qp, LIBERTY_QP_NUMBER);
}

void gate_note_read(struct qp *qp)
{
	nanos delay = hostile_delay(qp, LIBERTY_READ_ORDER);

	if (delay)
		timer_start(&qp->engine->timers, &qp->gate->read_timer, delay);
}

void gate_stop(struct qp *qp)
{
	struct gate *gate = qp->gate;

	gates_settle(qp->engine);
	timer_stop(&gate->store_timer);
	timer_stop(&gate->post_timer);
	timer_stop(&gate->rule_timer);
	if (timer_going(&gate->read_timer))
		read_due(&gate->read_timer);
	timer_stop(&gate->read_timer);
	if (gate->held)
		qp->resp.reply_count = 0;
	gate->held = false;
	hold_forget(qp);
	far_stop(qp);
}

void gates_abandon(struct engine *engine)
{
	far_abandon(engine);
	late_stores_abandon(engine);
}
