/* The sysfs trees, one for each port_info that clients have asked about. */
#pragma once

#include "agent/core/client.h"

/* Returns a descriptor of the root, which the caller closes; or -1 with errno. */
int tree_for(struct port_info *info);

/* Also those that a killed agent has left behind. */
void trees_remove_all(void);
