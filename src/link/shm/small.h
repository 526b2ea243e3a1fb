/*
 * A small packet is a whole RC SEND or WRITE whose payload lies in its slot. The engine's fast path
 * writes and reads such slots itself, and never makes a struct packet of them. What stays the same
 * from one to the next is kept as a template, so a few stores write it and one comparison checks
 * it.
 */
#pragma once

#include "base/limits.h"
#include "link/shm/ring.h"

/* Takes the fields that are the same in all of a QP's packets. */
static inline struct packet_template small_template(const struct packet *packet)
{
	struct ring_slot slot = {
		.flags = (uint8_t)(SLOT_SMALL | packet->mtu_shift << SLOT_MTU_SHIFT),
		.epoch = packet->epoch,
		.dest_qp = packet->dest_qp | (uint32_t)(packet->path_sum >> 8) << 24
	};
	struct ring_record record = { .sender = 0 };

	record.src_index = (uint16_t)qpn_index(packet->src_qp);
	record.epoch = packet->epoch;
	record.reliable = record.small = true;
	return (struct packet_template){ .header = slot.header,
					 .psn = (uint32_t)packet->path_sum << 24,
					 .sender = record.sender };
}

/* The part of a slot's header that a template has. */
static inline uint64_t small_header(uint64_t header)
{
	const struct ring_slot varying = { .opcode = UINT8_MAX,
					   .flags = SLOT_SOLICITED,
					   .syndrome = UINT8_MAX };

	return header & ~varying.header;
}

static inline struct ring_slot *small_slot(struct ring *ring, uint32_t position)
{
	struct ring_slot *slot = &ring->slots[position % RING_SLOTS];

	/* Or the compiler works the address out again for each field. */
	__asm__("" : "+r"(slot));
	return slot;
}

/* The slot for the next packet, or NULL if the ring is full. */
static inline struct ring_slot *small_reserve(const struct ring_producer *producer)
{
	return likely(producer->head - producer->tail != RING_SLOTS)
		       ? small_slot(producer->ring, producer->head)
		       : NULL;
}

/* Writes what every small packet has. The caller adds the rest, and calls ring_stamp(). */
static inline void small_write(struct ring_producer *producer, struct ring_slot *slot,
			       const struct packet_template *template, uint32_t psn,
			       uint32_t length)
{
	struct ring_record *record = &producer->records[producer->head % RING_SLOTS];

	record->psn = psn;
	record->data_end = 0;
	record->length = length;
	record->sender = template->sender;
	slot->header = template->header;
	slot->psn = template->psn | psn;
	slot->src_index = (struct ring_record){ .sender = template->sender }.src_index;
	slot->length = (uint16_t)length;
}

/* The slot at this position, if it holds a small packet. */
static inline const struct ring_slot *small_peek(struct ring *ring, uint32_t position)
{
	const struct ring_slot *slot = small_slot(ring, position);

	return load_acquire(&slot->stamp) == position + 1 && slot->flags & SLOT_SMALL ? slot : NULL;
}
