/*
 * What `devlink` asks about a ConnectX. With --mlx5dv each device poses as a PCI function, of which
 * the kernel knows nothing.
 */
#pragma once

#include "netlink/request.h"

/*
 * Whether this process's generic netlink sockets are ours to answer. Such a socket serves many
 * families, so only iproute2's `devlink`, which uses no other, gets a stand-in.
 */
bool devlink_is_asking(void);

/* Answers what follows a message's header. Returns 0 or an errno. */
int devlink_answer(const char *body, size_t size, struct reply *reply);
