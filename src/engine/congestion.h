/* The congestion window: how much a requester may have in flight on a link that loses packets. */
#pragma once

#include "engine/state.h"

/* The fewest packets in flight that a QP gets, however many share the link. */
#define MIN_SHARE 2

void congestion_reset(struct qp *qp);

/* What the link takes from all QPs together, in this QP's packets. */
static inline uint32_t link_window_packets(const struct qp *qp)
{
	return qp->link->caps->window >> qp->mtu_shift;
}

/* In packets. The link's capacity is shared among the QPs that use it right now. */
static inline uint32_t congestion_limit(const struct qp *qp)
{
	uint32_t share = link_window_packets(qp) / MAX(qp->engine->senders_in_flight, 1);

	return MIN(qp->req.path.window.size, MAX(share, MIN_SHARE));
}

/* Keeps engine.senders_in_flight true, after the PSNs have moved. */
static inline void congestion_track(struct qp *qp)
{
	bool in_flight = qp->req.done_psn != qp->req.sent_psn;

	qp->engine->senders_in_flight += (uint32_t)in_flight - qp->req.in_flight;
	qp->req.in_flight = in_flight;
}

/* A packet that will be answered went out for the first time. */
void congestion_sent(struct qp *qp, uint32_t psn);
void congestion_acknowledged(struct qp *qp, uint32_t packets);
/* `react` is the control's `lost` or `marked`. It is called at most once in a round trip. */
void congestion_cut(struct qp *qp, void (*react)(struct window *window, uint32_t usable));

/* A CNP has come. */
void congestion_notified(struct qp *qp);
/* Lifts the rate that CNPs have set. */
void congestion_lift(struct qp *qp);

/* How long to wait before an early retry; NEVER on a path that has shown no loss. */
nanos congestion_probe_delay(const struct qp *qp);
