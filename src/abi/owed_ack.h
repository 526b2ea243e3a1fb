/* An ACK that a lane holds back (engine/late_acks.h). If it cannot send that, its agent does. */
#pragma once

#include "wire/packet.h"

#define MAX_OWED_ACKS 16 /* of one lane */
#define OWED_MSN_SHIFT 24
#define OWED_SERIAL_SHIFT 48

/* Written by the lane. The other fields change only while `sequence` is 0. */
struct owed_ack {
	uint64_t sequence; /* the PSN, the MSN, and a number of this use that is never 0; or 0 */
	nanos since;
	struct route route;
	uint32_t dest_qp;
	uint16_t pkey;
};

static inline uint64_t owed_sequence(uint16_t serial, uint32_t psn, uint32_t msn)
{
	return (uint64_t)(serial | 1) << OWED_SERIAL_SHIFT |
	       (uint64_t)(msn & PSN_MASK) << OWED_MSN_SHIFT | (psn & PSN_MASK);
}

/* Makes *packet the ACK, with *copy for its route. Returns false if none is owed. */
static inline bool owed_ack_read(const struct owed_ack *owed, struct owed_ack *copy,
				 struct packet *packet)
{
	uint64_t sequence = load_acquire(&owed->sequence);

	if (!sequence)
		return false;
	*copy = *owed;
	full_fence();
	*packet = (struct packet){ .route = &copy->route,
				   .opcode = OP_ACK,
				   .migrated = true,
				   .syndrome = AETH_ACK_NO_CREDITS,
				   .pkey = copy->pkey,
				   .dest_qp = copy->dest_qp,
				   .psn = sequence & PSN_MASK,
				   .msn = sequence >> OWED_MSN_SHIFT & PSN_MASK };
	return load_relaxed(&owed->sequence) == sequence;
}
