/* How a subnet's packet lies in a UDP datagram. Both ends are on one machine. */
#pragma once

#include "link/subnet/subnet.h"

/* The packet follows, from its BTH on. Nothing on the way can damage it, so its ICRC is not set. */
struct carriage {
	uint8_t bth[8]; /* OPCODE_CARRIED, and a QP number of the receiving lane, for its socket */
	struct route route;
};

/* Finds `size` bytes in the carrier's batch for that lane of a host. */
static inline uint8_t *carriage_reserve(struct udp_link *udp, uint32_t rail, uint32_t host,
					uint32_t lane_id, uint32_t size)
{
	struct route carrier = { .sgid = lab_address(rail, lab_host),
				 .dgid = lab_address(rail, host),
				 .ifindex = FIRST_RAIL_IFINDEX + rail,
				 .link = LINK_UDP };

	return udp_reserve_bytes(udp, &carrier, lane_id, size);
}

void subnet_take_datagram(void *subnet, const uint8_t *bytes, uint32_t size, uint32_t stride);
