/* Carrying out the agent's orders, on the control thread. */
#pragma once

#include "control/protocol.h"

/* `fds` may hold the socket for the report. */
void orders_take(struct message *message, const struct fd_list *fds);
