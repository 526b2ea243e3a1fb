/*
 * A card keeps a region's pages, whatever the program then does with their addresses. With --strict
 * urnic does the same, and with --check it reports a region that has outlived its pages.
 */
#pragma once

#include "memory/region.h"

/*
 * Gives a plain region at the program's addresses a pin as its backing, if either option is on and
 * it is not on demand. Returns 0 or an errno.
 */
int pin_region(struct region *region);

/* Ends the pin that is this backing, once no engine uses it. Ignores any other, and NULL. */
void pin_release(const struct backing *backing);

/* For the findings about it. */
void pin_set_origin(const struct backing *backing, const char *origin);

/* Gives up the descriptors, if nothing is pinned. */
void pins_tidy(void);

/* The program has told the kernel to drop these pages. This may be called inside an allocator. */
void pins_note_discarded(uintptr_t start, size_t length);

/* The program is about to register memory with a userfaultfd, and a mapping can have only one. */
void pins_leave_userfaultfd(void);
