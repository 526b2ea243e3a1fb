/* Follows the peer's progress through the send queue, and goes back where packets are missing. */
#include "engine/completer.h"

#include "base/allowances.h"
#include "base/log.h"
#include "engine/atomic.h"
#include "engine/completion.h"
#include "engine/gate/gate.h"
#include "engine/late_acks.h"
#include "engine/migration.h"
#include "engine/pending.h"
#include "engine/reference.h"
#include "engine/reliability.h"
#include "engine/scatter.h"
#include "engine/tracing.h"

#define RNR_FOR_EVER 7

static void resume_from_oldest(struct qp *qp)
{
	qp->req.next = qp->sq.tail;
	qp->req.psn = qp->req.done_psn;
	qp->req.first_psn = qp->req.oldest_psn;
	qp->req.awaited = 0;
}

static void go_back(struct qp *qp)
{
	resume_from_oldest(qp);
	qp->req.path.timed_at = 0;
	sender_wake(qp->engine, &qp->req.sender);
}

void completer_ask_again(struct qp *qp)
{
	/* It goes back when that wait is over, so the timer must keep going. */
	if (qp->req.rnr_waiting)
		return;
	go_back(qp);
	reliability_wait(qp);
}

static void resend_lost(struct qp *qp)
{
	trace_mark(TRACE_RESEND, .subject = qp_number(qp), .number = qp->sq.tail,
		   .length = qp->req.sent_psn - qp->req.done_psn);
	reliability_lost(qp);
	qp->req.recovering = true;
	go_back(qp);
	reliability_wait(qp);
}

static void retry(struct qp *qp, const char *cause)
{
	if (qp->req.retries++ < qp->attr.retry_cnt || migration_try(qp)) {
		resend_lost(qp);
		return;
	}
	explain("QP %#x: gave up on PSN %#x after %u retries: QP %#x at %s %s", qp_number(qp),
		qp->req.done_psn & PSN_MASK, qp->attr.retry_cnt, qp->dest_qp,
		gid_text(&qp->route.dgid), cause);
	fail_send(qp, IBV_WC_RETRY_EXC_ERR);
}

void completer_timeout(struct timer *timer)
{
	struct qp *qp = container_of(timer, struct qp, req.timer);

	if (qp->req.rnr_waiting) {
		qp->req.rnr_waiting = false;
		go_back(qp);
		return;
	}
	/* The answers may well have come, and be kept. */
	if (qp_is_held(qp)) {
		reliability_wait(qp);
		return;
	}
	switch (reliability_expired(qp)) {
	case VERDICT_WAIT:
		break;
	case VERDICT_ASK_AGAIN:
		go_back(qp);
		break;
	case VERDICT_RESEND_EARLY:
		count(qp->engine->counters, COUNT_EARLY_RETRY);
		resend_lost(qp);
		break;
	case VERDICT_TIMED_OUT:
		count(qp->engine->counters, COUNT_ACK_TIMEOUT);
		qp->req.timed_out = true;
		retry(qp,
		      "does not answer (is that the right QP number, is it in RTR or RTS, and does its rq_psn match our sq_psn?)");
		break;
	}
}

static void note_progress(struct qp *qp, uint32_t packets)
{
	struct requester *req = &qp->req;

	reliability_progressed(qp, packets);
	req->retries = req->rnr_retries = req->probes = req->free_timeouts = 0;
	req->recovering = req->timed_out = req->asked_again = false;
	if (unlikely(req->one_at_a_time))
		req->pending_waits = 0;
	req->rnr_waiting = req->one_at_a_time = false;
	reliability_wait(qp);
}

void completer_connected(struct qp *qp)
{
	requester_set_psn(&qp->req, qp->req.sent_psn);
	note_progress(qp, 1);
	sender_wake(qp->engine, &qp->req.sender);
}

/* Each of the fast path's WQEs has one PSN, and is finished once that is acknowledged. */
static void advance_over_small(struct qp *qp)
{
	struct requester *req = &qp->req;
	uint32_t tail = qp->sq.tail;

	invariant(req->done_psn == req->oldest_psn &&
		  req->acked_psn - req->oldest_psn <= req->started - tail);
	complete_small_sends(qp, req->acked_psn - req->oldest_psn);
	trace_small_done(qp, tail);
	req->done_psn = req->oldest_psn += qp->sq.tail - tail;
	req->small_from = qp->sq.tail;
}

