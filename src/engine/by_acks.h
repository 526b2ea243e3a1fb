/* The half of engine/reliability.h for DELIVERY_BY_ACKS. That file says what each function does. */
#pragma once

#include "engine/state.h"

/* What to do when a request has had no answer in time. */
enum verdict {
	VERDICT_WAIT,	      /* the peer is alive, and has not come to it yet */
	VERDICT_ASK_AGAIN,    /* nothing was lost, but a repeat will show whether the peer lives */
	VERDICT_RESEND_EARLY, /* a loss is likely; this does not count against retry_cnt */
	VERDICT_TIMED_OUT,    /* it does count */
};

bool acks_wanted(const struct qp *qp, bool last, uint32_t space);
uint32_t acks_unwanted(const struct qp *qp, uint32_t space);
uint32_t acks_space_past_window(const struct qp *qp);
uint32_t acks_read_chunk(const struct qp *qp);
void acks_sent(struct qp *qp, const struct packet *packet, bool first_try);
void acks_progressed(struct qp *qp, uint32_t packets);
nanos acks_wait(struct qp *qp, nanos timeout);
enum verdict acks_expired(struct qp *qp, nanos timeout);
