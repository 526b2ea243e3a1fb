/* How an access reaches a pin's pages, wherever they are. */
#pragma once

#include "memory/region.h"

/* For a region that has a pin. A position is the address that the byte had at registration. */
extern const struct backing pin_backing;

/*
 * Calls `visit` for each piece of the range, at its present address, and with no lock held. If the
 * pages move meanwhile, it begins again. Returns false if `visit` does, or if a page is lost.
 */
bool pin_visit(const struct pin *pin, uint64_t at, uint64_t length,
	       bool (*visit)(uintptr_t address, uint64_t length));

/*
 * Opens the file through which protected pages are reached. That is done as they get their
 * protection, since the process may later lose the right, or run out of descriptors. `extents_lock`
 * is held for both.
 */
void pins_open_memory(void);
void pins_close_memory(void);
