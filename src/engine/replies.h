/* What the responder sends: READ responses, atomic results, ACKs and NAKs, in PSN order. */
#pragma once

#include "engine/state.h"

/* Does nothing if every resource is in use. */
void reply_queue(struct qp *qp, const struct reply *reply);

/*
 * Acknowledges all that has been executed. The ACK leaves before the lane's lock is released, and
 * so before any answer of the program's: its peer may rely on that order of completions.
 */
void reply_ack(struct qp *qp);
/* Takes the place of an ACK or NAK that has not left yet. */
void reply_nak(struct qp *qp, uint8_t syndrome, uint32_t psn);
/* Tells the peer that one of its packets was marked as congested. */
void reply_congestion(struct qp *qp);

static inline void reply_if_congested(struct qp *qp, const struct packet *packet)
{
	if (unlikely(packet_is_congested(packet))) {
		count(qp->engine->counters, COUNT_ECN_MARKED);
		reply_congestion(qp);
	}
}

/* Sends what is due, for one turn. It is the `run` of qp.resp.sender. */
bool replies_run(struct sender *sender);

/* The last message's ACK has to wait, so the program's answer to it must too. */
void reply_defer_answer(struct qp *qp);

/* These three are for an ACK that may be held back: see engine/late_acks.h. */

/* It is due now. */
void reply_stop_holding(struct qp *qp);
/* The `fire` of qp.late.timer. */
void reply_held_too_long(struct timer *timer);
/* Sends it behind the packet that was just committed. */
void reply_behind_answer(struct qp *qp);
