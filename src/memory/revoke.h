/* Ending the accesses to a region that have begun. The key table's lock is held, and no lane's. */
#pragma once

#include "memory/share/regions.h"

/*
 * The caller has changed what a new access finds, with a fence. This returns once no engine, peer
 * or importer is still in one that began earlier. Importers then wait, until
 * shared_region_restore() or shared_region_remove().
 */
static inline void region_revoke(const struct region *region)
{
	shared_region_withdraw(region);
	region->table->quiesce(region->table,
			       region->kind == REGION_PLAIN ? either_key(region->key) : 0);
}
