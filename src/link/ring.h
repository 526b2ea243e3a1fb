/*
 * A one-way ring of packets in shared memory. A packet is one cache line; a payload that does not
 * fit there goes to the ring's data area. Each end keeps its own positions, and checks what it
 * reads.
 */
#pragma once

#include "wire/link.h"

#define RING_SLOTS 256
#define RING_DATA_SIZE (512 * 1024)
#define RING_SEGMENT (32 * 1024)

/*
 * A receipt is a position, doubled, plus this bit: the consumer has refused a packet so lately
 * that the producer must consult `refused`.
 */
#define RECEIPT_REFUSALS 1U

struct ring_slot {
	uint32_t stamp;	  /* the position plus 1, written last */
	uint32_t receipt; /* for the requests that travel the other way */
	uint8_t opcode, flags, epoch, syndrome;
	uint32_t dest_qp, psn; /* their top bytes hold the packet's path_sum */
	uint16_t src_index, length;
	uint32_t imm;
	uint32_t key; /* rkey, Q_Key or MSN */
	union {
		uint8_t wide_payload[32];
		struct {
			uint64_t va;
			uint32_t dma_length;
			uint32_t data_offset;
			union {
				uint8_t narrow_payload[16];
				struct {
					uint64_t swap_add, compare;
				};
			};
		};
	};
};

struct ring {
	/* Written by the consumer. A packet that it took and did not refuse counts as acknowledged.
	 */
	uint32_t receipt OWN_LINE;
	/* A receipt that is written before the program can see the packet's completion. The
	 * producer reads it only after the consumer's death, so it costs no cache miss. */
	uint32_t last_word OWN_LINE;
	uint32_t refused[RING_SLOTS] OWN_LINE; /* the stamps of refused packets */

	struct ring_slot slots[RING_SLOTS] OWN_LINE;
	uint8_t data[RING_DATA_SIZE];
};

/* What the producer remembers of a packet, so as not to read the shared line again. */
struct ring_record {
	uint32_t psn;
	uint32_t data_end; /* 0 if it has no part in the data area */
	uint16_t src_index, length;
	uint8_t epoch;
	bool reliable;
};

struct ring_producer {
	struct ring *ring;
	uint32_t head, tail;
	uint32_t data_head, data_tail, data_users;
	uint32_t reserved_at, reserved_size;
	uint8_t small_payload[32]; /* waits here until the whole slot is written */
	struct list waiters;
	struct ring_record records[RING_SLOTS];
};

struct ring_consumer {
	struct ring *ring;
	uint32_t next;
	uint32_t refused_until; /* receipts up to here carry RECEIPT_REFUSALS */
	bool has_refused;
	uint32_t published;
};

static inline bool ring_idle(const struct ring_producer *producer)
{
	return producer->head == producer->tail;
}

/* Where the payload goes, or NULL if the ring is full. Uses `data_limit` bytes of the data area. */
uint8_t *ring_reserve(struct ring_producer *producer, const struct packet *packet,
		      uint32_t data_limit);
void ring_commit(struct ring_producer *producer, const struct packet *packet, uint32_t receipt);

/* As link.send_small(). Returns false if the ring is full, or the payload needs the data area. */
bool ring_send_small(struct ring_producer *producer, const struct packet *packet, uint32_t receipt);

/* How many more packets a receipt covers. */
static inline uint32_t ring_receipt_news(const struct ring_producer *producer, uint32_t receipt)
{
	uint32_t news = ((receipt & ~RECEIPT_REFUSALS) - producer->tail * 2) / 2;

	return news <= producer->head - producer->tail ? news : 0;
}

/* Frees what a receipt covers, and tells `sink` of the deliveries. Returns how many packets. */
uint32_t ring_reclaim(struct ring_producer *producer, uint32_t receipt, struct link_sink *sink,
		      uint32_t own_slot);
bool ring_holds(const struct ring_producer *producer, uint32_t src_qp);
uint32_t ring_bytes(const struct ring_producer *producer);

static inline const struct ring_slot *ring_peek(const struct ring_consumer *consumer)
{
	const struct ring_slot *slot = &consumer->ring->slots[consumer->next % RING_SLOTS];

	return load_acquire(&slot->stamp) == consumer->next + 1 ? slot : NULL;
}

/* Returns false for a slot that makes no sense. `route` is room for a datagram's. */
bool ring_read(const struct ring_consumer *consumer, const struct ring_slot *slot,
	       uint32_t peer_slot, struct packet *packet, struct route *route);
void ring_advance(struct ring_consumer *consumer, bool refused);

static inline uint32_t ring_receipt(const struct ring_consumer *consumer)
{
	return consumer->next * 2 | consumer->has_refused;
}

/* Returns whether there was anything new to publish. */
static inline bool ring_publish(struct ring_consumer *consumer)
{
	if (consumer->published == consumer->next)
		return false;
	consumer->published = consumer->next;
	store_release(&consumer->ring->receipt, ring_receipt(consumer));
	return true;
}

enum ring_role {
	RING_REQUESTS,
	/* Responses have their own ring, or two peers that READ from each other could deadlock. */
	RING_RESPONSES,
	RING_ROLES,
};

/* What one lane of a pair writes. */
struct pair_side {
	uint32_t watching OWN_LINE; /* it polls the other side's rings, and needs no call */
	uint32_t starved;	    /* it waits for room in its ring of responses */
	struct ring rings[RING_ROLES];
};

/* The memory that two lanes share. The lower slot has side 0. */
struct pair {
	struct pair_side sides[2];
};
