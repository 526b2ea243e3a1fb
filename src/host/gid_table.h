/* Gives the host's addresses their indexes in the GID table. */
#pragma once

#include "abi/port_info.h"

/* Addresses, the most important first. Each is a RoCE v2 entry. */
struct gid_list {
	uint32_t count;
	struct gid_entry entries[MAX_GIDS];
};

/*
 * Brings the table up to date, in the layout of the settings' card. A GID keeps its index for as
 * long as it exists, and no new one gets an index whose bit is in `reserved`. The GUID of `info`
 * must be set. This uses `addresses` up.
 */
void gid_table_update(const struct settings *settings, struct gid_list *addresses,
		      uint32_t reserved, struct port_info *info);
