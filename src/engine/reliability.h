/*
 * How an RC requester learns that its packets were executed, and how much it sends before it knows.
 * There are two ways, and this is the only part of the engine that tells them apart:
 *
 * - By ACKs, on a link that loses packets. That takes a congestion window, ACK requests and early
 *   retries, which are in by_acks.c.
 * - By the ring's index, on a link that loses none. The link pushes back when it is full, and
 *   reports each delivery itself, so there is little to do.
 *
 * NAKs, responses and retries are the same for both, and are the completer's.
 */
#pragma once

#include "engine/by_acks.h"
#include "engine/congestion.h"
#include "engine/inquiry.h"

static inline bool by_acks(const struct qp *qp)
{
	return qp->delivery == DELIVERY_BY_ACKS;
}

/* How many more PSNs may be in flight. --hostile may go past the window, to overtake a READ. */
static inline uint32_t reliability_space(const struct qp *qp)
{
	uint32_t in_flight = qp->req.psn - qp->req.done_psn;
	uint32_t limit = by_acks(qp) ? congestion_limit(qp) : PSN_WINDOW;

	if (likely(in_flight < limit))
		return limit - in_flight;
	/* The window has shrunk. Without one more packet, to ask for it, no ACK would come. */
	if (by_acks(qp) && qp->req.path.unasked)
		return 1;
	return unlikely(qp->gated) && by_acks(qp) ? acks_space_past_window(qp) : 0;
}

/* Whether the next packet asks for an ACK. `last` ends a message, and `space` is as above. */
static inline bool reliability_wants_ack(const struct qp *qp, bool last, uint32_t space)
{
	return by_acks(qp) && acks_wanted(qp, last, space);
}

/* How many packets from within a message may leave next, without asking for an ACK. */
static inline uint32_t reliability_run(const struct qp *qp)
{
	return by_acks(qp) ? acks_unwanted(qp, reliability_space(qp)) : reliability_space(qp);
}

/* The most packets that one READ request asks for, a power of two. A longer READ goes in parts. */
static inline uint32_t reliability_read_chunk(const struct qp *qp)
{
	return by_acks(qp) ? acks_read_chunk(qp) : PSN_WINDOW;
}

/* A request has left, and the requester's PSNs have moved past it. */
static inline void reliability_sent(struct qp *qp, const struct packet *packet, bool first_try)
{
	if (by_acks(qp))
		acks_sent(qp, packet, first_try);
}

/* So many more packets are known to be executed and answered. */
static inline void reliability_progressed(struct qp *qp, uint32_t packets)
{
	inquiry_forget(qp);
	if (by_acks(qp))
		acks_progressed(qp, packets);
}

static inline void reliability_lost(struct qp *qp)
{
	if (by_acks(qp))
		congestion_cut(qp, qp->engine->congestion->lost);
}

/* The network has marked a packet as congested. */
static inline void reliability_marked(struct qp *qp)
{
	if (by_acks(qp))
		congestion_notified(qp);
}

/* The requester has forgotten all that was in flight. */
static inline void reliability_stopped(struct qp *qp)
{
	inquiry_forget(qp);
	congestion_track(qp);
	congestion_lift(qp);
}

/* Whether the link's report of a delivery stands for an ACK. */
static inline bool reliability_trusts_link(const struct qp *qp)
{
	return !by_acks(qp);
}

/* Whether the link itself may deliver a late copy of a request, for which nobody waits. */
static inline bool reliability_has_strays(const struct qp *qp)
{
	return by_acks(qp);
}

/* The responder is about to complete a receive, after which the program may end at once. */
static inline void reliability_confirm(struct qp *qp)
{
	if (qp->link->ops->confirm)
		qp->link->ops->confirm(qp->link);
}

/* Starts the wait for an answer afresh, or ends it if none is due. */
void reliability_wait(struct qp *qp);

/* The requester waits for its payload, which is pending. */
void reliability_paused(struct qp *qp);
/* That wait is over. */
void reliability_resumed(struct qp *qp);

/* The wait for an answer is over. After VERDICT_WAIT and VERDICT_ASK_AGAIN, a new one has begun if
 * any is due.
 */
enum verdict reliability_expired(struct qp *qp);
