/* Binding an id, and resolving its peer's address by the host's routes. Each returns 0 or an errno.
 */
#pragma once

#include "devfs/ids.h"

/* A NULL `address` is the IPv4 wildcard. */
int id_bind(struct cm_id *id, const union socket_address *address);

/* Names a conflict over a port that only Linux sees. */
void id_note_conflict(uint16_t port);

/* `source` may have no family. The outcome is an event. */
int id_resolve(struct cm_id *id, const union socket_address *source,
	       const union socket_address *destination, uint32_t timeout_ms);

/* For an id whose address is resolved: whether a card would have a route there. */
int id_check_route(const struct cm_id *id);

/* Sets a new id's route from that by which its request came. Returns false if no GID fits. */
bool id_route_back(struct cm_id *id, const struct route *from, const struct route *path);

/* The address vector that leads along the id's route. */
struct ib_uverbs_ah_attr id_address_vector(const struct cm_id *id);
