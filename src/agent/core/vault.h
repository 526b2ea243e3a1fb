/*
 * The vault keeps the agent's descriptors alive when it dies. It is a socket that every client
 * holds, with those descriptors queued in it: the shared memory, and the RoCE port's sockets, which
 * must not close while others of their group are in use. The next agent gets it from the first
 * client to return. In a lab, a depot holds the descriptors instead: see agent/core/depot.h.
 */
#pragma once
#include "base/base.h"

/* Each descriptor has a tag. The others are the ids of the records that describe them. */
#define VAULT_SHARED_STATE UINT32_MAX
#define VAULT_LEDGER (UINT32_MAX - 1)

/* Whether a client still holds the vault of an earlier agent. */
bool vault_exists(void);

/* Each returns 0 or an errno. The second takes over `fd`, and gives EBUSY while another agent has
 * it. */
int vault_create(void);
int vault_inherit(int fd);

/* The socket, for a client to hold; -1 before one of those calls. */
int vault_fd(void);

/* For a descriptor that may be the vault, since closing any of those drops our lock on it. */
void vault_close_copy(int fd);

/* Returns an inherited descriptor, which is now the caller's and stays in the vault; or -1. */
int vault_claim(uint32_t tag);
/* Ends the restoring: what nobody has claimed is of no more use. */
void vault_close_unclaimed(void);

/* The descriptor stays the caller's, who removes it before closing it. Returns 0 or an errno. */
int vault_add(uint32_t tag, int fd);
void vault_remove(uint32_t tag);
/* A removed descriptor stays open until this call, or the next vault_add(). */
int vault_store(void);

/* Each client locks the byte with its number, and the kernel frees that when the client ends. */
bool vault_is_kept_by(uint32_t client);
