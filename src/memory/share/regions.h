/*
 * A process's own regions, as it shows them to its context's importers. The key table's lock is
 * held. Each call does nothing for a region that has no `share`.
 */
#pragma once

#include "memory/share/table.h"

/* Reserves the place of the region's key among all the members. Returns false if it is taken. */
bool shared_key_claim(const struct region *region);

/*
 * Shows a plain region for the first time, and sets its handle. `spans` has SHARE_SPANS entries.
 */
void shared_region_add(struct region *region, const struct share_span *spans);

/* Returns once no other process can touch its bytes. Their accesses are pending from here on. */
void shared_region_withdraw(const struct region *region);
/* Either of these ends that. The first also gives up the key's place. */
void shared_region_remove(const struct region *region);
void shared_region_restore(const struct region *region, const struct share_span *spans);
