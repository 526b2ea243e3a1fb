/* BTH opcodes, and the one table of their properties. */
#pragma once

#include "base/base.h"

/* An opcode is a service in its top three bits, and an operation in the rest. */
enum service {
	SERVICE_RC = 0x00,
	SERVICE_UC = 0x20,
	SERVICE_UD = 0x60,
	SERVICE_XRC = 0xa0,
	SERVICE_DC = 0xc0,  /* our own: see wire/dc.h */
	SERVICE_RAW = 0xe0, /* our own: such a packet is any Ethernet frame, and has no BTH */
};
#define SERVICE_MASK 0xe0

enum operation {
	OP_SEND_FIRST,
	OP_SEND_MIDDLE,
	OP_SEND_LAST,
	OP_SEND_LAST_IMM,
	OP_SEND_ONLY,
	OP_SEND_ONLY_IMM,
	OP_WRITE_FIRST,
	OP_WRITE_MIDDLE,
	OP_WRITE_LAST,
	OP_WRITE_LAST_IMM,
	OP_WRITE_ONLY,
	OP_WRITE_ONLY_IMM,
	OP_READ,
	OP_READ_RESPONSE_FIRST,
	OP_READ_RESPONSE_MIDDLE,
	OP_READ_RESPONSE_LAST,
	OP_READ_RESPONSE_ONLY,
	OP_ACK,
	OP_ATOMIC_ACK,
	OP_COMPARE_SWAP,
	OP_FETCH_ADD,
	OP_SEND_LAST_INV = 0x16,
	OP_SEND_ONLY_INV,
	OP_FROM_INITIATOR, /* these two are only for DC */
	OP_FROM_TARGET,
	OP_FLUSH = 0x1c,
	OP_ATOMIC_WRITE,
};

/* A congestion notification belongs to no service. */
#define OPCODE_CNP 0x81
/* Stands for a packet with a wrong ICRC, on a link that has none. */
#define OPCODE_DAMAGED 0xff
/* Our own, in the range that InfiniBand leaves to vendors: see wire/inquiry.h. */
#define OPCODE_INQUIRY 0xfd
/* Begins a datagram of link/subnet. */
#define OPCODE_CARRIED 0xfc
#define OPCODE_RAW (SERVICE_RAW | OP_SEND_ONLY)

enum opcode_trait {
	/* The headers that follow the BTH, in their order. */
	HAS_DETH = 1 << 0,	     /* a datagram's Q_Key and source QP */
	HAS_RETH = 1 << 1,	     /* the remote address, rkey and length */
	HAS_ATOMIC_ETH = 1 << 2,     /* the remote address, rkey and operands */
	HAS_AETH = 1 << 3,	     /* a syndrome and a message sequence number */
	HAS_ATOMIC_ACK_ETH = 1 << 4, /* the original value */
	HAS_IMM = 1 << 5,	     /* immediate data */
	HAS_IETH = 1 << 6,	     /* an rkey to invalidate */

	/* Its place in its message. A message of one packet has both. */
	IS_FIRST = 1 << 7,
	IS_LAST = 1 << 8,

	/* What it belongs to. A response to a READ or an atomic has that trait too. */
	IS_SEND = 1 << 9,
	IS_WRITE = 1 << 10,
	IS_READ = 1 << 11,
	IS_ATOMIC = 1 << 12,
	IS_ATOMIC_WRITE = 1 << 13,
	IS_RESPONSE = 1 << 14,
	IS_CNP = 1 << 15,
	IS_FLUSH = 1 << 16,   /* it has an FETH, in front of its RETH */
	HAS_XRCETH = 1 << 17, /* the number of an SRQ, in front of all other headers */
	HAS_DCETH = 1 << 18,  /* a ticket and the source QP, likewise */
	IS_DC_CONTROL = 1 << 19,
};

/* The requests that get a response of their own, and not an ACK. */
#define NEEDS_RESPONSE (IS_READ | IS_ATOMIC | IS_ATOMIC_WRITE | IS_FLUSH)

/* A flush's FETH: how far the data must have got, and of how much. */
#define FETH_GLOBAL 0x01
#define FETH_PERSISTENT 0x02
#define FETH_WHOLE_REGION 0x10
#define FETH_PLACEMENTS (FETH_GLOBAL | FETH_PERSISTENT)
#define FETH_DEFINED_BITS 0x3f

struct opcode_info {
	const char *name;    /* NULL for an opcode that we do not know */
	uint32_t traits;     /* enum opcode_trait */
	uint8_t header_size; /* from the start of the BTH to the payload */
};

/* Indexed by the opcode. */
extern const struct opcode_info opcodes[256];

/* The sizes of the transport headers, in bytes. */
#define BTH_SIZE 12
#define DETH_SIZE 8
#define FETH_SIZE 4
#define XRCETH_SIZE 4
#define DCETH_SIZE 8
#define RETH_SIZE 16
#define ATOMIC_ETH_SIZE 28
#define AETH_SIZE 4
#define ATOMIC_ACK_ETH_SIZE 8
#define IMM_SIZE 4 /* also that of an IETH */
/* The offset of the 32 bits that end with the destination QP. */
#define BTH_DEST_QP_WORD 4
#define MAX_HEADER_SIZE (BTH_SIZE + DCETH_SIZE + ATOMIC_ETH_SIZE)
#define ICRC_SIZE 4
