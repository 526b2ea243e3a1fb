/* Decides which ACKs wait, and leaves each where the agent finds it. */
#include "engine/late_acks.h"

#define MAX_PROBES 4
/* Each answer that does not come doubles the ACKs that are not held, this many times. */
#define MAX_MISSES 10

static bool may_pair(const struct qp *qp)
{
	return qp->engine->owed.allowed && qp->kind == QP_RC && qp->link->caps->pairs && !qp->gated;
}

/* A place is free again only once its ACK has left the process. */
static bool take_place(struct qp *qp)
{
	struct owed_acks *owed = &qp->engine->owed;
	uint32_t place = (uint32_t)__builtin_ctz(~owed->used);

	if (place >= MAX_OWED_ACKS)
		return false;
	owed->used |= 1U << place;
	owed->serial += 2;
	owed->places[place].route = qp->route;
	owed->places[place].dest_qp = qp->dest_qp;
	owed->places[place].pkey = qp_pkey(qp);
	owed->places[place].since = qp->engine->now;
	qp->late.place = (uint8_t)place;
	return true;
}

static bool record(struct qp *qp, uint32_t psn, uint32_t msn)
{
	struct owed_acks *owed = &qp->engine->owed;

	if (!qp->late.owed && !take_place(qp))
		return false;
	store_release(&owed->places[qp->late.place].sequence,
		      owed_sequence(owed->serial, psn, msn));
	return qp->late.owed = true;
}

void late_ack_confirm(struct qp *qp, const struct packet *packet)
{
	if (late_ack_is_wanted(qp, packet) && may_pair(qp) && !qp->resp.reply_count)
		record(qp, packet->psn + qp_packets(qp, packet->length) - 1, qp->resp.msn + 1);
}

static bool expects_answer(struct late_ack *late, bool answered)
{
	if (!answered || !late->peer_pairs)
		return false;
	if (late->skips)
		late->skips--;
	return !late->skips;
}

bool late_ack_hold(struct qp *qp, bool asked)
{
	struct late_ack *late = &qp->late;
	struct engine *engine = qp->engine;
	bool answered = late->answered;

	if (!may_pair(qp))
		return false;
	late->answered = false;
	late->message_at = engine->now;
	if (qp->resp.ack_due || qp->resp.reply_count ||
	    (asked && !expects_answer(late, answered)) ||
	    !record(qp, qp->resp.psn - 1, qp->resp.msn))
		return false;
	if (asked || !timer_going(&late->timer))
		timer_start_at(&engine->timers, &late->timer,
			       engine->now + (asked ? ANSWER_TIME : UNASKED_ACK_TIME));
	late->urgent |= asked;
	return true;
}

void late_ack_missed(struct qp *qp)
{
	struct late_ack *late = &qp->late;

	if (!late->urgent)
		return;
	late->misses = (uint8_t)MIN(late->misses + 1, MAX_MISSES);
	late->skips = (uint16_t)(1U << late->misses);
}

bool late_ack_follows(struct qp *qp, bool fits)
{
	struct late_ack *late = &qp->late;
	/* A pair costs more than one packet, so an ACK that can wait lets most answers go by. */
	bool is_due = late->urgent || qp->engine->now + UNASKED_ACK_TIME / 2 >= late->timer.time;
	bool follows = late->owed && is_due && fits && late->peer_pairs && may_pair(qp) &&
		       !qp->resp.ack_due && !qp->resp.reply_count && !qp->resp.nak_sent;

	late->answered |= qp->engine->now - late->message_at <= ANSWER_TIME;
	late->message_at = 0;
	if (follows && late->urgent)
		late->misses -= late->misses > 0;
	return follows;
}

bool late_ack_mark(struct qp *qp, struct packet *ack)
{
	struct late_ack *late = &qp->late;

	if (ack->syndrome != AETH_ACK_NO_CREDITS || !may_pair(qp))
		return false;
	ack->solicited = late->arrives_whole && !late->was_split;
	if (ack->paired || late->peer_pairs || late->probes == MAX_PROBES || !qp->req.bytes)
		return false;
	late->probes++;
	return ack->paired = true;
}

void late_ack_sent(struct qp *qp)
{
	struct late_ack *late = &qp->late;

	if (!late->owed)
		return;
	qp->engine->owed.sent |= 1U << late->place;
	late->owed = late->urgent = false;
	timer_stop(&late->timer);
}

void late_ack_received(struct qp *qp, const struct packet *ack)
{
	struct late_ack *late = &qp->late;

	late->arrives_whole |= ack->paired;
	late->was_split |= ack->ack_request && !ack->paired;
	late->peer_pairs = ack->solicited && late->probes;
}

void late_acks_free(struct engine *engine)
{
	struct owed_acks *owed = &engine->owed;

	for (uint32_t left = owed->sent; left && owed->places; left &= left - 1)
		store_release(&owed->places[__builtin_ctz(left)].sequence, 0);
	owed->used &= ~owed->sent;
	owed->sent = 0;
}
