/* The priority that the host's own VLAN interface would give a route's frames. */
#pragma once

#include "abi/port_info.h"
#include "wire/route.h"

/* Fills in info->vlan_maps. It allocates. */
void vlan_maps_scan(const struct settings *settings, struct port_info *info);

/* Sets a tagged route's priority from its traffic class, if its interface has a map. */
void vlan_map_apply(const struct port_info *info, struct route *route);
