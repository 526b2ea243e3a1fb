/* A port as programs are shown it, whichever its link layer: in queries, sysfs and netlink alike.
 */
#pragma once

#include "abi/port_info.h"

/* It has no padding, so two can be compared as bytes. */
struct port_view {
	struct in6_addr gid; /* the first, on InfiniBand */
	uint32_t capabilities;
	uint32_t reregistrations; /* how often a subnet manager has asked for one */
	uint32_t downs;		  /* how often a subnet's link has gone down */
	int32_t pkey_count;
	uint16_t lid, manager_lid;
	uint16_t more_capabilities;
	uint16_t speed;
	uint8_t width;
	uint8_t state; /* enum ibv_port_state */
	uint8_t physical;
	uint8_t lmc, manager_sl, subnet_timeout;
	uint8_t mtu;   /* enum ibv_mtu */
	uint8_t lanes; /* the code for how many virtual lanes it has */
	uint16_t pkeys[MAX_PKEYS];
};

/* `forced_down` is by `urnic fault`. A subnet's port is read anew, and not from `info`. */
void port_view_of(struct port_view *view, const struct port_info *info, uint32_t device,
		  bool forced_down);

/* The same for a device in a subnet, which needs no port info. */
void port_view_in_subnet(struct port_view *view, uint32_t device);

/* What the lanes need of it. */
struct port_state port_state_of(const struct port_info *info, uint32_t device, bool forced_down);

/* What a node of a subnet is described as. Returns `text`. */
const char *subnet_description(char text[NODE_NAME_SIZE + 1], const char *prefix, uint32_t device);
