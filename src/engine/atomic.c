/* Builds and reads atomic requests, and computes their results. */
#include "engine/atomic.h"

#include "wire/bytes.h"

#define MASKED_MARK 1
#define NARROW_MARK 2
#define NARROW_SIZE 4

void atomic_describe(const struct send_wqe *wqe, struct packet *packet, uint8_t payload[MASKS_SIZE])
{
	if (wqe->op == WQE_ATOMIC_WRITE) {
		packet->opcode = OP_ATOMIC_WRITE;
		packet->length = packet->dma_length = ATOMIC_SIZE;
		memcpy(payload, &wqe->remote.swap_add, ATOMIC_SIZE);
		return;
	}
	packet->opcode = wqe->op == WQE_FETCH_ADD ? OP_FETCH_ADD : OP_COMPARE_SWAP;
	packet->swap_add = wqe->remote.swap_add;
	packet->compare = wqe->remote.compare;
	/* One that is truly misaligned goes as it is, to be refused. */
	if (wqe->flags & WQE_MASKED && !(packet->va & (wqe->length - 1))) {
		bool narrow = wqe->length == NARROW_SIZE;

		packet->va |= narrow ? NARROW_MARK | MASKED_MARK : MASKED_MARK;
		packet->length = MASKS_SIZE;
		put64(payload, wqe->remote.swap_mask);
		put64(payload + 8,
		      narrow ? (uint32_t)wqe->remote.compare_mask : wqe->remote.compare_mask);
	}
}

bool atomic_range(const struct packet *packet, struct access *access)
{
	bool well_formed = !packet->length;

	access->iova = packet->va;
	access->length = ATOMIC_SIZE;
	if (packet->opcode == OP_ATOMIC_WRITE) {
		well_formed = packet->length == ATOMIC_SIZE && packet->dma_length == ATOMIC_SIZE;
	} else if (packet->length == MASKS_SIZE) {
		well_formed = true;
		access->iova ^= packet->va & NARROW_MARK ? NARROW_MARK | MASKED_MARK : MASKED_MARK;
		access->length = packet->va & NARROW_MARK ? NARROW_SIZE : ATOMIC_SIZE;
	}
	return well_formed && !(access->iova & (access->length - 1));
}

uint64_t atomic_result(uint64_t old, const void *argument)
{
	const struct packet *packet = argument;
	uint64_t operand = packet->swap_add;

	if (packet->opcode == OP_ATOMIC_WRITE) {
		memcpy(&operand, packet->payload, ATOMIC_SIZE);
		return operand;
	}
	if (packet->opcode == OP_FETCH_ADD) {
		/* A boundary marks a field's top bit. Adding without those bits leaves no carry
		 * out. */
		uint64_t tops = packet->length ? get64(packet->payload) : 0;

		return ((old & ~tops) + (operand & ~tops)) ^ ((old ^ operand) & tops);
	}

	uint64_t swap_mask = packet->length ? get64(packet->payload) : UINT64_MAX;
	uint64_t compare_mask = packet->length ? get64(packet->payload + 8) : UINT64_MAX;

	return (old ^ packet->compare) & compare_mask ? old
						      : (old & ~swap_mask) | (operand & swap_mask);
}

union atomic_value atomic_fetched(const struct send_wqe *wqe, const struct packet *answer)
{
	bool big_endian = wqe->flags & WQE_BIG_ENDIAN;
	uint64_t old = answer->swap_add;

	if (wqe->length == NARROW_SIZE)
		return (union atomic_value){ .narrow = big_endian ? htobe32((uint32_t)old)
								  : (uint32_t)old };
	return (union atomic_value){ .wide = big_endian ? htobe64(old) : old };
}
