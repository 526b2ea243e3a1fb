/* The completer: takes ACKs, NAKs and responses, completes sends in order, and retries. */
#pragma once

#include "engine/state.h"

void completer_receive(struct qp *qp, const struct packet *packet);

/* A lossless link's word that the packet with `psn` and `length` bytes was executed. */
void completer_delivered(struct qp *qp, uint32_t psn, uint32_t length);

/* Completes every send that is finished. */
void completer_advance(struct qp *qp);

/* Starts the wait for an acknowledgement afresh. */
void completer_wait(struct qp *qp);
void completer_timeout(struct timer *timer);

/*
 * The most packets that one READ request asks for. Responses have no flow control of their own,
 * so on a link that loses packets a long READ goes as several, each within the window.
 */
static inline uint32_t read_chunk(const struct qp *qp)
{
	if (!qp->link->window)
		return PSN_WINDOW;
	return CLAMP(round_up_pow2((qp->link->window >> qp->mtu_shift) / 4), 4, 128);
}
