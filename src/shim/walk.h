/* Our own fts(3), for walks that meet the device's tree: libc's does not call our hooks. */
#pragma once

#include "base/base.h"

/* Whether a walk from there is ours. One from "/" is left to libc. */
bool walk_meets_tree(const char *root);
