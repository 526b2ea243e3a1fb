/* The completer: takes ACKs, NAKs and responses, completes sends in order, and retries. */
#pragma once

#include "engine/state.h"

/* Takes an ACK, a NAK or a response. Returns whether it was the response that was due. */
bool completer_receive(struct qp *qp, const struct packet *packet);

/* The link reports that the packet with `psn` and `length` bytes was executed. */
void completer_delivered(struct qp *qp, uint32_t psn, uint32_t length);

/* Completes every send that is finished. */
void completer_advance(struct qp *qp);

/* The requester's timer has fired: an answer is overdue, or the wait after an RNR NAK is over. */
void completer_timeout(struct timer *timer);

/* A DC target has accepted the connection, which has taken a PSN of its own. */
void completer_connected(struct qp *qp);

/* The peer cannot go on yet, through no fault of its program. The next try uses up no retry. */
void completer_wait_for_peer(struct qp *qp);

/* Sends again all that is not complete, without using up a retry. */
void completer_ask_again(struct qp *qp);

/* The QP's link needs ACKs from now on, and what is in flight has asked for none. */
void completer_move_to_acks(struct qp *qp);
