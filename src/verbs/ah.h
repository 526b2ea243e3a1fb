/* Address vectors. */
#pragma once

#include "verbs/objects.h"

/* Checks an address, and finds the way there. Returns 0 or an errno. */
int ah_resolve(struct ibv_context *context, const struct ibv_ah_attr *attr, struct route *route);
