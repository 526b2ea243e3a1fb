/* A lane's multicast groups: its QPs in the engine, its name on the shared state, and its sockets.
 */
#pragma once

#include "device/lane.h"
#include "engine/datagram.h"

/* Each returns 0 or an errno. EEXIST means that the QP was attached already. */
int group_attach(struct lane *lane, struct attachment *attachment);

/* Returns what was attached, or NULL. A NULL `group` stands for any. */
struct attachment *group_detach(struct lane *lane, const struct qp *qp,
				const struct in6_addr *group);
