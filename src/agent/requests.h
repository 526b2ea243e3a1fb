/* The requests that a client sends after its hello. abi/protocol.h lists them. */
#pragma once

#include "agent/core/client.h"

/* Answers the one that waits in its socket. Returns false if the client is gone or talks nonsense.
 */
bool request_serve(struct client *client);

/* Whether a process that has sent MESSAGE_STAY still lives. */
bool requests_keep_agent(void);
