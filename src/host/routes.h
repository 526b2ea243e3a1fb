/* The way that a packet takes: which link, which interface, and with what hop limit. */
#pragma once

#include "abi/port_info.h"
#include "wire/route.h"

/* The interface of the default route, or 0. */
uint32_t route_default_interface(void);

/* Whether an address is this host's. `ifindex` is the scope of a link-local one. */
bool route_is_local(const struct port_info *info, const struct in6_addr *gid, uint32_t ifindex);

/*
 * Chooses the link and the interface for a route whose `dgid` is set, and which leaves from a GID
 * of the port info. On InfiniBand `dlid` is set, and ROUTE_NO_GRH may be. Returns 0 or an errno.
 * The next hop's MAC is left to host/neighbours.h.
 */
int route_resolve(const struct port_info *info, unsigned int gid_index, struct route *route);
