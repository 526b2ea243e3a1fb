/* The management datagrams that are not the connection manager's, as the rest of the agent sees
 * them. */
#pragma once

#include "agent/core/client.h"

/* Carries out a MESSAGE_MAD. Returns 0 or an errno. */
int mads_command(struct client *client, struct message_mad *command, struct fd_list *fds);

/* Takes a datagram from the network. Returns false if nobody wants it. */
bool mads_receive(const struct packet *packet);

/* Closes a dead client's files, and leaves its groups. */
void mads_abandon(const struct client *client);

/* Does what is due. Returns when that next is. */
nanos mads_run(void);
