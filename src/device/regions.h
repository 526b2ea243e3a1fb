/* Entering regions into this process's key table, and taking them out. */
#pragma once

#include "memory/keys.h"

/* NULL until the first region or QP asks for it, and if there is no memory. */
struct key_table *regions_table(void);

/* Gives the region an unpredictable key. Returns 0 or an errno. */
int region_add(struct region *region);

/* After this no engine uses the region. Fails with EBUSY while a window is bound to it. */
int region_remove(struct region *region);

/* Replaces all but the key, as one step for the engines. Fails like region_remove(). */
int region_change(struct region *region, const struct region *changed);
