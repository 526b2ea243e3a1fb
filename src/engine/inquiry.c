/* Asks a silent peer whether it is only slow, and answers such questions. */
#include "engine/inquiry.h"

#include "engine/addressing.h"
#include "engine/dc_state.h"
#include "engine/gate/gate.h"
#include "engine/transmit.h"
#include "engine/xrc_state.h"
#include "wire/inquiry.h"
#include "wire/mad.h"

/* How often a lane that says nothing is asked again. */
#define REPEAT_PERIOD (125 * MILLISECOND)
/* After so many periods with no word from its agent either, the host counts as out of reach. */
#define MAX_SILENT_PERIODS 8
/* How often a QP may send again at no cost because either end was busy, between two progresses. */
#define MAX_EXCUSES 64
/* An ACK may leave just after the answer that nothing is owed. */
#define ACK_GRACE MILLISECOND

static void fill(struct link *link, const struct packet *packet, const struct tx_buffer *buffer)
{
	memcpy(buffer->payload, packet->payload, packet->length);
	link_commit(link, packet);
}

static bool ask(struct qp *qp, enum inquiry_word question, uint32_t dest_qp)
{
	struct inquiry inquiry = { .requester = qp_number(qp),
				   .responder = qp->dest_qp,
				   .lane_id = (uint16_t)qpn_lane_id(awaited_peer(qp)),
				   .word = question,
				   .round = qp->req.inquirer.round };
	struct route route = inquiry_route(qp->route);
	struct packet packet = inquiry_packet(&inquiry, &route, dest_qp);
	struct link *link = qp->engine->links[route.link];
	struct tx_buffer buffer;

	if (!sender_reserve(&qp->req.sender, link, &packet, &buffer))
		return false;
	fill(link, &packet, &buffer);
	return true;
}

COLD bool inquiry_send(struct qp *qp)
{
	struct inquirer *inquirer = &qp->req.inquirer;

	if (!ask(qp, INQUIRY_ASK_LANE, awaited_peer(qp)) ||
	    (inquirer->silent_periods && !ask(qp, INQUIRY_ASK_HOST, QPN_MANAGEMENT)))
		return false;
	inquirer->due = false;
	return true;
}

static enum verdict wait_for(struct qp *qp, nanos time)
{
	timer_start(&qp->engine->timers, &qp->req.timer, time);
	return VERDICT_WAIT;
}

static enum verdict ask_and_wait(struct qp *qp, nanos time)
{
	qp->req.inquirer.open = qp->req.inquirer.due = true;
	sender_wake(qp->engine, &qp->req.sender);
	return wait_for(qp, time);
}

static enum verdict excuse(struct inquirer *inquirer)
{
	if (inquirer->excuses == MAX_EXCUSES)
		return VERDICT_TIMED_OUT;
	inquirer->excuses++;
	return VERDICT_RESEND_EARLY;
}

/* Only the network leaves a question unanswered: the peer is stopped, or packets are lost. */
static enum verdict ask_again(struct qp *qp)
{
	struct inquirer *inquirer = &qp->req.inquirer;

	/* Our own socket has had no room, so the answer may well have been sent. */
	if (inquirer->own_overflows != (uint16_t)qp->engine->count_overflows(qp->engine))
		return excuse(inquirer);
	if (inquirer->silent_periods++ < MAX_SILENT_PERIODS)
		return ask_and_wait(qp, REPEAT_PERIOD);
	inquirer->unreachable = true;
	return VERDICT_TIMED_OUT;
}

enum verdict inquiry_expired(struct qp *qp, nanos timeout)
{
	struct inquirer *inquirer = &qp->req.inquirer;
	struct engine *engine = qp->engine;
	bool was_open = inquirer->open;

