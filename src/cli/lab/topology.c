/* Reads --topology, and copies its fabric into the lab's state. */
#include "cli/lab/topology.h"

#include <stdio.h>

#include "abi/lab_state.h"
#include "base/log.h"
#include "base/sys.h"
#include "fabric/leaf_spine.h"

struct fabric *topology_read(const char *text, uint32_t hosts)
{
	struct fabric *fabric = sys_pages(sizeof(*fabric));
	unsigned int leaves, spines;

	if (fabric && sscanf(text, "leaf-spine:%u,%u", &leaves, &spines) == 2 && leaves &&
	    fabric_build_leaf_spine(fabric, hosts, leaves, spines))
		return fabric;
	log_line("--topology cannot be '%.60s': give leaf-spine:LEAVES,SPINES", text);
	return NULL;
}

bool topology_install(const struct fabric *fabric, bool infiniband)
{
	if (!lab_create_fabrics())
		return false;
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		fabric_clone(&lab_fabrics[rail], fabric, rail);
		fabric_power_on(&lab_fabrics[rail], infiniband);
	}
	lab->infiniband = infiniband;
	return true;
}
