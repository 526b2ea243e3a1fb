/* Finding the agent, and telling it what this process is. */
#pragma once
#include "abi/protocol.h"

/* This process as the agents know it. */
struct session {
	int socket; /* -1 between a dead agent and the next */
	int vault;  /* see agent/core/vault.h; -1 unless the session is to outlive its agent */
	struct instance instance; /* its user need not be ours after a setuid() */
	uint64_t lineage; /* a secret that an agent shares with its clients and its successors */
	uint32_t client;  /* the agent's number for this process; 0 if it has none yet */
	uint32_t ifindex[MAX_NETDEVS]; /* where the agent has opened each --netdev; or 0 */
};

/* The instance whose agent it should look for, or start. */
struct instance session_wants(const struct session *session);

/*
 * Connects: as a new client, or with a `client` number to go on under a dead agent's successor.
 * `capture_fd` may be -1. `headroom` is process_headroom() if we would start a better agent, else
 * 0. Returns 0 or an errno: ECONNRESET if there is no agent yet, ERESTART if it makes way for ours,
 * and ESTALE if it has never heard of us.
 */
int shake_hands(struct session *session, const struct settings *settings, int capture_fd,
		uint32_t headroom);

/* Opens the packet sockets for QP1 that a MESSAGE_LEND_FRAMES takes. Returns 0 or an errno. */
int open_frames(uint32_t ifindex, struct fd_list *fds);
