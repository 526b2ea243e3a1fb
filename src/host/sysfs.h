/* The device's files, as a real directory tree. Its root stands for "/". */
#pragma once

#include <sys/types.h>

#include "abi/port_view.h"
#include "base/counters.h"

/* The device files' numbers, and the versions of the kernel's interfaces behind them. */
#define INFINIBAND_MAJOR 231
#define FIRST_UVERBS_MINOR 192 /* umadN has the minor N */
#define FIRST_ISSM_MINOR 64
#define UVERBS_CLASS_ABI 6
#define UVERBS_DRIVER_ABI 1
#define UMAD_ABI 5
#define RDMA_CM_ABI 4

/* Writes all that stays the same, for every device. Returns 0 or an errno, as does the next. */
int sysfs_build(int root_fd, const struct port_info *info);

struct sysfs_port {
	struct port_view view;
	struct counters counters;
};

/* Writes what differs from `written`, which is zeroed for a new tree, and brings that up to date.
 */
int sysfs_write_port(int root_fd, const struct port_info *info, uint32_t device,
		     const struct sysfs_port *port, struct sysfs_port *written);

#define SYSFS_NODES "/dev/infiniband"

/* Where the tree replaces the host's files: each of these, and all below it. */
struct sysfs_top {
	const char *parent; /* the host's directory in which it appears */
	const char *name;
	bool is_link; /* or else a directory */
};

/* It is valid once sysfs_top_count() has been called. */
extern const struct sysfs_top *sysfs_tops;

#define MAX_SYSFS_TOPS (8 + 3 * MAX_DEVICES)

/* How many of them this process has. */
int sysfs_top_count(void);
/* With --gpudirect. It has a line of /proc/kallsyms too, in this file. */
bool sysfs_has_peermem(void);
#define SYSFS_PEERMEM_SYMBOLS "/sys/module/nvidia_peermem/kallsyms"
/* With --card, with --gpudirect, and with several devices, which UCX tells apart by their PCI
 * addresses alone. */
bool sysfs_has_pci(void);

/* These take absolute paths without "." and ".." or doubled slashes. */

/* Whether a path lies in the part of the file system that the tree replaces. */
bool sysfs_covers(const char *path);
/* Whether it is a directory, other than "/", that leads there. */
bool sysfs_is_above(const char *path);
/* The numbers of a device node, which in the tree is a link to /dev/null; 0 for other paths. */
dev_t sysfs_node_number(const char *path);
