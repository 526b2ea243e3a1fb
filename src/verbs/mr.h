/* What other verbs need of memory regions. */
#pragma once

#include "verbs/objects.h"

/* Returns 0, or an errno for flags that are unknown or contradict each other. */
int mr_check_access(unsigned int access);

/* Registers a region whose range is known to be sound. Returns NULL with errno. */
struct mr *mr_new(struct ibv_pd *pd, const struct region *region);

/* Returns EINVAL if the region is to be persistent, and its memory has no file. */
int mr_check_persistence(const struct region *region);
