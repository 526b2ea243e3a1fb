/*
 * What holds an indirect key's bytes: pieces of plain regions and of other indirect keys, one after
 * the other. With rounds, that row repeats, and each piece moves on by its stride. A piece names
 * its region by a key, which is checked at each access. So a region that has gone fails only the
 * accesses that reach it.
 */
#pragma once

#include "queue/wqe.h"

/* Under its region's lock. */
struct layout {
	uint32_t capacity, count; /* of `pieces` */
	uint32_t rounds;	  /* 1 for a list */
	/* Whether a piece is of an indirect key. The first access finds that out. */
	enum {
		NESTING_UNKNOWN,
		NESTING_NONE,
		NESTING_SOME
	} nesting;
	uint64_t round_size; /* in bytes */
	struct placed_piece {
		uint64_t start; /* within a round */
		uint64_t iova;
		uint32_t length, stride, key;
	} pieces[];
};

/* `count` is within the capacity. `rounds` is 0 for a list. */
void layout_set(struct layout *layout, const struct key_piece *pieces, uint32_t count,
		uint32_t rounds);

/* Whether the pieces reach that far. */
bool layout_covers(const struct layout *layout, uint64_t at, uint64_t length);

/* From a byte that is covered to the end of its piece. */
struct ibv_sge layout_find(const struct layout *layout, uint64_t at);
