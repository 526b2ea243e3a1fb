/*
 * The regions that other contexts have in a shared PD. Their bytes stay in the process that has
 * registered them, and are reached through memory/remote.h.
 */
#pragma once

#include "memory/share/table.h"

/* As key_table.find_shared(), in the PD with this handle. */
enum outcome foreign_region_find(const struct share *share, uint32_t pd, uint32_t key,
				 struct stand_in *stand_in, struct region **found);

/*
 * Has a region's owner deregister it, and waits until that process has done so or has died. It is
 * woken through `wake`, which returns false if it cannot be reached. Returns 0 or an errno.
 */
int foreign_region_remove(const struct share *share, uint32_t handle,
			  bool (*wake)(uint64_t name, uint32_t key));

/* Whether a living process has a region in this PD. */
bool foreign_regions_exist(const struct share *share, uint32_t pd);
