/*
 * Takes the ACK off the critical path between two urnics. On a network each packet costs a system
 * call at both ends, so an ACK that goes ahead of the program's answer doubles the latency.
 *
 * - A QP whose program has lately answered at once holds its ACK back. The ACK then leaves behind
 *   the answer, in the same datagram, and the peer takes it first. So a send still completes before
 *   the answer to it is received.
 * - An unsignalled message asks for no ACK. It gets one in the same way, or after a while.
 *
 * Both need a peer that knows of this, and a path that keeps a datagram whole. A QP that both sends
 * and receives finds that out by sending one ACK twice, in one datagram. A urnic that gets the two
 * together sets the solicited bit in its own ACKs. It stops if an ACK that was behind an answer,
 * which has the AckReq bit, arrives alone. The udp link keeps that pair in order too. Any other
 * peer only sees a few duplicate ACKs.
 */
#pragma once

#include "engine/state.h"

/* The most that a program's answer is waited for, and that an unsignalled message waits. */
#define ANSWER_TIME (100 * MICROSECOND)
#define UNASKED_ACK_TIME MILLISECOND

/* Whether this packet of a SEND or a WRITE gets an ACK. */
static inline bool late_ack_is_wanted(const struct qp *qp, const struct packet *packet)
{
	return packet->ack_request ||
	       (packet->route && qp->late.arrives_whole && packet_traits(packet) & IS_LAST);
}

/* The packet is about to complete a receive, after which the program may end at once. */
void late_ack_confirm(struct qp *qp, const struct packet *packet);

/* For a message that has been executed. Returns whether its ACK is held back. */
bool late_ack_hold(struct qp *qp, bool asked);

/* Its time is up. */
void late_ack_missed(struct qp *qp);

/*
 * The requester is about to send a packet. `fits` says that an ACK could share its datagram.
 * Returns whether the one that is held is to follow it. If not, an `urgent` one must go first.
 */
bool late_ack_follows(struct qp *qp, bool fits);

/* An ACK or a NAK is about to leave. Adds our marks, and returns whether it is to go twice. */
bool late_ack_mark(struct qp *qp, struct packet *ack);
/* It has been handed to the link. */
void late_ack_sent(struct qp *qp);
/* Takes note of the marks on a positive ACK. */
void late_ack_received(struct qp *qp, const struct packet *ack);

/* The slow path of late_acks_flushed(). */
void late_acks_free(struct engine *engine);

/* The links have sent what they were handed, so the agent need no longer stand by. */
static inline void late_acks_flushed(struct engine *engine)
{
	if (unlikely(engine->owed.sent))
		late_acks_free(engine);
}

/* Whether this WQE can do without asking for an ACK. */
static inline bool late_ack_is_enough(const struct qp *qp, const struct send_wqe *wqe)
{
	return qp->delivery == DELIVERY_BY_ACKS && qp->late.peer_pairs &&
	       !(wqe->flags & WQE_SIGNALLED) && !qp->req.path.has_lost && qp->engine->owed.allowed;
}
