/* How long a requester waits for an answer, and what it makes of having had none. */
#include "engine/reliability.h"

#include "engine/addressing.h"
#include "engine/inquiry.h"

/* A timeout is this many nanoseconds, times 2 to the power of the QP's attribute. */
#define TIMEOUT_UNIT ((nanos)4096)
/* A software peer needs a core before it can answer. Cards have such a floor too. */
#define MIN_TIMEOUT_BY_ACKS 12 /* 17 ms */
#define MIN_TIMEOUT_BY_INDEX 8 /* 1 ms */

/* For a QP whose attribute is not 0, which means no timeout at all. */
static nanos ack_timeout(const struct qp *qp)
{
	uint8_t least = by_acks(qp) ? MIN_TIMEOUT_BY_ACKS : MIN_TIMEOUT_BY_INDEX;

	return TIMEOUT_UNIT << MAX(qp->timeout, least);
}

/*
 * A QP may have to wait for its rate limit, or for its memory. The peer owes it nothing meanwhile
 * if it has gone back, or has stopped within a message without asking for an ACK.
 */
static bool holds_itself_back(const struct qp *qp)
{
	bool pending = timer_going(&qp->pending_timer);

	if (qp->req.psn == qp->req.done_psn)
		return pending || qp->req.pacer.kbps;
	return unlikely(pending) && qp->req.path.unasked;
}

void reliability_paused(struct qp *qp)
{
	if (qp->req.path.unasked && !qp->req.rnr_waiting)
		reliability_wait(qp);
}

/* No packet need follow to start the timer: the QP may be in SQD now, or its request may fail. */
void reliability_resumed(struct qp *qp)
{
	if (qp->req.path.unasked && !timer_going(&qp->req.timer))
		reliability_wait(qp);
}

void reliability_wait(struct qp *qp)
{
	qp->req.inquirer.open = qp->req.inquirer.due = false;
	if (qp->req.done_psn == qp->req.sent_psn || !qp->timeout || holds_itself_back(qp)) {
		timer_stop(&qp->req.timer);
		return;
	}

	nanos timeout = ack_timeout(qp);

	timer_start(&qp->engine->timers, &qp->req.timer,
		    by_acks(qp) ? acks_wait(qp, timeout + inquiry_back_off(qp)) : timeout);
}

/* The responder has executed a READ or an atomic, and its response is not all here. */
static bool awaits_response(const struct qp *qp)
{
	return qp->req.acked_psn != qp->req.done_psn;
}

/* Whether the QP waits for its turn on a link, or its packets for theirs at either end. */
static bool is_in_line(struct qp *qp)
{
	struct link *link = qp->link;

	return list_linked(&qp->req.sender.node) ||
	       (link->ops->peer_is_behind &&
		link->ops->peer_is_behind(link, qp_number(qp), awaited_peer(qp)));
}

/* Nothing is lost, so a response that stops halfway is asked for once more at no cost. */
static enum verdict index_expired(struct qp *qp)
{
	if (qp->req.asked_again || !awaits_response(qp))
		return VERDICT_TIMED_OUT;
	qp->req.asked_again = true;
	return VERDICT_ASK_AGAIN;
}

enum verdict reliability_expired(struct qp *qp)
{
	nanos timeout = ack_timeout(qp);

	if (holds_itself_back(qp))
		return VERDICT_WAIT;
	if (is_in_line(qp)) {
		timer_start(&qp->engine->timers, &qp->req.timer, timeout);
		return VERDICT_WAIT;
	}

	bool is_early =
		by_acks(qp) && !qp->req.inquirer.open && congestion_probe_delay(qp) < timeout;
	enum verdict verdict = is_early ? VERDICT_TIMED_OUT : inquiry_expired(qp, timeout);

	if (verdict == VERDICT_TIMED_OUT)
		verdict = by_acks(qp) ? acks_expired(qp, timeout) : index_expired(qp);
	if (verdict == VERDICT_ASK_AGAIN)
		timer_start(&qp->engine->timers, &qp->req.timer, timeout);
	return verdict;
}
