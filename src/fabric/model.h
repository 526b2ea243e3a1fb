/*
 * A fabric: the hosts and switches of one rail, their ports, and the cables between those. It lies
 * in memory that all processes of a lab share, and has no lock. What changes after it is built may
 * be changed by any of them, atomically. Nothing in this folder makes a system call or reads a
 * clock.
 */
#pragma once

#include "base/counters.h"
#include "fabric/tables.h"
#include "fault/shape.h"

#define MAX_FABRIC_HOSTS 250
#define MAX_SWITCHES 128
#define MAX_FABRIC_PORTS 8192
#define NODE_NAME_SIZE 64
#define NODE_LABEL_SIZE 32
#define EXIT_WORDS 4 /* hold a bit for each port of a switch */

/* Host N is node N, and the switches follow. 0 is no node, and no port. */
#define FIRST_SWITCH (MAX_FABRIC_HOSTS + 1)

/* What waits to leave by a port, as the times that fabric/shaper.h keeps. */
struct port_queue {
	nanos busy_until;   /* when it will have sent all that it has been given */
	nanos fed_until;    /* when all that will have come in */
	nanos paused_until; /* by the other end of its link */
};

/* A host has only port 1. A switch's port 0 has no cable, and stands for the switch itself. */
struct fabric_port {
	uint16_t node;
	uint16_t peer; /* the port at the other end of its cable */
	uint8_t number;
	uint8_t width; /* with the codes of base/identity.h */
	uint16_t speed;

	uint8_t blocks;		     /* enum block: why this end keeps the link down */
	uint8_t state;		     /* enum ibv_port_state; only a subnet manager sets ARMED */
	uint32_t downs;		     /* as COUNT_LINK_DOWNED, but nobody can clear it */
	struct link_shape shape;     /* of what leaves by it */
	struct port_queue queues[2]; /* for the lossless classes, and for the lossy ones */
	nanos stopped_since;	     /* by a storm, as far as that is not counted yet; or 0 */
	uint32_t stranded;	     /* the packets that the storm has left in its queue */
	bool storms;		     /* it is the source of one */
	struct port_settings settings;
	struct counters counters; /* a host counts its traffic itself */
} OWN_LINE;

enum block {
	BLOCK_CUT = 1 << 0,	 /* `urnic fault` has pulled the cable */
	BLOCK_OFF = 1 << 1,	 /* the switch or the device is down */
	BLOCK_DISABLED = 1 << 2, /* by a subnet manager */
};

struct fabric_node {
	uint64_t guid, port_guid, system_guid;
	uint32_t vendor;
	uint16_t part;
	uint16_t first_port;	       /* the place of its port 0 */
	uint8_t port_count;	       /* without port 0 */
	char name[NODE_NAME_SIZE + 1]; /* its description */
	char label[NODE_LABEL_SIZE];   /* one word that no other node has, for commands and messages
					*/
};

struct fabric {
	uint32_t hosts, switches, ports_used;
	bool infiniband;
	/* Its one switch is only implied: it counts and pauses nothing, and a packet has the worse
	 * of its two links' delays and losses, not their sum. */
	bool flat;
	uint64_t lossy;	       /* a bit for each DSCP whose packets a full queue drops */
	uint32_t storms;       /* how many ports are the source of one */
	uint32_t link_changes; /* counts each link that has gone down or come up */
	struct fabric_node nodes[FIRST_SWITCH + MAX_SWITCHES];
	struct fabric_port ports[MAX_FABRIC_PORTS];

	/* Only on Ethernet: for each switch, its ports on the shortest ways to each other one. */
	uint64_t equal_exits[MAX_SWITCHES][MAX_SWITCHES][EXIT_WORDS];

	/* Only on InfiniBand. Their pages cost memory only once they are written. */
	struct host_tables host_tables[FIRST_SWITCH];
	struct switch_tables switch_tables[MAX_SWITCHES];
	struct lane_tables lane_tables[MAX_FABRIC_PORTS];
};

static inline bool node_is_switch(uint32_t node)
{
	return node >= FIRST_SWITCH;
}

/* The hosts in order, and then the switches; 0 after the last. */
static inline uint32_t fabric_next_node(const struct fabric *fabric, uint32_t node)
{
	node = node == fabric->hosts ? FIRST_SWITCH : node + 1;
	return node < FIRST_SWITCH + fabric->switches ? node : 0;
}

#define for_each_node(node, fabric) \
	for (uint32_t node = 1; node; node = fabric_next_node(fabric, node))

/* The place in `ports` of a node's port. */
static inline uint16_t fabric_port_at(const struct fabric *fabric, uint32_t node, uint32_t number)
{
	return (uint16_t)(fabric->nodes[node].first_port + number);
}

static inline struct fabric_port *fabric_port(struct fabric *fabric, uint32_t node, uint32_t number)
{
	return &fabric->ports[fabric_port_at(fabric, node, number)];
}

/* The port that has a node's address. */
static inline struct fabric_port *fabric_end_port(struct fabric *fabric, uint32_t node)
{
	return fabric_port(fabric, node, !node_is_switch(node));
}

static inline struct switch_tables *fabric_switch(struct fabric *fabric, uint32_t node)
{
	return &fabric->switch_tables[node - FIRST_SWITCH];
}

static inline bool fabric_port_is_up(const struct fabric_port *port)
{
	return load_relaxed(&port->state) > IBV_PORT_DOWN;
}

static inline void fabric_count(struct fabric_port *port, enum counter counter, uint64_t amount)
{
	__atomic_fetch_add(&port->counters.value[counter], amount, __ATOMIC_RELAXED);
}

/* A port has had to wait for the other end. InfiniBand does that by credits, and has no frames. */
static inline void fabric_count_pause(struct fabric *fabric, struct fabric_port *port,
				      uint64_t frames, uint64_t microseconds)
{
	fabric_count(port, COUNT_XMIT_WAIT, microseconds);
	if (fabric->infiniband)
		return;
	fabric_count(port, COUNT_PAUSES_RCV, frames);
	fabric_count(&fabric->ports[port->peer], COUNT_PAUSES_XMIT, frames);
}

/*
 * Building starts from zeros. These two return the new node, or 0 if there is no room. It has a
 * GUID of urnic's own, and 4X EDR ports. A host's name may stay empty, for that of its device.
 */
uint32_t fabric_add_host(struct fabric *fabric);
uint32_t fabric_add_switch(struct fabric *fabric, const char *name, uint32_t port_count);
/* Joins two free ports, by their places. */
void fabric_connect(struct fabric *fabric, uint16_t one, uint16_t other);
/* Makes a zeroed fabric like one that is built, with the GUIDs of another rail. */
void fabric_clone(struct fabric *to, const struct fabric *from, uint32_t rail);
/* Ends the building, and brings the links up. */
void fabric_power_on(struct fabric *fabric, bool infiniband);

/* Sets or clears a reason for a port to be down. Its link follows, at both ends. */
void fabric_block(struct fabric *fabric, struct fabric_port *port, enum block reason, bool on);
/* Takes a link down and up again. */
void fabric_retrain(struct fabric *fabric, struct fabric_port *port);
/* Turns a switch off, or on. It forgets all that a subnet manager has told it. */
void fabric_power_switch(struct fabric *fabric, uint32_t node, bool on);
