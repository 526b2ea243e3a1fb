/* Binding an id, and resolving its peer's address by the host's routes. Each returns 0 or an errno.
 */
#pragma once

#include "devfs/ids.h"

/* A NULL `address` is the IPv4 wildcard. */
int id_bind(struct cm_id *id, const union socket_address *address);

/* `source` may have no family. The outcome is an event. */
int id_resolve(struct cm_id *id, const union socket_address *source,
	       const union socket_address *destination, uint32_t timeout_ms);

/* Sets a new id's route from that by which its request came. Returns false if no GID fits. */
bool id_route_back(struct cm_id *id, const struct route *from, const struct route *path);

/* The address vector that leads along the id's route. */
struct ib_uverbs_ah_attr id_address_vector(const struct cm_id *id);
