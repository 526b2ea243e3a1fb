/* How a packet is laid out in a slot and the data area, and how their space is handed out. */
#include "link/shm/ring.h"

#include "base/invariant.h"
#include "base/limits.h"

/* A datagram's route, or an XRC request's SRQ, goes in the data area, in front of its payload. */
#define HAS_PREFIX (HAS_DETH | HAS_XRCETH)
#define PREFIX_SIZE CACHE_LINE

_Static_assert(sizeof(struct ring_slot) == CACHE_LINE, "a packet is one line");
_Static_assert(sizeof((struct ring_slot){ 0 }.wide_payload) == SMALL_PAYLOAD, "a small SEND fits");
_Static_assert(sizeof(struct route) <= PREFIX_SIZE, "a route is one line");

/* How much payload fits in the slot itself. */
static inline int slot_capacity(unsigned int traits)
{
	if (traits & HAS_PREFIX)
		return -1;
	if (traits & (HAS_ATOMIC_ETH | HAS_ATOMIC_ACK_ETH))
		return 0;
	return traits & HAS_RETH ? 16 : 32;
}

static inline const uint8_t *slot_payload(const struct ring_slot *slot, unsigned int traits)
{
	return traits & HAS_RETH ? slot->narrow_payload : slot->wide_payload;
}

/* The head never catches up with the tail, so that equal ones mean an empty area. */
static bool reserve_data(struct ring_producer *producer, uint32_t size, uint32_t limit)
{
	/* Starting over whenever possible keeps the area's touched part small and warm. */
	if (!producer->data_users)
		producer->data_head = producer->data_tail = 0;

	uint32_t at = producer->data_head;
	bool wrapped = at < producer->data_tail;

	if (!wrapped && at + size > limit) {
		at = 0;
		wrapped = true;
	}
	producer->reserved_at = at;
	producer->reserved_size = size;
	return !wrapped || at + size < producer->data_tail;
}

uint8_t *ring_reserve(struct ring_producer *producer, const struct packet *packet,
		      uint32_t data_limit)
{
	unsigned int traits = packet_traits(packet);
	uint32_t prefix = traits & HAS_PREFIX ? PREFIX_SIZE : 0;

	if (unlikely(producer->head - producer->tail == RING_SLOTS))
		return NULL;
	if ((int)packet->length <= slot_capacity(traits) || packet->by_reference) {
		producer->reserved_size = 0;
		return producer->small_payload;
	}
	if (!reserve_data(producer, (uint32_t)align_up(prefix + packet->length, CACHE_LINE),
			  data_limit))
		return NULL;
	return producer->ring->data + producer->reserved_at + prefix;
}

static void write_reference(struct ring_producer *producer, const struct packet *packet,
			    struct ring_slot *slot)
{
	uint32_t index = producer->head % RING_SLOTS;

	slot->va = packet->va;
	slot->dma_length = packet->dma_length;
	slot->source_address = (uintptr_t)packet->payload;
	slot->source_length = packet->length;
	producer->records[index].refers = true;
	producer->referred[index] = (struct ring_reference){ packet->payload, packet->source_key };
	invariant(producer->references < RING_SLOTS);
	producer->references++;
}

/* The words were just stored, and a wider load would have to wait until they reach the cache. */
static inline void copy_words(uint8_t *to, const uint8_t *from, size_t size)
{
#pragma GCC unroll 4
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, from + at, sizeof(word));
		__asm__("" : "+r"(word));
		memcpy(to + at, &word, sizeof(word));
	}
}

/* The consumer polls this line, so it is written in one burst, to change hands only once. */
static void write_slot(struct ring_producer *producer, const struct packet *packet,
		       uint32_t consumer_index)
{
	struct ring_slot *slot = &producer->ring->slots[producer->head % RING_SLOTS];
	unsigned int traits = packet_traits(packet);

	slot->consumer_index = consumer_index;
	slot->opcode = packet->opcode;
	slot->flags = (uint8_t)((packet->solicited ? SLOT_SOLICITED : 0) |
				(packet->ack_request ? SLOT_ACK_REQUEST : 0) |
				(packet->by_reference ? SLOT_BY_REFERENCE : 0) |
				packet->mtu_shift << SLOT_MTU_SHIFT);
	slot->epoch = packet->epoch;
	slot->syndrome = packet->syndrome;
	slot->dest_qp = packet->dest_qp | (uint32_t)(packet->path_sum >> 8) << 24;
	slot->psn = packet->psn | (uint32_t)packet->path_sum << 24;
	slot->src_index = (uint16_t)qpn_index(packet->src_qp);
	slot->length = (uint16_t)packet->length;
	slot->imm = packet->imm;
	slot->key = packet->rkey;
	if (unlikely(packet_has_reference(packet))) {
		write_reference(producer, packet, slot);
	} else if (!producer->reserved_size && slot_capacity(traits) == SMALL_PAYLOAD) {
		copy_words(slot->wide_payload, producer->small_payload, SMALL_PAYLOAD);
	} else {
		slot->va = packet->va;
		slot->dma_length = packet->dma_length;
		slot->data_offset = producer->reserved_at;
		if (traits & HAS_RETH) {
			copy_words(slot->narrow_payload, producer->small_payload,
				   sizeof(slot->narrow_payload));
		} else {
			slot->swap_add = packet->swap_add;
			slot->compare = packet->compare;
		}
	}
	ring_stamp(producer, slot);
}

