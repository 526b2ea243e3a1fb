/*
 * The regions of a PD that several contexts share. A region's bytes stay in the process that has
 * registered it, and the others reach them with process_vm_readv() and process_vm_writev().
 */
#pragma once

#include "verbs/objects.h"

/* For a region that was just registered, and for one that was changed. The first sets its handle.
 */
void shared_region_add(struct mr *mr);
void shared_region_update(struct mr *mr);

/* The find_shared() of the key table. */
struct region *shared_region_find(const struct access *access);

/* Ends a region that another context has registered. Returns 0 or an errno. */
int shared_region_revoke(struct share_table *table, uint32_t handle);

/* Whether a living process has a region in this PD. It drops those of the dead. */
bool shared_regions_exist(struct share_table *table, uint32_t pd);
