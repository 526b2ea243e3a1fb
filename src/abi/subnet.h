/* A host's place in the subnets of an InfiniBand lab. */
#pragma once

#include "abi/lab_state.h"
#include "fabric/forward.h"

/* Whether this process's devices are on such subnets. The rest of this header is only for that. */
static inline bool in_subnet(void)
{
	return lab_host && lab->infiniband;
}

/* The devices take the rails in turn. Each rail's first is the physical function, number 0. */
static inline uint32_t subnet_rail(uint32_t device)
{
	return device % lab->rails;
}

static inline uint32_t subnet_function(uint32_t device)
{
	return device % MAX_DEVICES / lab->rails;
}

static inline struct fabric *subnet_of(uint32_t device)
{
	return &lab_fabrics[subnet_rail(device)];
}

/* All functions of a rail share it. */
static inline struct fabric_port *subnet_port(uint32_t device)
{
	return fabric_end_port(subnet_of(device), lab_host);
}

static inline struct host_tables *subnet_tables(uint32_t device)
{
	return &subnet_of(device)->host_tables[lab_host];
}

/* A device's MAX_PKEYS P_Keys. The subnet manager may change them at any time. */
static inline const uint16_t *subnet_pkeys(uint32_t device)
{
	return subnet_tables(device)->functions[subnet_function(device)].pkeys;
}

/* The port GUID and the GID of a device on any host. */
uint64_t subnet_guid(uint32_t host, uint32_t device);
struct in6_addr subnet_gid(uint32_t host, uint32_t device);

/* The device on this rail of this host that has the GID, or -1. */
int subnet_find_gid(uint32_t rail, const struct in6_addr *gid);

/* The index of a device's P_Key for this partition, that of a full member first; or -1. */
int subnet_find_pkey(uint32_t device, uint16_t pkey);

/* A route from a device, in the partition of its first P_Key, and as yet to nobody. */
struct route subnet_route(uint32_t device);
/* The one to the subnet manager, in the default partition. */
struct route subnet_route_to_manager(uint32_t device);

/* The way that a packet with this much payload takes from this host, on a LINK_SUBNET route. That
 * to a group ends after the first link. */
void subnet_path(const struct route *route, uint32_t payload, struct fabric_path *path);

/* Whether packets can pass along such a route, and back. */
bool subnet_connects(const struct route *route);
