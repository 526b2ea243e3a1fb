/*
 * Atomic operations: their packets and their arithmetic.
 *
 * A masked atomic has no opcode of its own, since peers may drop or mishandle an unknown one. It
 * is the plain request with the masks as payload and bit 0 of the address set. Any other
 * responder must refuse that address as misaligned.
 */
#pragma once

#include "memory/keys.h"
#include "wire/packet.h"

#define ATOMIC_SIZE 8
#define MASKS_SIZE 16

/* Fills in an atomic's or an atomic write's packet, whose address and key are already set. */
void atomic_describe(const struct send_wqe *wqe, struct packet *packet,
		     uint8_t payload[MASKS_SIZE]);

/* The address that the request means. Returns false if the request is malformed or misaligned. */
bool atomic_address(const struct packet *packet, uint64_t *va);

/* The value that the packet's operation makes of `old`. For key_update(). */
uint64_t atomic_result(uint64_t old, const void *packet);
