/* The hostile network. It carries real frames, and misbehaves only during a storm. */
#pragma once

#include "link/link.h"
#include "world.h"

#define MAX_HOSTS 3

/* A host's place on the network. */
struct port {
	struct link link;
	struct link_caps caps;
	struct link_sink *sink;
	struct in6_addr address;
	struct list waiters;
	nanos full_until, dark_until;
	bool promised;	/* it has given a place. The filter asks twice, and gets the same answer. */
	uint32_t burst; /* how many more of its packets will be lost */
};

void network_begin(void);
void network_plug(struct port *port, uint8_t index, struct link_sink *sink);

/* A multicast group, whose members are all behind `port`. */
struct in6_addr network_group(const struct port *port, uint8_t number);

/* Chooses new faults, which last from now on for `duration`. */
void network_storm(nanos duration);
/* By this time the storm is over, and all that it delayed has arrived. */
nanos network_calm_at(void);

/* Sends without regard to whether the link is full. */
void network_send(struct port *from, const struct packet *packet);

/* Hands over one frame that is due. Returns false if there is none. */
bool network_deliver(void);
/* Wakes the senders of links that are no longer full. */
void network_resume(void);
/* NEVER if nothing is on its way or waits for room. */
nanos network_next(void);
