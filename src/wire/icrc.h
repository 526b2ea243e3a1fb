/* The invariant CRC that ends every packet. `bytes` and `size` run from the BTH to its end. */
#pragma once

#include "wire/network.h"

/* Computes the ICRC, and writes it into the last four bytes. */
void icrc_seal(uint8_t *bytes, size_t size, const struct route *route,
	       const struct envelope *envelope);

/* What packets of one route and source port have in common. Zeroed, it knows nothing yet. */
struct icrc_flow {
	uint32_t size;		  /* of the packet that `crc` is for, from its BTH on */
	uint16_t ip_id, ip_flags; /* those of that packet */
	uint32_t crc;		  /* of the network headers of such a packet */
};

/*
 * The same in steps. The first covers `begun` bytes of transport headers. The caller may extend
 * that with crc_extend(), and the second covers what is left.
 */
uint32_t icrc_begin(struct icrc_flow *flow, const uint8_t *bytes, size_t size, size_t begun,
		    const struct route *route, const struct envelope *envelope);
void icrc_finish(uint8_t *bytes, size_t size, size_t begun, uint32_t crc);

/* The last four bytes, as a number. */
uint32_t icrc_of(const uint8_t *bytes, size_t size);

/* Whether they are the right ICRC. */
bool icrc_check(const uint8_t *bytes, size_t size, const struct route *route,
		const struct envelope *envelope);

/*
 * For a packet from a UDP socket, which hides IPv4's id and flags. Takes the envelope's as a
 * guess, and corrects them if other values explain the ICRC. The caller must then judge
 * those: see wire/ip_ids.h.
 */
bool icrc_check_blind(struct icrc_flow *flow, const uint8_t *bytes, size_t size,
		      const struct route *route, struct envelope *envelope);
