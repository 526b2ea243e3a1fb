/* The bytes of a packet from its BTH to its ICRC. */
#pragma once

#include "wire/packet.h"

/* The bytes that bring the payload to a multiple of 4. */
static inline uint32_t transport_padding(const struct packet *packet)
{
	return -packet->length % 4;
}

/* With headers, padding and ICRC. */
static inline uint32_t transport_size(const struct packet *packet)
{
	return opcodes[packet->opcode].header_size + packet->length + transport_padding(packet) +
	       ICRC_SIZE;
}

/* Writes the headers and the padding. The payload and the ICRC are the caller's. */
void transport_build(uint8_t *bytes, const struct packet *packet);

/*
 * Fills all of `packet` but its route; the payload stays in `bytes`. Returns NULL, or what is
 * wrong. An unknown opcode parses as a bare BTH, since a responder must answer it.
 */
const char *transport_parse(struct packet *packet, const uint8_t *bytes, size_t size);
