/*
 * What the endpoints say, to their programs and to their peers. It is deferred until the ledger
 * has the state that it came from, so that the next agent never contradicts it.
 */
#pragma once
#include "agent/cm/endpoint.h"

/* The endpoint is to be written to the ledger. */
void endpoint_changed(struct endpoint *endpoint);

/* Queues a notice for the program. `received` is the peer's message, and may be NULL. */
void endpoint_tell(struct endpoint *endpoint, enum cm_what what, const struct cm_message *received);

/* Queues a message for a peer. `sender` may be NULL. */
void endpoint_send(struct endpoint *sender, const struct route *route,
		   const struct cm_message *message);

/* Writes the endpoints that have changed, and lets out what they said. */
void notices_commit(void);

/* Tells a client again all that came after the notice with this sequence number. Returns 0 or an
 * errno. */
int notices_repeat(struct client *client, uint64_t after);
