/* One send entry in the card's layout, and its translation into a WQE. */
#pragma once
#include "mlx5/rings.h"

/* What a WQE needs behind its header to hold any entry. */
#define WQE_ROOM (MAX_ENTRY_BYTES + 4 * SEGMENT_BYTES)

/* A copy, in one piece. */
struct entry {
	uint16_t counter; /* of its first block */
	union {
		struct mlx5_wqe_ctrl_seg control;
		uint8_t bytes[MAX_ENTRY_BYTES] __attribute__((aligned(SEGMENT_BYTES)));
	};
};

static inline uint8_t entry_opcode(const struct entry *entry)
{
	return (uint8_t)be32toh(entry->control.opmod_idx_opcode);
}

/* The counter that the program has written into it. */
static inline uint16_t entry_index(const struct entry *entry)
{
	return (uint16_t)(be32toh(entry->control.opmod_idx_opcode) >> 8);
}

static inline uint32_t entry_qpn(const struct entry *entry)
{
	return be32toh(entry->control.qpn_ds) >> 8;
}

static inline uint32_t entry_segments(const struct entry *entry)
{
	return be32toh(entry->control.qpn_ds) & MAX_SEGMENTS;
}

static inline uint32_t blocks_for(uint32_t segments)
{
	return MAX((segments * SEGMENT_BYTES + BLOCK_BYTES - 1) / BLOCK_BYTES, 1);
}

/*
 * Copies the entry at `counter`, or its first `most` blocks. Returns how many blocks it has copied,
 * or 0 if the ring's memory is gone. It needs the lane's lock.
 */
uint32_t entry_copy(struct entry *entry, const struct ring_qp *ring, uint16_t counter,
		    uint32_t most);

/* The route of an entry that names its peer, where that has to be found without the lane's lock. */
struct detour {
	enum {
		DETOUR_NONE,
		DETOUR_NEEDED,
		DETOUR_FOUND,
		DETOUR_FAILED
	} state;
	struct ibv_ah_attr attr;
	struct route route;
};

/*
 * Fills in the WQE. A malformed entry gives one with a `status`, and a line of --explain. If
 * `detour` is DETOUR_NEEDED afterwards, the caller finds that route, and calls again.
 */
void entry_translate(const struct ring_qp *ring, const struct entry *entry, struct send_wqe *wqe,
		     struct detour *detour);
/* A WQE that only completes with this status. */
void wqe_spoil(struct send_wqe *wqe, uint16_t counter, enum ibv_wc_status status);

/* For a request that a verb has posted: what its entry would have on a card. */
uint8_t opcode_of_wqe(const struct send_wqe *wqe);
uint32_t segments_of_wqe(const struct qp_object *qp, const struct send_wqe *wqe);

/* Its opcode's name and its segments' words. The text lasts to the end of the enclosing block. */
#define ENTRY_TEXT_SIZE 320
#define ENTRY_TEXT(entry, blocks) entry_format(entry, blocks, (char[ENTRY_TEXT_SIZE]){ 0 })
const char *entry_format(const struct entry *entry, uint32_t blocks, char text[ENTRY_TEXT_SIZE]);
