/*
 * The RoCE port of each interface that a client has opened. Its sockets form one group. Closing
 * one would renumber the rest, so the agent holds them all, lends them to lanes, and only appends.
 */
#pragma once

#include "agent/core/client.h"
#include "link/packet/ethernet.h"
#include "link/udp/udp.h"

struct port {
	struct list node;
	uint32_t ifindex;
	uint32_t users;	  /* clients and connections; the port closes with the last */
	bool restoring;	  /* it came from the ledger, with one use for that */
	struct input own; /* the first socket, which gets whatever is for no lane */
	/* Once a client has lent them: QP1's packet sockets. */
	struct input frames;
	int frames_sender;
	struct ethernet_interface interface;
	uint32_t count; /* of its UDP sockets; the arrays below have an entry for each */
	int fds[MAX_NETWORK_LANES + 1];
	uint16_t lanes[MAX_NETWORK_LANES + 1];	  /* 0 for a socket that is not lent */
	bool takes_frames[MAX_NETWORK_LANES + 1]; /* its lane reads a packet socket instead */
	record_id records[MAX_NETWORK_LANES + 1]; /* also the sockets' tags in the vault */
};

/* `take` gets each packet that is for no lane. */
void ports_init(bool (*take)(struct link_sink *sink, const struct packet *packet));
/* Sends one of QP1's packets to the network. */
void ports_send(const struct packet *packet, const uint8_t *payload);

/* The restored ports stay open until the second call, while their users are restored. */
void ports_restore(void);
void ports_end_restoring(void);

/* Returns when it is next due. */
nanos ports_run(void);

/* Whether the remaining sockets are better kept for processes that have none. */
bool ports_are_scarce(void);

/* Counts a user, and opens the port for the first. Returns NULL with errno. */
struct port *port_get(uint32_t ifindex);
void port_put(struct port *port); /* ignores NULL */

/* Returns a socket, which stays the port's, that gets the lane id's packets; or -1 with errno. */
int port_lend(struct port *port, uint16_t lane_id, bool takes_frames);
void port_take_back(struct port *port, uint16_t lane_id);

/* Takes back all of the lane's sockets, and closes its lane id. */
void client_close_lane(struct client *client, uint16_t lane_id);

/* Takes a sending and a receiving packet socket out of `fds`, unless it has some. Returns 0 or an
 * errno. */
int port_take_frames(struct port *port, struct fd_list *fds);

/* In a subnet, sends a packet to the host that its path has been found to reach. */
void ports_hand_over(uint32_t host, const struct packet *packet);
