/*
 * The RoCE port of each interface that a client has opened. Its sockets form one group. Closing
 * one would renumber the rest, so the agent holds them all, lends them to lanes, and only appends.
 */
#pragma once

#include "agent/state.h"
#include "link/udp.h"

struct port {
	struct list node;
	uint32_t ifindex;
	uint32_t users;
	struct watch own; /* the first socket, which gets whatever is for no lane */
	uint32_t count;
	int fds[MAX_NETWORK_LANES + 1];
	uint16_t slots[MAX_NETWORK_LANES + 1]; /* 0 for a socket that is not lent */
};

/* `take` gets each packet that is for no lane. Returns the link that sends the agent's own. */
struct udp_link *ports_init(bool (*take)(struct link_sink *sink, const struct packet *packet));

/* Returns NULL with errno. */
struct port *port_get(uint32_t ifindex);
void port_put(struct port *port);

/* Returns a socket, which stays the port's, that gets the slot's packets; or -1 with errno. */
int port_lend(struct port *port, uint16_t slot);
void port_take_back(struct port *port, uint16_t slot);