/* Moves on from `old_psn`, where done_psn stood before the event at hand. */
static void advance_from(struct qp *qp, uint32_t old_psn)
{
	struct requester *req = &qp->req;

	if (qp->sq.tail != req->started && !before(qp->sq.tail, req->small_from) && !req->error)
		advance_over_small(qp);
	while (qp->sq.tail != req->started) {
		const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);
		enum ibv_wc_status error = wqe_error(qp, qp->sq.tail);

		if (unlikely(error)) {
			fail_send(qp, error);
			return;
		}

		uint32_t end_psn = req->oldest_psn + wqe_packets(qp, wqe);

		if (!wqe_awaits_response(wqe) && before(req->done_psn, req->acked_psn))
			req->done_psn = before(req->acked_psn, end_psn) ? req->acked_psn : end_psn;
		if (req->done_psn != end_psn)
			break;
		req->oldest_psn = end_psn;
		complete_send(qp, IBV_WC_SUCCESS);
	}
	invariant(!before(req->done_psn, req->oldest_psn) && !before(req->sent_psn, req->done_psn));

	/* An answer to the first try may overtake a retry. */
	if (unlikely(before(req->psn, req->done_psn) || before(req->next, qp->sq.tail)))
		resume_from_oldest(qp);
	if (req->done_psn != old_psn && qp_is_reliable(qp))
		note_progress(qp, req->done_psn - old_psn);
	if (unlikely(req->draining) && qp->sq.tail == req->started) {
		req->draining = false;
		gates_settle(qp->engine);
		if (qp->attr.en_sqd_async_notify)
			qp->raise(qp, IBV_EVENT_SQ_DRAINED);
	}
	if (req->next != qp->sq.head)
		sender_wake(qp->engine, &req->sender);
}

void completer_advance(struct qp *qp)
{
	advance_from(qp, qp->req.done_psn);
}

/* The responder has executed all before `psn`. Returns false if the QP has failed. */
static bool acknowledge(struct qp *qp, uint32_t psn)
{
	if (before(qp->req.acked_psn, psn)) {
		qp->req.acked_psn = psn;
		completer_advance(qp);
	}
	return qp->state != IBV_QPS_ERR;
}

/* Widens a PSN of 24 bits. Returns false unless it is one that awaits an answer. */
static bool outstanding(const struct qp *qp, uint32_t *psn)
{
	uint32_t offset = (*psn - qp->req.done_psn) & PSN_MASK;

	*psn = qp->req.done_psn + offset;
	return offset < qp->req.sent_psn - qp->req.done_psn;
}

void completer_delivered(struct qp *qp, uint32_t psn, uint32_t length)
{
	psn += qp_packets(qp, length) - 1;
	if (outstanding(qp, &psn))
		acknowledge(qp, psn + 1);
}

/*
 * The requester goes back though nothing was lost. Until it has caught up, the answers to the first
 * try and the ACKs for its repeats run ahead of the responses that it needs.
 */
static void begin_repeating(struct qp *qp)
{
	qp->req.repeats_from = qp->req.done_psn;
	qp->req.repeats = qp->req.sent_psn - qp->req.done_psn;
}

static bool is_repeating(const struct qp *qp)
{
	return qp->req.done_psn - qp->req.repeats_from < qp->req.repeats;
}

void completer_move_to_acks(struct qp *qp)
{
	congestion_reset(qp);
	congestion_track(qp);
	if (qp->req.done_psn == qp->req.sent_psn)
		return;
	begin_repeating(qp);
	completer_ask_again(qp);
}

/* The responder is past a READ or an atomic whose response has not come. */
static void response_lost(struct qp *qp)
{
	/* With nothing in flight, a DC initiator has just failed one of its streams. */
	if (qp->req.recovering || qp->req.rnr_waiting || is_repeating(qp) ||
	    qp->req.done_psn == qp->req.sent_psn)
		return;
	count(qp->engine->counters, COUNT_IMPLIED_NAK);
	retry(qp, "answers, but its responses are lost");
}

/* The peer is alive, so the count of transport retries starts again. */
static void ask_again_after(struct qp *qp, nanos delay)
{
	struct requester *req = &qp->req;

	req->retries = req->probes = 0;
	req->timed_out = false;
	inquiry_forget(qp);
	req->rnr_waiting = req->one_at_a_time = true;
	qp_close_fast_paths(qp);
	timer_start(&qp->engine->timers, &req->timer, delay);
}

