/* The agent's state. It has one thread, and so no lock. */
#pragma once

#include "abi/shared_state.h"
#include "agent/ledger.h"
#include "agent/outbox.h"

struct client {
	struct list node;
	struct watch socket; /* closed while it is absent: a client of the last agent's that has yet
				to return */
	struct watch death;
	record_id record;
	int commands_fd;
	uint32_t number; /* unlike a pid, never used again */
	struct message_hello hello;
	struct port_info info;	  /* empty unless it listens, and has several devices */
	struct cm_filter *filter; /* may be NULL */
	uint32_t umad_count;
	uint32_t port_count;
	struct port *ports[MAX_NETDEVS];
	uint32_t lane_count;
	uint16_t lanes[MAX_LANES];
	struct outbox outbox;
	struct list endpoints;
	uint32_t endpoint_count;
	bool may_repeat; /* its next command may be one that the last agent carried out */
};

extern struct shared_state *shared;
extern struct list clients; /* in the order of their numbers */

/* What the agent has counted for a device, and what its closed lanes had. */
struct counters *device_counters(uint32_t device);

static inline bool device_is_down(uint32_t device)
{
	return device < MAX_DEVICES && shared->down >> device & 1;
}

/* NULL if there is none with this number. */
struct client *client_find(uint32_t number);

/* Whether the client has opened the way that the route takes. */
bool client_may_use(const struct client *client, const struct route *route);
