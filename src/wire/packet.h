/* The parsed packet: what the engine and the links exchange. Fields are in host order. */
#pragma once

#include "base/limits.h"
#include "wire/opcode.h"
#include "wire/route.h"

#define ROCE_UDP_PORT 4791
#define PSN_MASK 0xffffffU
#define PSN_WINDOW 0x800000U /* a PSN less than this far ahead is a later one */
#define QPN_MASK 0xffffffU
#define QPN_MULTICAST 0xffffffU
#define DEFAULT_PKEY 0xffff
#define PKEY_FULL_MEMBER 0x8000
#define QKEY_FROM_QP 0x80000000U /* in a request's Q_Key: send the QP's own instead */
#define GRH_SIZE 40
#define CNP_PAYLOAD_SIZE 16

#define ECN_MASK 3
#define ECN_CAPABLE 2 /* ECT(0): a switch may mark the packet, in place of dropping it */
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
	/* Ours, and never on a wire: the payload could not be fetched, so send it by value. */
	NAK_SEND_BY_VALUE = AETH_NAK | AETH_VALUE_MASK,
};

#define RNR_TIMER_UNIT (10 * MICROSECOND)

/*
 * How long an RNR NAK has the requester wait. The codes from 1 on stand for 1, 2, 3, 4, 6, 8, 12,
 * 16, 24 units and so on. 0 is the longest.
 */
static inline nanos rnr_delay(unsigned int code)
{
	if (code == 0)
		return 65536 * RNR_TIMER_UNIT;
	if (code == 1)
		return RNR_TIMER_UNIT;
	return ((nanos)(2 + code % 2) << (code / 2 - 1)) * RNR_TIMER_UNIT;
}

struct packet {
	/* NULL on a connected packet from the local link, where `src_qp` names the sender. */
	const struct route *route;
	const uint8_t *payload; /* in memory that the packet does not own */
	uint32_t length;	/* of the payload, without padding */

	uint8_t opcode; /* an enum service and an enum operation */
	union {
		bool solicited; /* the sender asks for an event at the receiver */
		bool checksum;	/* of a raw frame: the link is to fill its checksums in */
	};
	bool ack_request;  /* the sender wants an ACK for this packet */
	bool migrated : 1; /* the BTH's MigReq bit */
	bool paired : 1;   /* it leaves, or has come, in one datagram with one other packet */
	bool becn : 1;	   /* the BTH's backward congestion bit */
	/*
	 * The payload stays in the sender's memory: see engine/reference.h. On a READ request, the
	 * response's may.
	 */
	bool by_reference;
	union {
		uint8_t syndrome; /* of a response: enum syndrome */
		uint8_t wakes; /* of a request in a ring: whom its delivery concerns (base/alarm.h)
				*/
	};
	uint16_t pkey; /* the partition's key */
	uint32_t dest_qp;
	uint32_t psn;

	uint32_t src_qp; /* on the wire, only UD and DC carry it */
	union {		 /* no opcode has two of these */
		uint32_t qkey, msn, rkey;
	};
	union {
		uint32_t imm;  /* the immediate, or the key to invalidate */
		uint32_t feth; /* of a flush */
		uint32_t mss;  /* of a raw frame: if not 0, the link is to cut it into segments */
	};
	uint32_t srq; /* of an XRC request; 0 in any other packet */

	/*
	 * A packet that is received with an `mtu_shift` may stand for several on a wire, each of
	 * 1 << `mtu_shift` bytes. Only the local link carries the other two. `epoch` tells a QP's
	 * lives apart; a response echoes its request's. `path_sum` stands for the GIDs: see
	 * route_path_sum(). On DC the two are the connection's ticket instead, on every link.
	 */
	uint16_t path_sum;
	uint8_t mtu_shift;
	uint8_t epoch;

	uint64_t va; /* the remote address of a READ, a WRITE or an atomic */
	union {
		uint64_t swap_add;   /* in an atomic ACK, the original value */
		uint32_t dma_length; /* of the whole READ or WRITE, in bytes */
	};
	union {
		uint64_t compare;    /* of a compare-and-swap */
		uint32_t source_key; /* of the region that a payload by reference lies in */
	};
};

_Static_assert(sizeof(struct packet) <= 80,
	       "GCC clears a larger struct with `rep stos`, which is slow");

/* Both are of one partition, and at most one is a limited member. */
static inline bool pkey_matches(uint16_t pkey, uint16_t own)
{
	return (pkey | PKEY_FULL_MEMBER) == (own | PKEY_FULL_MEMBER) &&
	       (pkey | own) > PKEY_FULL_MEMBER;
}

/* Where a table of MAX_PKEYS has this partition, as a full member if it does; or -1. */
static inline int pkey_find(const uint16_t *table, uint16_t pkey)
{
	int limited = -1;

	for (int i = 0; i < MAX_PKEYS; i++) {
		uint16_t own = load_relaxed(&table[i]);

		if (!pkey_matches(pkey | PKEY_FULL_MEMBER, own))
			continue;
		if (own & PKEY_FULL_MEMBER)
			return i;
		limited = limited < 0 ? i : limited;
	}
	return limited;
}

/* Whether a switch on the way has marked it. */
static inline bool packet_is_congested(const struct packet *packet)
{
	return packet->route && (packet->route->traffic_class & ECN_MASK) == ECN_CONGESTED;
}

/* Its opcode's enum opcode_trait bits. */
static inline unsigned int packet_traits(const struct packet *packet)
{
	return opcodes[packet->opcode].traits;
}

/* A DC packet's ticket: a serial number, and then the responder's place in its target. */
static inline uint32_t dc_ticket(uint16_t serial, uint8_t place)
{
	return (uint32_t)serial << 8 | place;
}

static inline uint32_t packet_ticket(const struct packet *packet)
{
	return dc_ticket(packet->path_sum, packet->epoch);
}

/* The number by which the links find its lane. An XRC request goes to the lane of its SRQ. */
static inline uint32_t packet_destination(const struct packet *packet)
{
	return unlikely(packet->srq) ? packet->srq : packet->dest_qp;
}

/* Whether it is an RC packet that neither begins nor ends its message. Those have only a BTH. */
static inline bool packet_is_middle(const struct packet *packet)
{
	return packet->opcode == OP_WRITE_MIDDLE || packet->opcode == OP_SEND_MIDDLE ||
	       packet->opcode == OP_READ_RESPONSE_MIDDLE;
}

/* Whether it has a payload, which `payload` points to only at the sender. */
static inline bool packet_has_reference(const struct packet *packet)
{
	return packet->by_reference && packet->length;
}

/* Its opcode's name, for messages. */
static inline const char *packet_name(const struct packet *packet)
{
	return opcodes[packet->opcode].name ?: "unknown opcode";
}