void completer_wait_for_peer(struct qp *qp)
{
	if (qp->req.rnr_waiting)
		return;
	begin_repeating(qp);
	ask_again_after(qp, pending_delay(qp));
}

static void receiver_not_ready(struct qp *qp, unsigned int timer_code)
{
	struct requester *req = &qp->req;

	if (req->rnr_waiting)
		return;
	count(qp->engine->counters, COUNT_RNR_NAK);
	trace_refused(qp);
	if (qp->attr.rnr_retry != RNR_FOR_EVER && req->rnr_retries++ == qp->attr.rnr_retry) {
		explain("QP %#x: gave up after %u RNR retries: QP %#x has no receive posted",
			qp_number(qp), qp->attr.rnr_retry, qp->dest_qp);
		fail_send(qp, IBV_WC_RNR_RETRY_EXC_ERR);
		return;
	}
	req->rnr_waits++;
	ask_again_after(qp, rnr_delay(timer_code));
}

/* The packets that were sent after this one are thrown away, as after a loss. */
static void resend_by_value(struct qp *qp)
{
	reference_back_off(qp);
	begin_repeating(qp);
	resend_lost(qp);
}

static void refused_by_peer(struct qp *qp, enum ibv_wc_status status, const char *cause)
{
	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);

	explain("QP %#x: request %#llx of %u bytes refused by QP %#x: %s", qp_number(qp),
		(unsigned long long)wqe->wr_id, wqe->length, qp->dest_qp, cause);
	fail_send(qp, status);
}

static const char *access_error_cause(const struct qp *qp)
{
	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);

	if (wqe->op == WQE_READ && wqe->remote.rkey == UCX_FENCE_RKEY)
		return "access error: UCX READs rkey 0xff for a fence, which --strict and other devices refuse; set UCX_FENCE_MODE=weak";
	return "access error (the rkey, its range or its access flags)";
}

static void take_nak(struct qp *qp, uint8_t syndrome)
{
	struct counters *counters = qp->engine->counters;

	if ((syndrome & AETH_KIND_MASK) == AETH_RNR_NAK) {
		receiver_not_ready(qp, syndrome & AETH_VALUE_MASK);
	} else if (syndrome == NAK_SEQUENCE) {
		count(counters, COUNT_SEQUENCE_NAK);
		if (!qp->req.rnr_waiting)
			retry(qp, "keeps reporting a gap in the PSNs");
	} else if (syndrome == NAK_SEND_BY_VALUE && qp->has_referred) {
		resend_by_value(qp);
	} else if (syndrome == NAK_INVALID_REQUEST) {
		count(counters, COUNT_REQ_REMOTE_INVALID);
		refused_by_peer(
			qp, IBV_WC_REM_INV_REQ_ERR,
			"invalid request (its receive's length, its qp_access_flags, its read depth or its MTU)");
	} else if (syndrome == NAK_REMOTE_ACCESS) {
		count(counters, COUNT_REQ_REMOTE_ACCESS);
		refused_by_peer(qp, IBV_WC_REM_ACCESS_ERR, access_error_cause(qp));
	} else if (syndrome == NAK_REMOTE_OPERATION) {
		refused_by_peer(qp, IBV_WC_REM_OP_ERR,
				"it could not write to its receive's buffer");
	} else {
		refused_by_peer(qp, IBV_WC_BAD_RESP_ERR, "a NAK with an unknown code");
	}
}

/* Whether a packet that stands for several answers more than one request. */
static bool exceeds_chunk(const struct qp *qp, const struct packet *packet, uint32_t offset)
{
	uint32_t chunk = reliability_read_chunk(qp);

	return (offset >> qp->mtu_shift & (chunk - 1)) + qp_packets(qp, packet->length) > chunk;
}

static bool response_fits(const struct qp *qp, const struct send_wqe *wqe,
			  const struct packet *packet, uint32_t offset)
{
	uint32_t left = wqe->length - offset;

	if (packet->opcode == OP_ATOMIC_ACK)
		return wqe_is_atomic(wqe) && !packet->length;
	if (wqe->op != WQE_READ)
		return (wqe->op == WQE_ATOMIC_WRITE || wqe->op == WQE_FLUSH) && !packet->length;
	/* FIRST, MIDDLE and LAST are not told apart: peers differ on them after a retry. */
	if (!packet->mtu_shift)
		return packet->length == MIN(left, qp_mtu(qp));
	if (exceeds_chunk(qp, packet, offset))
		return false;
	return packet->length == left ||
	       (packet->length && packet->length < left && !(packet->length & (qp_mtu(qp) - 1)));
}

