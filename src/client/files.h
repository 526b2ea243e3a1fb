/* Where the device's files really are. The agent keeps them, and removes them when it ends. */
#pragma once

#include "control/protocol.h"

#define FILES_PATH_SIZE 512

/* Returns the real path for one that sysfs_covers(), in `buffer`; or `path` itself if that fails.
 */
const char *files_locate(const char *path, char buffer[FILES_PATH_SIZE]);

/* Turns a real path back into the one that the program should see, in place. */
void files_disguise(char *path);

/* A device's counters and state, for the whole host; zeros if the agent is gone. */
struct message_port files_read_port(uint32_t device);
