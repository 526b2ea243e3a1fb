/* Waiting for the agent's reply, when the agent may be stopped along with some other job. */
#pragma once

#include "abi/protocol.h"

/* Waits for input. The program's signals do not shorten the wait. */
bool readable_within(int socket, nanos time);

/*
 * Like message_receive(). It has a stopped agent continue, and complains of one that stays silent.
 * Gives EAGAIN when it gives up, which is sooner unless `has_session`.
 */
int reply_receive(int socket, struct message *reply, struct fd_list *fds, bool has_session);
