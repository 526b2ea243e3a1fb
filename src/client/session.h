/* This process's connection to the agent. */
#pragma once

#include "client/greeting.h"

/*
 * Connects, and starts the agent if need be. Does nothing if already connected. Returns 0, or an
 * errno after a line on stderr.
 */
int session_begin(void);

/* Sends a request, and overwrites it with the reply. Returns 0 or an errno. Never allocates. */
int session_call(struct message *message, struct fd_list *received);

/* The same, with descriptors, which stay the caller's. */
int session_call_with(struct message *message, const struct fd_list *sent,
		      struct fd_list *received);

/* The same, but gives ECONNRESET unless the session is still the one with this number. */
int session_call_in(uint32_t session, struct message *message, struct fd_list *received);

/* Also begins it. The caller may use the descriptors, and is from now on the only one to end it. */
int session_claim(struct session *session);
/* After the agent's death, by the caller of session_claim(). */
void session_end(void);

/* Lets the connection manager make the card take what has arrived, without including it. */
void session_on_drain(void (*drain)(void));
void session_drain(void);

/* The file of --capture, once a session has begun; or NULL. */
struct capture *session_capture(void);

/* Whether this is a child of vfork(), which must leave its parent's memory alone. */
bool session_is_borrowed(void);

/* Changes each time that a session begins; 0 while there is none. */
uint32_t session_number(void);

/* Runs in the order given before a fork, and in reverse after it. */
struct fork_hooks {
	void (*prepare)(void);
	void (*parent)(void);
	void (*child)(void);
};

/* In the order in which their locks nest. */
enum fork_stage {
	FORK_DEVFS,
	FORK_CARD,
	FORK_CHECK,
	FORK_KEYS,
	FORK_EVENTS,
	FORK_FILES,
	FORK_STAGES,
};

/* In the child, the hooks run after the session is gone and every private descriptor is closed. */
void session_on_fork(enum fork_stage stage, const struct fork_hooks *hooks);
