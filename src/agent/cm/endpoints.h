/* The agent's half of each rdma_cm id: its port, its listening, and its connection. */
#pragma once

#include "agent/core/client.h"

void endpoints_init(void);

/* Takes a message from QP1. Returns false if it is dropped. */
bool endpoints_receive(const struct route *from, const struct cm_message *message);

/* Carries out a MESSAGE_CM. Returns 0 or an errno. */
int endpoint_command(struct client *client, struct message_cm *command);

/* Builds those of the ledger, after their clients. */
void endpoints_restore(void);

/* Gives the client's restored endpoints its filter. */
void endpoints_filter(struct client *client);

/* Frees a dead client's ports, and tells its peers. */
void endpoints_abandon(struct client *client);

/* None of those that there are now sends anything again, as after a loss of power. */
void endpoints_mute(void);

/* Delivers local messages and runs the timers. Returns when it is next due. */
nanos endpoints_run(void);
