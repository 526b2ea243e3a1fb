/*
 * A one-way ring of packets in shared memory. A packet is one cache line; a payload that does not
 * fit there goes to the ring's data area. Each end keeps its own positions, and checks what it
 * reads.
 */
#pragma once

#include "abi/ring_layout.h"
#include "link/link.h"

/* The most payload that a slot holds, in bytes; beside an address, half of that. */
#define SMALL_PAYLOAD 32
#define PREFETCH_AHEAD 6 /* slots */

/* What the producer remembers of a packet, so as not to read the shared line again. */
struct ring_record {
	uint32_t psn;
	uint32_t data_end; /* 0 if it has no part in the data area */
	uint32_t length;   /* of the payload */
	union {
		struct {
			uint16_t src_index; /* the sender's index in its lane */
			uint8_t epoch;	    /* the sender's */
			bool reliable : 1;  /* an RC request, whose delivery is reported */
			bool inquires : 1;  /* an inquiry, whose fate is reported */
			bool refers : 1; /* its payload is by reference, and has not been revoked */
			bool small : 1;	 /* see link/shm/small.h */
		};
		uint32_t sender;
	};
};

/* Where such a payload is. */
struct ring_reference {
	const uint8_t *address;
	uint32_t key; /* of its region */
};

/* The writing end, in its own process's memory. Positions count packets, and wrap. */
struct ring_producer {
	struct ring *ring;
	uint32_t head, tail;		      /* the next to write; the oldest not known as taken */
	uint32_t data_head, data_tail;	      /* the used part of the data area, as offsets */
	uint32_t data_users;		      /* how many packets have a part in it */
	uint32_t reserved_at, reserved_size;  /* the reserved packet's part; the size may be 0 */
	uint8_t small_payload[SMALL_PAYLOAD]; /* waits here until the whole slot is written */
	struct list waiters;		      /* senders that found the ring full */
	uint32_t references;		      /* how many records refer */
	struct ring_record records[RING_SLOTS];
	struct ring_reference referred[RING_SLOTS]; /* beside those records */
};

/* The reading end, in its own process's memory. */
struct ring_consumer {
	struct ring *ring;
	uint32_t next;		/* the position to read */
	uint32_t refused_until; /* consumer indexes up to here carry INDEX_HAS_REFUSALS */
	bool has_refused;	/* `next` is not past that yet */
	bool takes_references;	/* otherwise a payload by reference makes no sense */
	uint32_t published;	/* the position in ring.consumer_index */
};

/* Whether the consumer is known to have taken every packet. */
static inline bool ring_idle(const struct ring_producer *producer)
{
	return producer->head == producer->tail;
}

/* Where the payload goes, or NULL if the ring is full. Uses `data_limit` bytes of the data area. */
uint8_t *ring_reserve(struct ring_producer *producer, const struct packet *packet,
		      uint32_t data_limit);
/* Publishes the reserved packet. `consumer_index` is ours, for the requests that come to us. */
void ring_commit(struct ring_producer *producer, const struct packet *packet,
		 uint32_t consumer_index);

/* The slot at the head is written. */
static inline void ring_stamp(struct ring_producer *producer, struct ring_slot *slot)
{
	uint32_t head = ++producer->head;

	store_release(&slot->stamp, head);
	/* In a stream, the next lock would otherwise wait for each slot's line to come back. */
	if (head - producer->tail > 1)
		prefetch_for_writing(&producer->ring->slots[(head + PREFETCH_AHEAD) % RING_SLOTS]);
}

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
/* Whether a packet of this QP is not known to be taken. */
bool ring_has_packets_of(const struct ring_producer *producer, uint32_t src_qp);
/* A range of the payload that the packet at `position` refers to; NULL if it has none such. */
const void *ring_referred(const struct ring_producer *producer, uint32_t position, uint32_t offset,
			  uint64_t length);
/* Whether a payload by reference of this QP's is not known to be taken, but for these PSNs. */
bool ring_refers_outside(const struct ring_producer *producer, uint32_t src_qp, uint32_t psn,
			 uint32_t count);
/* Takes those references out of their slots, with a fence. Returns whether there were any. */
bool ring_revoke(struct ring_producer *producer, struct revocation revocation);
/* About how many bytes the consumer has to copy before it next moves its index. */
uint32_t ring_bytes(const struct ring_producer *producer);

/* The next packet's slot, or NULL. */
static inline const struct ring_slot *ring_peek(const struct ring_consumer *consumer)
{
	const struct ring_slot *slot = &consumer->ring->slots[consumer->next % RING_SLOTS];

	return load_acquire(&slot->stamp) == consumer->next + 1 ? slot : NULL;
}

/* Whether a packet for this QP waits to be read. */
bool ring_has_packet_for(const struct ring_consumer *consumer, uint32_t dest_qp);

/* Returns false for a slot that makes no sense. A datagram's route is put in `route`. */
bool ring_read(const struct ring_consumer *consumer, const struct ring_slot *slot,
	       uint32_t peer_lane_id, struct packet *packet, struct route *route);
/* Moves past that slot. A refused packet is not reported as delivered. */
static inline void ring_advance(struct ring_consumer *consumer, bool refused)
{
	uint32_t index = consumer->next++ % RING_SLOTS;

	if (unlikely(refused)) {
		store_relaxed(&consumer->ring->refused[index], consumer->next);
		consumer->refused_until = consumer->next + RING_SLOTS;
		consumer->has_refused = true;
	} else if (unlikely(consumer->has_refused) &&
		   before(consumer->refused_until, consumer->next)) {
		consumer->has_refused = false;
	}
}

static inline uint32_t ring_consumer_index(const struct ring_consumer *consumer)
{
	return consumer->next * 2 | consumer->has_refused;
}

/* Counts the packet at hand as taken, for a producer that finds the consumer dead. */
static inline void ring_confirm(const struct ring_consumer *consumer)
{
	store_release(&consumer->ring->last_index, (consumer->next + 1) * 2 | INDEX_HAS_REFUSALS);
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
