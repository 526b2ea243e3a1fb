/*
 * Persistent flushes. Writing pages to their file can take seconds, so an engine only asks for it,
 * and the flush is pending until another thread has done it.
 */
#pragma once

#include "memory/region.h"

/*
 * Asks for the bytes at this position to be written, or for the result if *ticket names the same
 * flush. Sets *ticket while it is pending, and clears it with the result. Never waits.
 */
enum outcome flusher_ask(const struct region *region, uint64_t at, uint64_t length,
			 uint32_t *ticket);

/* Carries out one flush that waits. Returns false if there is none. */
bool flusher_step(void);

/* Does that until *stopping is set and flusher_wake() is called. */
void flusher_run(const bool *stopping);
void flusher_wake(void);

/* Forgets the region's flushes, and waits for one that has begun. */
void flusher_revoke(const struct region *region);

/* For the child of a fork. */
void flusher_forked(void);
