/* How fast a requester may send: the window on a link that loses packets, and the rate limit. */
#pragma once

#include "engine/state.h"

void congestion_reset(struct qp *qp);

/* In packets. The link's capacity is shared among the QPs that use it right now. */
static inline uint32_t congestion_limit(const struct qp *qp)
{
	uint32_t share =
		(qp->link->window >> qp->mtu_shift) / MAX(qp->engine->senders_in_flight, 1);

	return MIN(qp->req.window.size, MAX(share, 2));
}

/* Keeps engine.senders_in_flight true, after the PSNs have moved. */
static inline void congestion_track(struct qp *qp)
{
	bool in_flight = qp->req.done_psn != qp->req.sent_psn && qp->link && qp->link->window;

	qp->engine->senders_in_flight += (uint32_t)in_flight - qp->req.in_flight;
	qp->req.in_flight = in_flight;
}

/* A packet that will be answered went out for the first time. */
void congestion_sent(struct qp *qp, uint32_t psn);
void congestion_acknowledged(struct qp *qp, uint32_t packets);
/* After a loss or a congestion notification. */
void congestion_cut(struct qp *qp);

/* How long to wait before an early retry; NEVER on a path that has shown no loss. */
nanos congestion_probe_delay(const struct qp *qp);

void pacer_init(struct qp *qp);

/* Returns false, and wakes the requester later, if the rate limit allows no packet now. */
bool pacer_allows(struct qp *qp);
void pacer_charge(struct qp *qp, uint32_t bytes);
void pacer_set(struct qp *qp, uint32_t kbps, uint32_t burst_bytes);
/* The same for the path's static rate. 0 is the port's own. */
void pacer_set_static(struct qp *qp, uint32_t kbps);

/* What an address's static_rate allows; 0 if that is the port's rate or more, or no rate at all. */
uint32_t static_rate_kbps(uint8_t rate);
