/* Ethernet's forwarding: a flow takes one of the shortest ways that are up, chosen by its hash. */
#pragma once

#include "fabric/path.h"

/* Does what the switches' routing protocol would. For after each change of a link between them. */
void ecmp_find_routes(struct fabric *fabric);

/* Finds the way from one host to another. With `to` 0, it ends after the host's own link. */
void ecmp_forward(const struct fabric *fabric, uint32_t from, uint32_t to, uint64_t flow,
		  struct fabric_path *path);

/* Counts a multicast packet once on each link that takes it to some other host. */
void ecmp_flood(struct fabric *fabric, uint32_t from, uint64_t flow, uint32_t bytes);
