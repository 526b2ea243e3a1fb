/* The sysfs trees, one for each view that clients have asked about. */
#pragma once

#include "agent/state.h"

/* Returns a descriptor of the root, which the caller closes; or -1 with errno. */
int tree_for(struct view *view);

void trees_remove_all(void);
