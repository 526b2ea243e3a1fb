/* The agent's half of each open umadN: who serves which datagrams, and who awaits which response.
 */
#pragma once
#include "agent/mad/post.h"

/* Carries out a MESSAGE_MAD. Returns 0 or an errno. */
int umad_command(struct client *client, struct message_mad *command, struct fd_list *fds);

/* Returns false if no program serves or awaits the datagram. */
bool umads_offer(const struct datagram *datagram);

/* Whether a program has the device's issm file open. */
bool umads_have_manager(uint32_t device);

/* Builds those of the ledger, after their clients. */
void umads_restore(void);
/* Closes a dead client's files. */
void umads_abandon(const struct client *client);

/* Sends again, or gives up. Returns when it is next due. */
nanos umads_run(void);

/* Ends the files of the devices that are unplugged. */
void umads_close_unplugged(void);
