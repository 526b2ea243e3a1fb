/*
 * Runs of packets. Most packets of a long message differ only in their PSN and payload, so a link
 * may send many of them for one check of the key and one step of the engine.
 */
#pragma once

#include "engine/state.h"

/* Whether a run can follow this packet, which was just committed. */
static inline bool run_may_follow(const struct qp *qp, const struct packet *packet)
{
	return packet_is_middle(packet) && qp->link->ops->repeat && !qp->req.pacer.kbps;
}

/* Sends up to `most` whole packets from the start of `source`. Returns how many. */
uint32_t run_send(struct qp *qp, struct access source, uint32_t most);
