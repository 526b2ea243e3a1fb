/*
 * A one-way ring of packets in shared memory. A packet is one cache line; a payload that does not
 * fit there goes to the ring's data area. Each end keeps its own positions, and checks what it
 * reads.
 */
#pragma once

#include "abi/ring_layout.h"
#include "link/link.h"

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
	uint32_t refused_until; /* consumer indexes up to here carry INDEX_HAS_REFUSALS */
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
void ring_commit(struct ring_producer *producer, const struct packet *packet,
		 uint32_t consumer_index);

/* As link.send_small(). Returns false if the ring is full, or the payload needs the data area. */
bool ring_send_small(struct ring_producer *producer, const struct packet *packet,
		     uint32_t consumer_index);

/* How many more packets a consumer index covers. */
static inline uint32_t ring_index_news(const struct ring_producer *producer,
				       uint32_t consumer_index)
{
	uint32_t news = ((consumer_index & ~INDEX_HAS_REFUSALS) - producer->tail * 2) / 2;

	return news <= producer->head - producer->tail ? news : 0;
}

/* Frees what a consumer index covers, and tells `sink` of the deliveries. Returns how many packets.
 */
uint32_t ring_reclaim(struct ring_producer *producer, uint32_t consumer_index,
		      struct link_sink *sink, uint32_t own_lane_id);
bool ring_holds(const struct ring_producer *producer, uint32_t src_qp);
uint32_t ring_bytes(const struct ring_producer *producer);

static inline const struct ring_slot *ring_peek(const struct ring_consumer *consumer)
{
	const struct ring_slot *slot = &consumer->ring->slots[consumer->next % RING_SLOTS];

	return load_acquire(&slot->stamp) == consumer->next + 1 ? slot : NULL;
}

/* Returns false for a slot that makes no sense. `route` is room for a datagram's. */
bool ring_read(const struct ring_consumer *consumer, const struct ring_slot *slot,
	       uint32_t peer_lane_id, struct packet *packet, struct route *route);
void ring_advance(struct ring_consumer *consumer, bool refused);

static inline uint32_t ring_consumer_index(const struct ring_consumer *consumer)
{
	return consumer->next * 2 | consumer->has_refused;
}

/* Returns whether there was anything new to publish. */
static inline bool ring_publish(struct ring_consumer *consumer)
{
	if (consumer->published == consumer->next)
		return false;
	consumer->published = consumer->next;
	store_release(&consumer->ring->consumer_index, ring_consumer_index(consumer));
	return true;
}
