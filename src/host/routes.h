/* The kernel's routes and neighbours, and the way that a packet takes from them. */
#pragma once

#include "base/route.h"
#include "control/view.h"

struct host_route {
	bool local; /* the destination is this host */
	uint32_t ifindex;
	struct in6_addr source, next_hop;
};

/* `ifindex` may be 0 for any. Returns 0 or an errno. */
int route_lookup(const struct in6_addr *destination, uint32_t ifindex, struct host_route *route);

/* The interface of the default route, or 0. */
uint32_t route_default_interface(void);

/* Finds the next hop's address, and may wait a moment for the kernel to ask. Returns 0 or an errno.
 */
int neighbour_resolve(const struct in6_addr *destination, uint32_t ifindex, uint8_t mac[MAC_SIZE]);

/* Whether an address is this host's. `ifindex` is the scope of a link-local one. */
bool route_is_local(const struct view *view, const struct in6_addr *gid, uint32_t ifindex);

/*
 * Chooses the link and the interface for a route whose `dgid` is set, and which leaves from a GID
 * of the view. On InfiniBand `dlid` is set, and ROUTE_NO_GRH may be. Returns 0 or an errno.
 */
int route_resolve(const struct view *view, unsigned int gid_index, struct route *route);
