/* The steps that the cm's two halves share: what the owner asks for, and what the peer sends. */
#pragma once

#include "cm/cm.h"

#define FNV_PRIME 0x100000001b3

/* Gives an idle connection its id and its route. `request` is ours or the peer's. */
void connection_open(struct cm *cm, struct cm_connection *connection, const struct route *route,
		     const struct cm_message *request);

/* Records who the peer is, from its request or its REP. */
void connection_meet(struct cm_connection *connection, const struct cm_message *message);

/* A table's key for a number that is unique only on the peer's device. */
static inline uint64_t peer_key(uint64_t guid, uint32_t number)
{
	return guid * FNV_PRIME ^ number;
}

/* Sends a message of this kind, with the parameters of `from`, which may be NULL. */
void connection_send(struct cm_connection *connection, enum cm_kind kind,
		     const struct cm_message *from);
/* Sends `last_sent` again. */
void connection_resend(struct cm_connection *connection);
/* Asks the peer for more time. Leaves `last_sent` alone. */
void connection_stall(struct cm_connection *connection, enum cm_about about);

/* Starts what the state needs: retries of the last message, time-wait, or nothing. May release. */
void connection_enter(struct cm_connection *connection, enum cm_state state);

/* Tells the owner, if there still is one. */
void connection_report(struct cm_connection *connection, enum cm_event event,
		       const struct cm_message *message);

/* Enters CM_ESTABLISHED and reports it; then disconnects, if the owner has asked for that. */
void connection_establish(struct cm_connection *connection);
/* Sends a DREQ. */
void connection_disconnect(struct cm_connection *connection);
