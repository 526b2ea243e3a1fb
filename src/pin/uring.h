/*
 * Pins pages without privilege, as io_uring's registered buffers. A fixed read or write reaches the
 * pinned pages, whatever is mapped at their address by then. The caller holds RANK_PINS.
 */
#pragma once

#include "base/base.h"

/* The most bytes in one slot. */
#define URING_SLOT_BYTES (1UL << 30)

/* Pins the range in a free slot. Returns 0 or an errno: EFAULT if these pages cannot be pinned for
 * writing. */
int uring_pin(uintptr_t start, size_t length, uint16_t *slot);
void uring_unpin(uint16_t slot);

/* Copies between a buffer and the pages that were at `address`. Returns whether all of it was
 * copied. */
bool uring_copy(uint16_t slot, uintptr_t address, char *buffer, size_t length, bool to_pages);

/* Gives up the descriptors, once nothing is pinned; or in a forked child, forgets the parent's. */
void uring_close(void);
