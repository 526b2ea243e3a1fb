/*
 * Tells whether an address still has the mapping that it had. A mapping is marked by registering it
 * with a userfaultfd that never protects a page, so the program sees no fault and no delay.
 * Whatever is mapped there later lacks the mark. The caller holds RANK_PINS.
 */
#pragma once

#include "base/base.h"

/* Ranges are of whole pages. */

/* Returns false if the host, or that kind of memory, has no marks. */
bool marks_set(uintptr_t start, uintptr_t end);

/* Whether some of the range is known to have no mark. */
bool marks_missing(uintptr_t start, uintptr_t end);

/* Whether the marks that were set are still in force. */
bool marks_in_force(void);

/* Removes all marks. `for_good` is for a program that needs userfaultfd itself. */
void marks_close(bool for_good);