void ring_commit(struct ring_producer *producer, const struct packet *packet,
		 uint32_t consumer_index)
{
	struct ring_record *record = &producer->records[producer->head % RING_SLOTS];
	unsigned int traits = packet_traits(packet);

	invariant(producer->head - producer->tail < RING_SLOTS);
	*record = (struct ring_record){
		.psn = packet->psn,
		.length = packet->length,
		.src_index = (uint16_t)qpn_index(packet->src_qp),
		.epoch = packet->epoch,
		.reliable =
			(packet->opcode & SERVICE_MASK) == SERVICE_RC && !(traits & IS_RESPONSE),
		.inquires = packet->opcode == OPCODE_INQUIRY,
	};
	if (producer->reserved_size) {
		if (traits & HAS_DETH)
			memcpy(producer->ring->data + producer->reserved_at, packet->route,
			       sizeof(struct route));
		else if (unlikely(traits & HAS_XRCETH))
			memcpy(producer->ring->data + producer->reserved_at, &packet->srq,
			       sizeof(packet->srq));
		record->data_end = producer->data_head =
			producer->reserved_at + producer->reserved_size;
		producer->data_users++;
	}
	write_slot(producer, packet, consumer_index);
}

/* Moves on to the last of the small packets that one QP has sent in a row, up to `end`. */
static void skip_small_run(struct ring_producer *producer, uint32_t end)
{
	uint32_t at = producer->tail, sender = producer->records[at % RING_SLOTS].sender;

	while (at + 1 != end && producer->records[(at + 1) % RING_SLOTS].sender == sender)
		at++;
	producer->tail = at;
}

static void report(const struct ring_record *record, struct link_sink *sink, uint32_t own_lane_id)
{
	if (record)
		sink->delivered(sink, own_lane_id << QP_INDEX_BITS | record->src_index,
				record->epoch, record->psn, record->length);
}

uint32_t ring_reclaim(struct ring_producer *producer, uint32_t consumer_index,
		      struct link_sink *sink, uint32_t own_lane_id)
{
	uint32_t news = ring_index_news(producer, consumer_index);
	const struct ring_record *latest = NULL;

	for (uint32_t end = producer->tail + news; producer->tail != end;) {
		if (producer->records[producer->tail % RING_SLOTS].small &&
		    likely(!(consumer_index & INDEX_HAS_REFUSALS)))
			skip_small_run(producer, end);

		uint32_t index = producer->tail++ % RING_SLOTS;
		const struct ring_record *record = &producer->records[index];

		if (record->data_end) {
			producer->data_tail = record->data_end;
			producer->data_users--;
		}
		if (unlikely(record->refers))
			producer->references--;

		bool refused = unlikely(consumer_index & INDEX_HAS_REFUSALS) &&
			       load_relaxed(&producer->ring->refused[index]) == producer->tail;

		if (unlikely(record->inquires))
			sink->answered(sink, own_lane_id << QP_INDEX_BITS | record->src_index,
				       !refused);
		if (!record->reliable || refused)
			continue;
		/* One report covers a run of one QP's packets. */
		if (latest && latest->src_index != record->src_index)
			report(latest, sink, own_lane_id);
		latest = record;
	}
	report(latest, sink, own_lane_id);
	return news;
}

bool ring_has_packets_of(const struct ring_producer *producer, uint32_t src_qp)
{
	for (uint32_t at = producer->tail; at != producer->head; at++)
		if (producer->records[at % RING_SLOTS].src_index == qpn_index(src_qp))
			return true;
	return false;
}

bool ring_has_packet_for(const struct ring_consumer *consumer, uint32_t dest_qp)
{
	for (uint32_t at = consumer->next; at != consumer->next + RING_SLOTS; at++) {
		const struct ring_slot *slot = &consumer->ring->slots[at % RING_SLOTS];

		if (load_acquire(&slot->stamp) != at + 1)
			break;
		if ((slot->dest_qp & QPN_MASK) == dest_qp)
			return true;
	}
	return false;
}

