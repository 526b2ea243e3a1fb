/* Stalls a QP, and makes up for the time when it is released. */
#include "engine/hold.h"

#include "engine/completer.h"
#include "engine/engine.h"
#include "engine/gate.h"
#include "engine/kept.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/replies.h"

void hold_begin(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	gate_settle(qp->engine);
	reference_revoke(qp, REVOKE_QP);
	qp->gated = qp->gate.held = true;
	qp->fast_path_open = false;
}

static void replay(struct qp *qp)
{
	qp->gate.replaying = true;
	for (struct packet *packet; (packet = kept_take(qp));) {
		/* The link's own report of the delivery is over. */
		packet->ack_request |= reliability_trusts_link(qp);
		engine_execute(qp, packet);
	}
	qp->gate.replaying = false;
}

void hold_end(struct qp *qp)
{
	struct gate *gate = &qp->gate;
	bool reliable = qp->service == SERVICE_RC;

	timer_stop(&gate->rule_timer);
	gate->held = false;
	replay(qp);
	/* A QP with no timeout would wait for ever for what could not be kept. */
	if (reliable && gate->lost_request && !qp->resp.nak_sent) {
		reply_nak(qp, NAK_SEQUENCE, qp->resp.psn);
		qp->resp.nak_sent = true;
	}
	if (reliable && gate->lost_response)
		completer_ask_again(qp);
	kept_forget(qp);
	qp->gated = qp->engine->hostile || qp->engine->hold_time;
	if (qp->req.next != qp->sq.head)
		sender_wake(qp->engine, &qp->req.sender);
	if (qp->resp.ack_due || qp->resp.reply_count)
		sender_wake(qp->engine, &qp->resp.sender);
}
