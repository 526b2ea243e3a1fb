/* The agent's state. It has one thread, and so no lock. */
#pragma once

#include "base/list.h"
#include "control/protocol.h"
#include "link/board.h"

/* A descriptor that the loop watches. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch);
};

/* Returns 0 or an errno. Watching ends with watch_close(), which ignores an fd of -1. */
int watch_add(struct watch *watch, int fd, void (*ready)(struct watch *watch));
void watch_close(struct watch *watch);
/* Also reports when the descriptor can be written. */
void watch_writable(struct watch *watch, bool wanted);

/* Waits for one descriptor, and calls its handler. */
void watch_dispatch(nanos timeout);

struct client {
	struct list node;
	struct watch socket, death;
	int wake_fd; /* -1 until it has said hello */
	int cm_dscp;
	uint32_t port_count;
	struct port *ports[MAX_NETDEVS];
	uint32_t lane_count;
	uint16_t slots[MAX_LANES];
};

extern struct board *board;

/* Slot 0 is the agent's own. */
static inline struct counters *agent_counters(void)
{
	return &board->slots[0].counters;
}
