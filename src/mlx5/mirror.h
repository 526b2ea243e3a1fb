/*
 * Rings and doorbell records in GPU memory, where kernels post their own requests. Such a queue
 * works on a copy in the host's memory, its mirror, and the copier's thread keeps the two alike:
 *
 * - It reads the record again and again. When a counter has moved, it fetches the entries that the
 *   counter has passed, and only then shows the new record.
 * - It writes each new completion to the GPU, with the last 8 bytes last. The bytes that a
 *   completion tells of have landed before it gets here.
 */
#pragma once
#include "mlx5/span.h"

struct mirror;

/* A part of a ring that the program fills. */
struct mirror_window {
	size_t offset;
	uint32_t stride, count; /* the second is a power of two, or 0 */
	uint8_t word;		/* of the record, which counts its entries */
	bool linked;		/* its entries are in any order, so all are fetched */
};

struct mirror_plan {
	/* Each is replaced by its copy if it needs one. */
	struct span *record, *ring;
	size_t ring_size;
	struct mirror_window windows[2];

	/* Of a CQ, which has one window. `lock`, of RANK_RINGS, covers the count and the entries.
	 */
	struct lock *lock;
	const uint32_t *produced;
};

/* Leaves *made NULL if neither lies in GPU memory. Returns 0 or an errno. */
int mirror_open(struct mirror **made, const struct mirror_plan *plan);

/* The rest take NULL too, and all but the last two need a thread that may wait. */
void mirror_close(struct mirror *mirror);
/* Sets the program's record, and its copy. */
void mirror_set_record(struct mirror *mirror, struct record record);
/* Returns once the copy has all that was rung before the call. */
void mirror_catch_up(const struct mirror *mirror);

/* The CQ has a new entry. */
void mirror_note_entry(const struct mirror *mirror);
/* Whether its record is a copy, and so may be behind. */
bool mirror_has_record(const struct mirror *mirror);
