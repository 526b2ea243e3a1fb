/* QP1: carries the connection manager's messages, to the network or back to this host. */
#pragma once

#include "agent/state.h"
#include "cm/cm.h"

/* What arrives goes to `cm`. */
void qp1_init(struct cm *cm);

void qp1_send(const struct route *route, const struct cm_message *message);

/* Delivers what was sent to this host. That waits until now, so that the cm is never re-entered.
 * Returns whether there was anything. */
bool qp1_loop_back(void);
