/* The host's interfaces and addresses, and the port info of the device that follows from them. */
#pragma once

#include "abi/port_info.h"

/*
 * Returns false, with a line for the user, unless each --netdev exists, is up and has an address.
 */
bool interfaces_check(const struct settings *settings, char problem[PROBLEM_SIZE]);

/*
 * Brings a port info, zeroed at first, up to date. A GID keeps its index for as long as it exists.
 */
void interfaces_scan(const struct settings *settings, struct port_info *info);

/* That of the first InfiniBand device outside a lab. */
uint64_t interfaces_lone_guid(void);

/* Copies this process's port info; `refresh` asks the kernel first. The settings must be valid. */
void port_info_get(struct port_info *info, bool refresh);
/*
 * As with `refresh`, but lists the host's addresses only if the agent's count of changes is new, or
 * 0. Returns whether it did.
 */
bool port_info_follow(struct port_info *info, uint32_t interface_changes);
/* The same, and the state of the links is always read anew. */
void port_info_get_current(struct port_info *info, uint32_t interface_changes);
/* Where a device's GID index lies in a whole port info's `gids`; -1 past the table's end. */
int port_info_slot(uint32_t device, unsigned int index);
/* Copies one entry, which may be empty, without asking the kernel. False past the table's end. */
bool port_info_get_gid(uint32_t device, unsigned int index, struct gid_entry *entry);

/*
 * Notes that the program is told of this enum ibv_mtu, as the port's or as a peer's, and returns
 * it. To use it is then no mistake of the program's.
 */
uint8_t tell_mtu(uint8_t mtu);
uint8_t largest_told_mtu(void);

/* Around a fork, so that the child does not find the port info locked. */
void port_info_freeze(void);
void port_info_thaw(void);

/* Whether this process has CAP_NET_RAW. */
bool may_send_frames(void);

/* Whether it is up, and has a carrier. */
bool interface_has_carrier(const char *name);
/* The same, once the kernel has told the rest of itself. */
bool interface_is_running(const char *name);

/* Whether it is known to be deleted, or moved to another namespace. */
bool interface_is_gone(uint32_t ifindex);

/* In bytes; 0 if there is no such interface. */
uint32_t interface_mtu(const char *name);

/* Returns false if the interface has no Ethernet address. */
bool interface_mac(const char *name, uint8_t mac[MAC_SIZE]);
