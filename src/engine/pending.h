/*
 * Accesses that a backing has put off (see memory/region.h). Nothing is kept of one: the side that
 * needs it makes it again, and all that is behind it waits meanwhile.
 *
 * - A responder answers with an RNR NAK that is marked as pending. That uses none of the retries of
 *   a requester that knows the mark. Any other takes it for the usual kind, as after a page fault.
 * - A requester that cannot store a response goes back in the same way.
 * - One that cannot read its payload waits for its own timer.
 */
#pragma once

#include "engine/state.h"

/* An RNR NAK's timer code, for a requester that does not know the mark: 10 ms. */
#define PENDING_RNR_TIMER 20
/* The syndrome for such a NAK. Its top bit is not sent. */
#define NAK_PENDING (0x80 | AETH_RNR_NAK | PENDING_RNR_TIMER)

/* The mark is the bit by which a request asks for an ACK, and which means nothing in an ACK. */
static inline void pending_mark(struct packet *nak)
{
	nak->syndrome = (uint8_t)(NAK_PENDING & ~0x80);
	nak->ack_request = true;
}

static inline bool pending_is_marked(const struct packet *nak)
{
	return nak->syndrome == (NAK_PENDING & ~0x80) && nak->ack_request;
}

/* How long to wait before the next try. It grows while the requester makes no progress. */
static inline nanos pending_delay(struct qp *qp)
{
	const uint8_t most_doublings = 7;

	qp->req.pending_waits = (uint8_t)MIN(qp->req.pending_waits + 1, most_doublings);
	return 20 * MICROSECOND << qp->req.pending_waits;
}

/* Starts the QP's own timer, which wakes the requester or takes up a flush that had to wait. */
static inline void pending_wait(struct qp *qp)
{
	qp_close_fast_paths(qp);
	if (!timer_going(&qp->pending_timer))
		timer_start(&qp->engine->timers, &qp->pending_timer, pending_delay(qp));
}
