/* The bytes of a packet from its BTH to its ICRC. */
#pragma once

#include "base/limits.h"
#include "wire/bytes.h"
#include "wire/packet.h"

/* The offset of the 32 bits that end with the PSN, and begin with the request for an ACK. */
#define BTH_PSN_WORD 8
/* In its first byte. The second is a reserved bit, which only a urnic is sent: an ACK follows. */
#define BTH_ACK_REQUEST 0x80
#define BTH_LEADS_ACK 0x40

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

/* The number whose lane the sockets' filters give this packet to: see link/demux.h. */
static inline uint32_t transport_destination(const uint8_t *bth)
{
	uint32_t qpn = get32(bth + BTH_DEST_QP_WORD) & QPN_MASK;

	if (unlikely(!qpn_lane_id(qpn)) && (bth[0] & SERVICE_MASK) == SERVICE_XRC)
		return get32(bth + BTH_SIZE) & QPN_MASK;
	return qpn;
}

/* Writes the headers and the padding. The payload and the ICRC are the caller's. */
void transport_build(uint8_t *bytes, const struct packet *packet);

/* Those 32 bits, for the packet that comes `steps` after this one and asks for no ACK. */
static inline uint32_t transport_psn_after(const uint8_t *bth, uint32_t steps)
{
	return (get32(bth + BTH_PSN_WORD) + steps) & PSN_MASK;
}

/*
 * Fills all of `packet` but its route; the payload stays in `bytes`. Returns NULL, or what is
 * wrong. An unknown opcode parses as a bare BTH, since a responder must answer it.
 */
const char *transport_parse(struct packet *packet, const uint8_t *bytes, size_t size);
