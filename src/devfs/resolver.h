/* Ends the resolution of an id's address, at once or when its next hop has answered. */
#pragma once
#include "devfs/ids.h"

/*
 * The id has its route. Raises ADDR_RESOLVED or ADDR_ERROR, now or within `timeout`; the error puts
 * the source address back to `bound`. Returns 0 or an errno. Needs ids_lock(), as does the next.
 */
int resolver_finish(struct cm_id *id, const struct cm_address *bound, nanos timeout);

/* The same for an id that has no route, and so has failed with `err`. */
int resolver_fail(struct cm_id *id, const struct cm_address *bound, int err);

/* In a forked child, which has no thread and no part in the parent's ids. */
void resolver_forget(void);
