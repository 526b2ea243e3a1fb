/* Entering regions into a key table, and taking them out. Those that return an int return an errno.
 */
#pragma once

#include "memory/share/table.h"

/* Gives the region an unpredictable key, and a handle. Its `table` is set, and its `share` is
 * joined. An indirect key keeps the tag that it has. */
int region_add(struct region *region);

/* After this nothing uses the region, and its pin is freed. EBUSY while a window is bound to it. */
int region_remove(struct region *region);

/*
 * Takes the rights, the PD, the range and the pin of `changed`, as one step for the engines. Frees
 * the old pin if that is another. Fails like region_remove().
 */
int region_change(struct region *region, const struct region *changed);

/*
 * Deregisters the regions that importers have asked for. Each stays in the table, with no PD. The
 * caller holds the key table's lock.
 */
void registry_answer(struct share *share);

/* For the child of a fork. */
void registry_forked(struct key_table *table);
