/* A leaf has its hosts on its first ports, and then the spines. Leaf N is on a spine's port N. */
#include "fabric/leaf_spine.h"

#include <stdio.h>

static bool add_switches(struct fabric *fabric, const char *kind, uint32_t count, uint32_t ports)
{
	char name[NODE_NAME_SIZE];

	for (uint32_t i = 1; i <= count; i++) {
		snprintf(name, sizeof(name), "%s%u", kind, i);
		if (!fabric_add_switch(fabric, name, ports))
			return false;
	}
	return true;
}

bool fabric_build_leaf_spine(struct fabric *fabric, uint32_t hosts, uint32_t leaves,
			     uint32_t spines)
{
	uint32_t downlinks = (hosts + leaves - 1) / leaves;

	if (!add_switches(fabric, "leaf", leaves, downlinks + spines) ||
	    !add_switches(fabric, "spine", spines, leaves))
		return false;
	for (uint32_t leaf = 0; leaf < leaves; leaf++) {
		for (uint32_t i = 0; i < hosts / leaves + (leaf < hosts % leaves); i++) {
			uint32_t host = fabric_add_host(fabric);

			if (!host)
				return false;
			fabric_connect(fabric, fabric_port_at(fabric, host, 1),
				       fabric_port_at(fabric, FIRST_SWITCH + leaf, i + 1));
		}
		for (uint32_t spine = 0; spine < spines; spine++)
			fabric_connect(
				fabric,
				fabric_port_at(fabric, FIRST_SWITCH + leaf, downlinks + spine + 1),
				fabric_port_at(fabric, FIRST_SWITCH + leaves + spine, leaf + 1));
	}
	return true;
}
