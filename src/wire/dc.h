/*
 * DC's packets. ConnectX's are not public, so these are urnic's own, and no card takes them.
 *
 * A request or a response is RC's, with a DCETH after the BTH. Connections are made and ended by
 * control packets. Those have a DETH, with the connection's nonce in place of a Q_Key, and a
 * payload of 12 bytes: the word, a ticket of 24 bits, and the access key.
 * engine/dc_state.h says how they are used.
 */
#pragma once

#include "wire/bytes.h"
#include "wire/packet.h"

#define DC_CONTROL_SIZE 12
#define DC_AT_TICKET 1
#define DC_AT_KEY 4

enum dc_word {
	DC_NO_WORD,
	/* From an initiator. */
	DC_CONNECT, /* has the key, and the PSN before that of the first request */
	DC_DISCONNECT,
	DC_FINISHING, /* answers a recall: it will disconnect once its requests are complete */
	/* From a target. */
	DC_ACCEPT, /* has the ticket */
	DC_WRONG_KEY,
	DC_BUSY,
	DC_RECALL,
	DC_WORDS,
};

struct dc_control {
	enum dc_word word;
	uint32_t nonce; /* which the initiator has drawn for this connection */
	uint32_t psn, ticket;
	uint64_t key;
};

static inline uint8_t dc_opcode(enum dc_word word)
{
	return SERVICE_DC | (word < DC_ACCEPT ? OP_FROM_INITIATOR : OP_FROM_TARGET);
}

static inline void dc_control_build(uint8_t payload[DC_CONTROL_SIZE],
				    const struct dc_control *control)
{
	payload[0] = (uint8_t)control->word;
	put24(payload + DC_AT_TICKET, control->ticket);
	put64(payload + DC_AT_KEY, control->key);
}

/* It has DC_NO_WORD if the packet makes no sense. */
static inline struct dc_control dc_control_of(const struct packet *packet)
{
	const uint8_t *payload = packet->payload;

	if (packet->length != DC_CONTROL_SIZE || !packet->route || payload[0] >= DC_WORDS ||
	    dc_opcode(payload[0]) != packet->opcode)
		return (struct dc_control){ .word = DC_NO_WORD };
	return (struct dc_control){ .word = payload[0],
				    .nonce = packet->qkey,
				    .psn = packet->psn,
				    .ticket = get24(payload + DC_AT_TICKET),
				    .key = get64(payload + DC_AT_KEY) };
}
