/* The multicast link: copies a datagram to each member lane on this host, and to the network. */
#pragma once

#include "link/shm/local.h"

struct multicast_link {
	struct link link;
	struct local_link *local;   /* for the members on this host */
	struct link *network;	    /* for all others */
	struct lane_id_set members; /* of the reserved packet's group */
	uint8_t payload[MAX_MTU];   /* of that packet */
};

void multicast_init(struct multicast_link *multicast, struct local_link *local,
		    struct link *network);