const void *ring_referred(const struct ring_producer *producer, uint32_t position, uint32_t offset,
			  uint64_t length)
{
	const struct ring_record *record = &producer->records[position % RING_SLOTS];

	if (position - producer->tail >= producer->head - producer->tail || !record->refers ||
	    length > record->length || offset > record->length - length)
		return NULL;
	return producer->referred[position % RING_SLOTS].address + offset;
}

bool ring_refers_outside(const struct ring_producer *producer, uint32_t src_qp, uint32_t psn,
			 uint32_t count)
{
	for (uint32_t at = producer->tail; producer->references && at != producer->head; at++) {
		const struct ring_record *record = &producer->records[at % RING_SLOTS];

		if (record->refers && record->src_index == qpn_index(src_qp) &&
		    ((record->psn - psn) & PSN_MASK) >= count)
			return true;
	}
	return false;
}

bool ring_revoke(struct ring_producer *producer, struct revocation revocation)
{
	uint32_t before = producer->references;

	for (uint32_t at = producer->tail; at != producer->head; at++) {
		uint32_t index = at % RING_SLOTS;
		struct ring_record *record = &producer->records[index];
		bool meant = revocation.what == REVOKE_REGION
				     ? producer->referred[index].key == revocation.number
				     : record->src_index == qpn_index(revocation.number);

		if (record->refers && (meant || revocation.what == REVOKE_ALL)) {
			store_fenced(&producer->ring->slots[index].source_address, 0);
			record->refers = false;
			producer->references--;
		}
	}
	return producer->references != before;
}

uint32_t ring_bytes(const struct ring_producer *producer)
{
	/* A short packet may lie ahead of a payload by reference. */
	for (uint32_t at = producer->tail; producer->references && at != producer->head; at++)
		if (producer->records[at % RING_SLOTS].refers)
			return MAX(producer->records[at % RING_SLOTS].length, RING_DATA_SIZE);
	if (!producer->data_users)
		return 0;
	return producer->data_head > producer->data_tail ? producer->data_head - producer->data_tail
							 : RING_DATA_SIZE;
}

/* Only the early packets of an RC message or a READ response may refer, and a READ may ask for it.
 */
static COLD bool read_reference(const struct ring_consumer *consumer, const struct ring_slot *slot,
				struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	packet->by_reference = true;
	if (packet->opcode == OP_READ)
		return !packet->length;
	packet->length = load_relaxed(&slot->source_length);
	return consumer->takes_references && packet->length && packet->length <= MAX_MESSAGE &&
	       (packet->opcode & SERVICE_MASK) == SERVICE_RC &&
	       ((traits & (IS_SEND | IS_WRITE) && !(traits & IS_LAST)) ||
		packet->opcode == OP_READ_RESPONSE_FIRST ||
		packet->opcode == OP_READ_RESPONSE_MIDDLE);
}

bool ring_read(const struct ring_consumer *consumer, const struct ring_slot *slot,
	       uint32_t peer_lane_id, struct packet *packet, struct route *route)
{
	*packet = (struct packet){
		.length = slot->length,
		.opcode = slot->opcode,
		.solicited = slot->flags & SLOT_SOLICITED,
		.ack_request = slot->flags & SLOT_ACK_REQUEST,
		.migrated = true,
		.syndrome = slot->syndrome,
		.pkey = DEFAULT_PKEY,
		.dest_qp = slot->dest_qp & QPN_MASK,
		.psn = slot->psn & PSN_MASK,
		.src_qp = peer_lane_id << QP_INDEX_BITS | qpn_index(slot->src_index),

		.imm = slot->imm,
		.rkey = slot->key,
		.va = slot->va,
		.swap_add = slot->swap_add,
		.compare = slot->compare,
		.path_sum = (uint16_t)(slot->dest_qp >> 24 << 8 | slot->psn >> 24),
		.mtu_shift = slot->flags >> SLOT_MTU_SHIFT,
		.epoch = slot->epoch,
	};

	unsigned int traits = packet_traits(packet);

	if (traits & HAS_RETH)
		packet->dma_length = slot->dma_length;
	if (unlikely(slot->flags & SLOT_BY_REFERENCE))
		return read_reference(consumer, slot, packet);
	if ((int)packet->length <= slot_capacity(traits)) {
		packet->payload = slot_payload(slot, traits);
		return true;
	}

	uint64_t offset = load_relaxed(&slot->data_offset);
	uint32_t prefix = traits & HAS_PREFIX ? PREFIX_SIZE : 0;

	if (unlikely(offset + prefix + packet->length > RING_DATA_SIZE))
		return false;
	if (unlikely(traits & HAS_XRCETH)) {
		memcpy(&packet->srq, consumer->ring->data + offset, sizeof(packet->srq));
	} else if (prefix) {
		memcpy(route, consumer->ring->data + offset, sizeof(*route));
		route->link = LINK_LOCAL;
		packet->route = route;
	}
	packet->payload = consumer->ring->data + offset + prefix;
	return true;
}
