/* The check of a packet's P_Key. */
#pragma once

#include "base/log.h"
#include "engine/state.h"

/* Counts a packet that is not. Without a QP it checks for the port, as a subnet's link has done. */
static inline bool is_in_partition(struct engine *engine, const struct qp *qp,
				   const struct packet *packet)
{
	uint16_t own = qp ? qp_pkey(qp) : DEFAULT_PKEY;

	if (pkey_matches(packet->pkey, own) || (!qp && engine->port.pkeys))
		return true;
	return drop(engine->counters, COUNT_BAD_PKEY,
		    "dropped %s for QP %#x: its P_Key is %#x, and ours is %#x", packet_name(packet),
		    packet->dest_qp, packet->pkey, own);
}
