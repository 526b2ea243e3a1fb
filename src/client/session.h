/*
 * This process's connection to the agent. It outlives the agent: a call that finds the agent dead
 * starts a successor, which takes the session over.
 */
#pragma once
#include "client/handshake.h"
#include "link/filter/capture.h"

/*
 * Connects, and starts the agent if need be. Does nothing if already connected. Returns 0, or an
 * errno after a line on stderr.
 */
int session_begin(void);

/* The same, and makes sure that a successor can take the session over. */
int session_keep(void);

/* Closes all of its descriptors. */
void session_end(void);

/*
 * Sends a request, and overwrites it with the reply. Returns 0 or an errno: ECONNRESET if the
 * session is lost, and ENODEV if there is no agent for now. Never allocates.
 */
int session_call(struct message *message, struct fd_list *received);

/* The same, with descriptors, which stay the caller's. */
int session_call_with(struct message *message, const struct fd_list *sent,
		      struct fd_list *received);

/* The same, but gives ECONNRESET unless the session is still the one with this number. */
int session_call_in(uint32_t session, struct message *message, struct fd_list *received);

/* A bit for each --netdev that is not there, or is not the one that the session has opened. */
uint32_t session_missing_interfaces(void);
/* Opens those that have been made anew. Returns whether there was any. */
bool session_reopen_interfaces(void);

/* The file of --capture, once a session has begun; or NULL. */
struct capture *session_capture(void);

/* The instance that it has joined last. */
struct instance session_instance(void);

/* Changes each time that a session begins; 0 while there is none. */
uint32_t session_number(void);

/* Changes with each agent that this process connects to. */
uint32_t session_connection(void);
