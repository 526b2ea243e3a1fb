/* The cables and switches of a lab's fabrics: their names, and the faults that they can have. */
#pragma once
#include "abi/lab_state.h"

/* Some cables of one node, on some rails. All rails have the same topology. */
struct cables {
	uint32_t node;
	uint32_t rails; /* a bit for each */
	bool whole;	/* the name was that of the node */
	uint32_t count;
	uint16_t ports[MAX_SWITCH_PORTS]; /* the node's ends of them */
};

#define ALL_RAILS UINT32_MAX

#define for_each_rail(fabric, set)                                                             \
	for (struct fabric *fabric = lab_fabrics; fabric < lab_fabrics + lab->rails; fabric++) \
		if ((set) >> (fabric - lab_fabrics) & 1)

/* Every port that has a cable. */
#define for_each_cabled(port, fabric)                               \
	for (struct fabric_port *port = (fabric)->ports;            \
	     port < (fabric)->ports + (fabric)->ports_used; port++) \
		if (port->peer)

/*
 * Reads HOST[:RAIL], SWITCH[:PORT] or NODE-NODE, where -railN may follow a name. Returns false
 * after a line on stderr.
 */
bool cables_named(const char *name, struct cables *cables);

#define PLACE_SIZE (NODE_LABEL_SIZE + 24)
/* The name by which that finds a port's cable on its rail, or with port 0 the switch. */
const char *place_name(const struct fabric *fabric, const struct fabric_port *port,
		       char text[PLACE_SIZE]);
#define PLACE(fabric, port) place_name(fabric, port, (char[PLACE_SIZE]){ 0 })

/* Whether a cable goes by this end's name: a host's, or else that of the earlier switch. */
bool names_its_cable(const struct fabric *fabric, const struct fabric_port *port);

static inline bool port_is_blocked(const struct fabric_port *port, enum block reason)
{
	return load_relaxed(&port->blocks) & reason;
}

/* These two change only the model. network_follow() does the rest. */
void cable_plug(struct fabric *fabric, struct fabric_port *port, bool in);
/* Running programs follow it once they have been told to rescan. */
void cable_shape(struct fabric *fabric, struct fabric_port *port, struct link_shape shape);
/* The same for every cable of the lab. */
void cables_shape_all(struct link_shape shape);
