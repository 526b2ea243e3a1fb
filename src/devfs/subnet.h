/*
 * rdma_cm in an InfiniBand lab. The lab's addresses stand for those of IPoIB: 198.18.D.N names
 * device D of host N. Paths and groups come from the subnet administrator, through the agent.
 */
#pragma once

#include "devfs/ids.h"

/* The rest need the lock of the ids. Those that return an int return 0 or an errno. */

/* Gives the id the device that has this address of ours. */
int subnet_bind(struct cm_id *id, const struct in6_addr *address);
/* Finds the GIDs of both ends, and the source address if the id has none. */
int subnet_resolve(struct cm_id *id);
/* The route for a request that has come by `from`, and asks for `path`. */
void subnet_route_back(struct cm_id *id, const struct route *from, const struct route *path);

/* These two end in an event. */
int subnet_find_path(struct cm_id *id, uint32_t timeout_ms);
int subnet_join(struct membership *membership, const struct in6_addr *address, bool only_sends);

/* Turns the agent's notice into that event. */
void subnet_take_answer(const struct message_sa *answer);
/* A new agent knows nothing of what its predecessor was asked. */
void subnet_ask_again(void);
/* In a forked child, the questions and the groups stay the parent's. */
void subnet_forget(void);
