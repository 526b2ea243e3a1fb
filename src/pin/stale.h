/* Which of a pin's pages are no longer at their addresses. The caller holds `pins_lock`. */
#pragma once

#include "pin/state.h"

/* Starts to watch a new pin. Returns false if the host cannot. */
bool stale_watch(struct pin *pin);

/* Notes that the pin's pages in this range of whole pages are gone. */
void stale_note(struct pin *pin, uintptr_t start, uintptr_t end);

/* Whether any of the pages that hold these bytes is known to be gone. */
bool stale_find(struct pin *pin, uintptr_t address, uint64_t length);

/* The same for one page, by what stale_find() has learnt. */
bool stale_page(const struct pin *pin, uintptr_t address);

void stale_forget(struct pin *pin);
