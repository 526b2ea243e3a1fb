/* The rings that two lanes share, as they lie in memory. link/shm/ring.h reads and writes them. */
#pragma once

#include "abi/remote_layout.h"

#define RING_SLOTS 256		    /* packets in a ring */
#define RING_DATA_SIZE (512 * 1024) /* bytes, for payloads that do not fit in a slot */
#define RING_SEGMENT (32 * 1024)    /* the most bytes of payload in one packet */

/*
 * A consumer index is a position, doubled, plus this bit: the consumer has refused a packet so
 * lately that the producer must consult `refused`.
 */
#define INDEX_HAS_REFUSALS 1U

enum slot_flag {
	SLOT_SOLICITED = 0x01,
	SLOT_ACK_REQUEST = 0x02,
	SLOT_BY_REFERENCE = 0x04,
	SLOT_SMALL = 0x08, /* see link/shm/small.h */
};
#define SLOT_MTU_SHIFT 4 /* the flags' other bits are the MTU's logarithm */

/* One packet, in one cache line. Most fields are those of struct packet. */
struct ring_slot {
	uint32_t stamp;		 /* the position plus 1, written last */
	uint32_t consumer_index; /* for the requests that travel the other way */
	union {
		struct {
			uint8_t opcode, flags, epoch, syndrome;
			uint32_t dest_qp;
		};
		uint64_t header;
	};
	uint32_t psn; /* its top byte and that of `dest_qp` hold the packet's path_sum */
	/* The sending QP's index in its lane; the payload's bytes. */
	uint16_t src_index, length;
	uint32_t imm;
	uint32_t key; /* rkey, Q_Key or MSN */
	union {
		/* A short payload, if the opcode needs none of these. */
		uint8_t wide_payload[32];
		struct {
			uint64_t va;
			uint32_t dma_length;
			uint32_t data_offset; /* where a longer payload lies in `data` */
			union {
				/* A short payload beside an address. */
				uint8_t narrow_payload[16];
				struct {
					uint64_t swap_add, compare;
				};
				/* A payload by reference. The producer revokes it with a 0 here. */
				struct {
					uint64_t source_address;
					uint32_t source_length;
				};
			};
		};
	};
};

enum share_state {
	SHARE_NONE,
	SHARE_OFFERED, /* by the consumer */
	SHARE_CLAIMED, /* by the producer, who then sets one of the next two */
	SHARE_DONE,
	SHARE_FAILED,
	SHARE_STATES = 8,
};

/* The part of a payload by reference that the producer may copy, while the consumer does the rest.
 */
struct copy_share {
	/* The number of the offer times SHARE_STATES, plus its state. The consumer may end it. */
	uint64_t state;
	uint64_t address; /* in the consumer */
	uint32_t length;
	uint32_t position; /* the packet's, in the ring */
	uint32_t offset;   /* in its payload */
	struct remote_call call OWN_LINE;
};

/* Packets in one direction, from one producer to one consumer. */
struct ring {
	/*
	 * Written by the consumer. A packet that it took and did not refuse counts as acknowledged.
	 */
	uint32_t consumer_index OWN_LINE;
	/*
	 * A consumer index that is written before the program can see the packet's completion. The
	 * producer reads it only after the consumer's death, so it costs no cache miss.
	 */
	uint32_t last_index OWN_LINE;
	uint32_t refused[RING_SLOTS] OWN_LINE; /* the stamps of refused packets */

	struct remote_call fetch OWN_LINE; /* the consumer's reading of a payload by reference */
	struct copy_share share OWN_LINE;

	/* Written by the producer. */
	struct ring_slot slots[RING_SLOTS] OWN_LINE;
	uint8_t data[RING_DATA_SIZE];
};

enum ring_role {
	RING_REQUESTS,
	/* Responses have their own ring, or two peers that READ from each other could deadlock. */
	RING_RESPONSES,
	RING_ROLES,
};

/* What one lane of a pair writes. */
struct pair_side {
	uint32_t polling OWN_LINE; /* it polls the other side's rings, and needs no call */
	uint32_t starved;	   /* it waits for space in its ring of responses */
	uint32_t
		awaits_index; /* it is to be woken when its requests are taken, whatever they say */
	uint32_t reaches_peer; /* it has found that it can copy from the other's memory */
	uint32_t prefers_ring; /* it has found the ring faster than that, or is timing it */
	struct ring rings[RING_ROLES];
};

/* The memory that two lanes share. The lower lane id has side 0. */
struct pair {
	struct pair_side sides[2];
};
