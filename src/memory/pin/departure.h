/*
 * What the hooks on munmap(), free() and their like tell the pins. A departure has two steps,
 * around the program's own call, and holds no lock between them: UCX and libfabric hear of that
 * call, and may deregister from inside it. All of these may be called inside an allocator, and keep
 * errno.
 */
#pragma once

#include "memory/pin/parking.h"
#include "memory/pin/pin.h"

/* Zeroed, nothing departs. It lies on the hook's stack. */
struct departure {
	bool open;
	struct pin receipt;   /* see park() */
	struct ranges moving; /* the extents that departure_follow() has taken */
	uintptr_t moving_from;
};

/* Whether the hooks have anything to do. Our own calls, made under our locks, are passed over. */
static inline bool pins_exist(void)
{
	return unlikely(load_relaxed(&pinned_table)) && !reentered_at(RANK_KEYS);
}

/* Keeps the pinned pages of the range. Does nothing unless it begins at a page's edge. */
void departure_keep(struct departure *departure, uintptr_t start, size_t length, enum fate fate);

/* The kernel may move these pages. Until departure_end() an access to them is pending. */
void departure_follow(struct departure *departure, uintptr_t start, size_t length);

/* The call has been made. The first `length` bytes of those that were followed are at `start`. */
void departure_end(struct departure *departure, uintptr_t start, size_t length);
/* The call has failed, so the program gets its pages back. */
void departure_undo(struct departure *departure);

/* Before the range gets these PROT_ rights, and after it has got them. */
void pins_protect(uintptr_t start, size_t length, int rights);
void pins_unprotect(uintptr_t start, size_t length, int rights);

/* These pages were gone before we heard of it. Pins that are newer than `serial` have others. */
void pins_lose(uintptr_t start, uintptr_t end, uint64_t serial, const char *loss);

/* Finds the next pinned pages from *end on that the program has. Returns false if there are none.
 */
bool pins_next_range(uintptr_t *start, uintptr_t *end);
