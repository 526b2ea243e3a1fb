/* Where the device's files really are. The agent keeps them, and removes them when it ends. */
#pragma once

#include <sys/types.h>

#include "abi/protocol.h"

#define FILES_ROOT_SIZE 128

/*
 * Gives the directory that stands for "/", or returns false. Its files may be 100 ms old, unless
 * they are to be `up_to_date`. Starts the agent if need be.
 */
bool files_root(char root[FILES_ROOT_SIZE], bool up_to_date);

/* Closes what descriptor it has. The next call asks the agent again. */
void files_forget(void);

/* The file system that holds the root, or 0 if this process has never asked for it. */
dev_t files_device(void);

/*
 * If a real path lies in a tree, turns it in place into the one that the program should see. Needs
 * no agent, since a working directory there can be inherited.
 */
bool files_disguise(char *path);

/* A device's counters and state, for the whole host; zeros if the agent is gone. It brings
 * client/plugs.h up to date. */
struct message_port files_read_port(uint32_t device);
