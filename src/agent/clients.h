/* Admits clients, and removes them with all that they had. */
#pragma once

#include "agent/core/client.h"

/* Answers a hello. Takes over the socket, and the pidfd out of `fds` if it has one. */
void client_admit(int fd, struct message *message, struct fd_list *fds);

/* Adds those of the ledger. They are absent until they connect again. */
void clients_restore(void);

/* Removes absent clients that have ended. Returns when it is next due. */
nanos clients_run(void);

/* Whether any process needs the agent. */
bool clients_exist(void);
