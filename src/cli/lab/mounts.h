/* A lab's view of the file system. Each call returns false after a line on stderr. */
#pragma once
#include "abi/lab_state.h"

/* Where a lab has the /dev of the machine, or of the lab that it is in. */
#define OUTER_DEV LAB_DIRECTORY "/dev"

/* In the lab's first process: its own /proc, and a /dev with room for LAB_DIRECTORY. */
bool mounts_for_lab(void);

/* Writes /etc/hosts for all hosts. */
bool mounts_name_hosts(void);

/* In a host: its own /dev/shm and /dev/mqueue. */
bool mounts_own_ipc(void);

/* In a host: its own /sys, with the device's files from the tree at this path. */
bool mounts_add_device(const char *tree);
