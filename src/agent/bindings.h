/* The connection manager's port spaces, which all processes of the host share. */
#pragma once

#include "abi/protocol.h"
#include "base/table.h"

struct binding {
	struct table_entry by_port;
	struct cm_address address;
	bool listening;
};

/* Chooses a port if `address` has 0. Returns 0 or an errno. */
int binding_take(struct binding *binding, const struct cm_address *address);
int binding_listen(struct binding *binding);
/* For a copy of an earlier agent's binding, which may be a zeroed one. */
void binding_restore(struct binding *binding);
/* Harmless on a zeroed binding. */
void binding_release(struct binding *binding);

struct binding *binding_find_listener(uint16_t space, const struct ip_endpoint *to);
