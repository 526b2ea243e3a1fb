/* Address vectors. */
#pragma once

#include "verbs/objects.h"

/* Checks an address, and finds the way there. Returns 0 or an errno. */
int ah_resolve(struct ibv_context *context, const struct ibv_ah_attr *attr, struct route *route);

/* The slot of its source GID, for host/gid_holds.h; -1 if it has none. */
int ah_gid_slot(struct ibv_context *context, const struct ibv_ah_attr *attr);
