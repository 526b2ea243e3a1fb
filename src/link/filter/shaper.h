/*
 * What a lab's links do to a packet. It crosses the sender's link and the receiver's, and the
 * sender plays both: it takes its turn on each, and has the worse of their delays and of their
 * losses.
 */
#pragma once
#include "abi/lab_state.h"
#include "wire/packet.h"

static inline bool shaper_in_force(void)
{
	return lab && load_acquire(&lab->shaped);
}

/* The rest take packets for other hosts, while shaper_in_force(). */

/* How long the sender should wait, because a link has enough in line; or 0. */
nanos shaper_pushback(const struct packet *packet, nanos now);

/* Whether the packet should ask for an ACK: on a slow link, its QP would ask only after its
 * timeout. */
bool shaper_needs_ack(const struct packet *packet);

/* `random` is the state of the caller's generator. */
bool shaper_loses(const struct packet *packet, uint64_t *random);

/* Puts it in line on both links. Returns when it is to arrive, or 0 if nothing holds it up. */
nanos shaper_schedule(const struct packet *packet, nanos now);
