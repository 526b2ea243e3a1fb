/* The connection manager's port spaces, which all processes of the host share. */
#pragma once

#include "abi/protocol.h"
#include "base/table.h"

/* One id's claim to a port. */
struct binding {
	struct table_entry by_port; /* keyed by space and port */
	struct cm_address address;  /* may be a wildcard */
	struct ip_endpoint peer;    /* zeroed unless it was known when the port was chosen */
	bool listening;
};

/*
 * Linux sees more conflicts than there are: to it a loopback address is a wildcard. Such a conflict
 * is left in the command's `linux_error`, and with `as_linux` it is refused too.
 */

/* Chooses a port if the command's address has 0. Returns 0 or an errno. */
int binding_take(struct binding *binding, struct message_cm *command, bool as_linux);
/* Returns 0, or an errno if another binding shares the port. */
int binding_listen(struct binding *binding, struct message_cm *command, bool as_linux);
/* For a copy of an earlier agent's binding, which may be a zeroed one. */
void binding_restore(struct binding *binding);
/* Harmless on a zeroed binding. */
void binding_release(struct binding *binding);

/* The one that takes requests for this address, or NULL. */
struct binding *binding_find_listener(uint16_t space, const struct ip_endpoint *to);
