/* The device's files, as a real directory tree. Its root stands for "/". */
#pragma once

#include "base/counters.h"
#include "control/view.h"

/* Each returns 0 or an errno. */
int sysfs_build(int root_fd, const struct view *view);
/* Writes what changes: the state and the counters. */
int sysfs_write_port(int root_fd, const struct view *view, uint32_t device, bool active,
		     const struct counters *counters);

/* Whether a path lies in the part of the file system that the tree replaces. */
bool sysfs_covers(const char *path);
