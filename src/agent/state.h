/* The agent's state. It has one thread, and so no lock. */
#pragma once

#include "agent/outbox.h"
#include "link/board.h"

struct client {
	struct list node;
	struct watch socket, death;
	int wake_fd; /* -1 until it has said hello */
	int cm_dscp;
	uint32_t port_count;
	struct port *ports[MAX_NETDEVS];
	uint32_t lane_count;
	uint16_t slots[MAX_LANES];
	struct outbox outbox;
	struct list endpoints;
	uint32_t endpoint_count;
};

extern struct board *board;

/* Slot 0 is the agent's own. */
static inline struct counters *agent_counters(void)
{
	return &board->slots[0].counters;
}
