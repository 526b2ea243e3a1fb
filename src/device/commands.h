/* Carrying out the agent's commands, on the control thread. */
#pragma once

#include "abi/protocol.h"

/* `fds` may hold the socket for the report. */
void commands_take(struct message *message, const struct fd_list *fds);
