/*
 * The client of the subnet administrator, as the kernel has one: it asks for rdma_cm's paths, joins
 * and leaves its groups, and registers the GUIDs of the virtual functions.
 */
#pragma once

#include "agent/mad/post.h"

/* Carries out a MESSAGE_SA. The outcome comes later, as a notice. Returns 0 or an errno. */
int administrator_command(struct client *client, const struct message_sa *command);

/* Whether the datagram answers one of this client's questions. It is then taken. */
bool administrator_take(const struct datagram *datagram);

/* Ends a dead client's questions, and leaves its groups. */
void administrator_abandon(const struct client *client);

/* The subnet manager may have forgotten this device, so its groups end, and its GUID is told anew.
 */
void administrator_reset(uint32_t device);

/* Asks again, or gives up. Returns when it is next due. */
nanos administrator_run(void);
