/* What the responder sends: READ responses, atomic results, ACKs and NAKs, in PSN order. */
#pragma once

#include "engine/state.h"

/* Does nothing if every resource is in use. */
void reply_queue(struct qp *qp, const struct reply *reply);

/* Acknowledges all that has been executed. `may_wait` lets it leave with the program's answer. */
void reply_ack(struct qp *qp, bool may_wait);
void reply_nak(struct qp *qp, uint8_t syndrome, uint32_t psn);
/* Ends a wait that reply_ack() allowed. */
void reply_hurry(struct qp *qp);
/* Tells the peer that one of its packets was marked as congested. */
void reply_congestion(struct qp *qp);

/* The program has posted a send, with which a waiting ACK can leave. */
void reply_with_send(struct qp *qp);

bool replies_run(struct sender *sender);
void replies_ack_timeout(struct timer *timer);
