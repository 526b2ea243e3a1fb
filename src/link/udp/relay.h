/*
 * Packets that came to the wrong socket. A card merges the packets of one flow, and the kernel
 * directs the whole by the first one's QP. Whoever gets it sends the others on to this host's RoCE
 * port, each in a wrapper that is directed by its own QP and keeps its route.
 */
#pragma once
#include "link/udp/udp.h"

/* The wrapper's. It is in the range that InfiniBand leaves to vendors. */
#define OPCODE_RELAYED 0xfe

/* Sends on a packet whose ICRC has been checked, through the socket that it came to. */
void udp_relay(struct udp_link *udp, int fd, const uint8_t *bytes, uint32_t size,
	       const struct route *route);

/* Hands the sink what such a wrapper holds. */
void udp_take_relayed(struct udp_link *udp, const uint8_t *bytes, uint32_t size);
