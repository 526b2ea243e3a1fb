/* The connection manager's port spaces, which all processes of the host share. */
#pragma once

#include "abi/protocol.h"
#include "base/table.h"

/* One id's hold on a port. */
struct binding {
	struct table_entry by_port; /* keyed by space and port */
	struct cm_address address;  /* may be a wildcard */
	bool listening;
};

/* Chooses a port if `address` has 0. Returns 0 or an errno. */
int binding_take(struct binding *binding, const struct cm_address *address);
/* Returns 0, or an errno if another binding shares the port. */
int binding_listen(struct binding *binding);
/* For a copy of an earlier agent's binding, which may be a zeroed one. */
void binding_restore(struct binding *binding);
/* Harmless on a zeroed binding. */
void binding_release(struct binding *binding);

/* The one that takes requests for this address, or NULL. */
struct binding *binding_find_listener(uint16_t space, const struct ip_endpoint *to);
