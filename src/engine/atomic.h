/*
 * Atomic operations: their packets and their arithmetic.
 *
 * A masked atomic has no opcode of its own, since peers may drop or mishandle an unknown one. It
 * is the plain request with the masks as payload and bit 0 of the address set, and for 4 bytes
 * bit 1 too. Any other responder must refuse that address as misaligned.
 */
#pragma once

#include "memory/keys.h"
#include "wire/packet.h"

#define ATOMIC_SIZE 8
#define MASKS_SIZE 16

/* Fills in an atomic's or an atomic write's packet, whose address and key are already set. */
void atomic_describe(const struct send_wqe *wqe, struct packet *packet,
		     uint8_t payload[MASKS_SIZE]);

/* Sets the range that the request means. Returns false if the request is malformed or misaligned.
 */
bool atomic_range(const struct packet *packet, struct access *access);

/* The value that the packet's operation makes of `old`. For key_update(). */
uint64_t atomic_result(uint64_t old, const void *packet);

union atomic_value {
	uint64_t wide;
	uint32_t narrow;
};

/* What the requester stores of an atomic's answer. */
union atomic_value atomic_fetched(const struct send_wqe *wqe, const struct packet *answer);
