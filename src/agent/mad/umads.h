/* The agent's half of each open umadN: who serves which datagrams, and who awaits which response.
 */
#pragma once
#include "agent/core/client.h"

/* Carries out a MESSAGE_MAD. Returns 0 or an errno. */
int umad_command(struct client *client, struct message_mad *command, struct fd_list *fds);

/* Takes a datagram from the network, for QP1 of the first device. Returns false if nobody wants it.
 */
bool umads_receive(const struct route *from, const uint8_t mad[MAD_SIZE]);

/* Builds those of the ledger, after their clients. */
void umads_restore(void);
/* Closes a dead client's files. */
void umads_abandon(const struct client *client);

/* Sends again, or gives up. Returns when it is next due. */
nanos umads_run(void);

/* Ends the files of the devices that are unplugged. */
void umads_close_unplugged(void);
