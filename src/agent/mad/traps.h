/* Traps: what a port or a switch tells the subnet manager unasked, until that confirms it. */
#pragma once

#include "agent/mad/post.h"

/* Takes the manager's confirmation of a trap of this host. */
void traps_repress(const struct datagram *datagram);

/* Sends those that are due. Returns when to call it again. */
nanos traps_run(void);
