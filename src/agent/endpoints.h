/* The agent's half of each rdma_cm id: its port, its listening, and its connection. */
#pragma once

#include "agent/state.h"

void endpoints_init(void);

/* Carries out a MESSAGE_CM. Returns 0 or an errno. */
int endpoint_command(struct client *client, struct message_cm *command);

void endpoints_restore(void);

/* Gives the client's restored endpoints its filter. */
void endpoints_filter(struct client *client);

/* Frees a dead client's ports, and tells its peers. */
void endpoints_abandon(struct client *client);

/* Delivers local messages and runs the timers. Returns when it is next due. */
nanos endpoints_run(void);