	inquirer->open = inquirer->due = false;
	if (inquirer->unreachable || !engine->may_inquire ||
	    !engine->may_inquire(qp, awaited_peer(qp)))
		return VERDICT_TIMED_OUT;
	if (!was_open) {
		*inquirer = (struct inquirer){ .used = true,
					       .round = inquirer->round + 1,
					       .excuses = inquirer->excuses,
					       .overflows = inquirer->overflows };
		if (engine->count_overflows)
			inquirer->own_overflows = (uint16_t)engine->count_overflows(engine);
		return ask_and_wait(qp, MIN(timeout, REPEAT_PERIOD));
	}
	if (inquirer->answer == INQUIRY_OWING)
		return wait_for(qp, timeout);
	if (!inquirer->answer && !link_is_local(qp->route.link))
		return ask_again(qp);
	return inquirer->was_busy ? excuse(inquirer) : VERDICT_TIMED_OUT;
}

static void take_answer(struct qp *qp, enum inquiry_word answer)
{
	struct inquirer *inquirer = &qp->req.inquirer;

	if (!inquirer->open || inquirer->answer)
		return;
	if (answer == INQUIRY_ALIVE) {
		inquirer->was_busy = true;
		inquirer->silent_periods = 1;
		return;
	}
	inquirer->answer = answer;
	inquirer->unreachable = answer == INQUIRY_GONE;
	if (answer != INQUIRY_OWING)
		wait_for(qp, qp->delivery == DELIVERY_BY_ACKS ? ACK_GRACE : 0);
}

COLD void inquiry_answered(struct engine *engine, uint32_t qpn, bool owing)
{
	struct qp *qp = engine_find_qp(engine, qpn);

	if (qp)
		take_answer(qp, owing ? INQUIRY_OWING : INQUIRY_IDLE);
}

/* A QP that is held stands for a card that hangs, and so has no excuse. */
static bool owes_to(const struct qp *qp, uint32_t requester)
{
	return qp->dest_qp == requester && !qp_is_held(qp) &&
	       (qp->resp.reply_count || qp->resp.ack_due ||
		(qp->kind == QP_DC_RESPONDER && dc_responder_of(qp)->accept_due));
}

static bool owes(const struct engine *engine, const struct inquiry *inquiry)
{
	const struct qp *qp = engine->xrc && inquiry->responder < MAX_XRC_TARGETS
				      ? &engine->xrc->responders[inquiry->responder].qp
				      : engine_find_qp(engine, inquiry->responder);

	if (!qp || engine->port.forced_down)
		return false;
	for_each_dc_responder(responder, qp)
		if (owes_to(responder, inquiry->requester))
			return true;
	return owes_to(qp, inquiry->requester);
}

static void answer_by_network(struct engine *engine, struct inquiry inquiry,
			      const struct route *from)
{
	struct route route = inquiry_route(route_reverse(from));
	struct packet packet = inquiry_packet(&inquiry, &route, inquiry.requester & QPN_MASK);
	struct tx_buffer buffer;

	inquiry.overflows = engine->count_overflows(engine);
	link_reserve(engine->links[route.link], &packet, &buffer);
	if (buffer.payload)
		fill(engine->links[route.link], &packet, &buffer);
}

/* A lab's links lose nothing by themselves. A socket does, when its reader is busy. */
static void note_overflows(struct qp *qp, uint32_t theirs)
{
	struct inquirer *inquirer = &qp->req.inquirer;
	uint16_t sum = (uint16_t)(theirs + qp->engine->count_overflows(qp->engine));

	inquirer->was_busy |= sum != inquirer->overflows;
	inquirer->overflows = sum;
}

COLD bool inquiry_receive(struct engine *engine, const struct packet *packet)
{
	struct inquiry inquiry = inquiry_of(packet);

	if (inquiry.word == INQUIRY_ASK_LANE) {
		inquiry.word = owes(engine, &inquiry) ? INQUIRY_OWING : INQUIRY_IDLE;
		if (packet->route)
			answer_by_network(engine, inquiry, packet->route);
		return inquiry.word == INQUIRY_OWING;
	}

	struct qp *qp = engine_find_qp(engine, inquiry.requester);

	if (!qp || !packet->route || inquiry.word < INQUIRY_OWING ||
	    inquiry.round != qp->req.inquirer.round)
		return false;
	if (inquiry.word == INQUIRY_IDLE)
		note_overflows(qp, inquiry.overflows);
	take_answer(qp, inquiry.word);
	return false;
}