static enum ibv_wc_status store_response(struct qp *qp, const struct send_wqe *wqe,
					 const struct packet *packet, uint32_t offset)
{
	struct sge_list list = { &qp->who, wqe->op == WQE_READ ? "READ" : "atomic", wqe->sge,
				 wqe->num_sge };
	bool atomic = packet->opcode == OP_ATOMIC_ACK;
	union atomic_value fetched =
		atomic ? atomic_fetched(wqe, packet) : (union atomic_value){ 0 };
	const void *from = atomic ? (const void *)&fetched : packet->payload;
	uint32_t length = atomic ? wqe->length : packet->length;

	if (unlikely(!response_fits(qp, wqe, packet, offset)))
		return refuse(
			IBV_WC_BAD_RESP_ERR,
			"QP %#x: %s of %u bytes does not fit the request (do the path MTUs match?)",
			qp_number(qp), packet_name(packet), packet->length);

	enum copy_mode mode = scatter_mode(packet, offset + length == wqe->length);
	bool stored = unlikely(packet->by_reference)
			      ? reference_scatter(qp, &list, offset, length)
			      : qp_scatter(qp, &list, offset, from, length, mode);

	return stored ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

static bool take_response(struct qp *qp, const struct packet *packet, uint32_t psn)
{
	struct requester *req = &qp->req;
	const struct send_wqe *wqe = qp_wqe(qp, qp->sq.tail);
	uint32_t offset = (psn - req->oldest_psn) << qp->mtu_shift;

	/* It answers a READ from before completer_move_to_acks(), which has asked again in parts.
	 */
	if (unlikely(is_repeating(qp)) && qp->link->caps->in_memory &&
	    exceeds_chunk(qp, packet, offset))
		return false;

	enum ibv_wc_status status = store_response(qp, wqe, packet, offset);

	if (unlikely(status == IBV_WC_LOC_PROT_ERR && packet->by_reference)) {
		resend_by_value(qp);
		return false;
	}
	if (unlikely(status == IBV_WC_LOC_PROT_ERR) && key_pending()) {
		completer_wait_for_peer(qp);
		return false;
	}
	if (unlikely(status)) {
		fail_send(qp, status);
		return false;
	}
	req->bytes_read += packet->length;
	req->done_psn += qp_packets(qp, packet->length);
	if (before(req->acked_psn, req->done_psn))
		req->acked_psn = req->done_psn;

	uint32_t done = req->done_psn - req->oldest_psn;

	if (req->awaited &&
	    (done == wqe_packets(qp, wqe) || !(done & (reliability_read_chunk(qp) - 1))))
		req->awaited--;
	advance_from(qp, psn);
	return true;
}

bool completer_receive(struct qp *qp, const struct packet *packet)
{
	bool is_ack = packet->opcode == OP_ACK;
	bool positive = is_ack && (packet->syndrome & AETH_KIND_MASK) == AETH_ACK;
	uint32_t psn = packet->psn;

	if (positive)
		late_ack_received(qp, packet);
	/* A held peer may have dropped only duplicates. Its NAK then acknowledges all that was
	 * sent. */
	if (unlikely(is_ack && packet->syndrome == NAK_SEQUENCE) &&
	    psn == (qp->req.sent_psn & PSN_MASK)) {
		positive = true;
		psn--;
	}
	if (!outstanding(qp, &psn)) {
		if (unlikely(!positive && is_ack && qp->req.done_psn != qp->req.sent_psn))
			explain("QP %#x: ignores a NAK for PSN %#x, which it has not in flight; it is sending PSN %#x",
				qp_number(qp), packet->psn, qp->req.done_psn & PSN_MASK);
		return false;
	}
	psn += positive;
	if (!acknowledge(qp, psn))
		return false;
	if (unlikely(qp->req.done_psn != psn))
		response_lost(qp);
	else if (!is_ack)
		return take_response(qp, packet, psn);
	else if (unlikely(pending_is_marked(packet)))
		completer_wait_for_peer(qp);
	else if (!positive)
		take_nak(qp, packet->syndrome);
	return false;
}
