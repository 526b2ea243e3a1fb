/* The parsed packet: what the engine and the links exchange. Fields are in host order. */
#pragma once

#include "wire/opcode.h"
#include "wire/route.h"

#define ROCE_UDP_PORT 4791
#define PSN_MASK 0xffffffU
#define PSN_WINDOW 0x800000U
#define QPN_MASK 0xffffffU
#define QPN_MULTICAST 0xffffffU
#define DEFAULT_PKEY 0xffff
#define QKEY_FROM_QP 0x80000000U
#define GRH_SIZE 40
#define CNP_PAYLOAD_SIZE 16

#define ECN_MASK 3
#define ECN_CONGESTED 3

/* The AETH's syndrome: a kind in the top bits, and a credit count, timer or code below. */
enum syndrome {
	AETH_ACK = 0x00,
	AETH_RNR_NAK = 0x20,
	AETH_NAK = 0x60,
	AETH_KIND_MASK = 0x60,
	AETH_VALUE_MASK = 0x1f,

	AETH_ACK_NO_CREDITS = AETH_ACK | AETH_VALUE_MASK,
	NAK_SEQUENCE = AETH_NAK | 0,
	NAK_INVALID_REQUEST = AETH_NAK | 1,
	NAK_REMOTE_ACCESS = AETH_NAK | 2,
	NAK_REMOTE_OPERATION = AETH_NAK | 3,
};

struct packet {
	/* NULL on a connected packet from the local link, where `src_qp` names the sender. */
	const struct route *route;
	const uint8_t *payload;
	uint32_t length; /* of the payload, without padding */

	uint8_t opcode;
	union {
		bool solicited;
		bool checksum; /* of a raw frame: the link is to fill its checksums in */
	};
	bool ack_request;
	bool migrated;
	bool becn;
	uint8_t syndrome;
	uint16_t pkey;
	uint32_t dest_qp;
	uint32_t psn;

	uint32_t src_qp;
	union { /* no opcode has two of these */
		uint32_t qkey, msn, rkey;
	};
	union {
		uint32_t imm; /* the immediate, or the key to invalidate */
		uint32_t mss; /* of a raw frame: if not 0, the link is to cut it into segments */
	};
	uint32_t dma_length;

	/*
	 * Only the local link carries these. One of its packets may stand for several on a wire,
	 * each of 1 << `mtu_shift` bytes. `epoch` tells a QP's lives apart; a response echoes its
	 * request's. `path_sum` stands for the GIDs: see route_path_sum().
	 */
	uint16_t path_sum;
	uint8_t mtu_shift;
	uint8_t epoch;

	uint64_t va;
	uint64_t swap_add; /* in an atomic ACK, the original value */
	uint64_t compare;
};

_Static_assert(sizeof(struct packet) <= 80,
	       "GCC clears a larger struct with `rep stos`, which is slow");

/* We are a full member of the default partition, so the peer may be a limited one. */
static inline bool pkey_matches(uint16_t pkey)
{
	return (pkey | 0x8000) == DEFAULT_PKEY;
}

static inline unsigned int packet_traits(const struct packet *packet)
{
	return opcodes[packet->opcode].traits;
}

static inline const char *packet_name(const struct packet *packet)
{
	return opcodes[packet->opcode].name ?: "unknown opcode";
}
