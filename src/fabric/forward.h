/* InfiniBand's forwarding: a packet goes where the subnet manager's tables send it. */
#pragma once

#include "fabric/path.h"

/* What switches look at. */
struct local_header {
	uint16_t dlid;
	uint16_t payload; /* in bytes */
	uint8_t sl;
	bool management; /* it is for QP0, and so also crosses links that are not active */
};

/* Whether the LID is one of this end port's. */
static inline bool port_has_lid(const struct fabric_port *port, uint16_t lid)
{
	uint16_t base = load_relaxed(&port->settings.lid);

	return base && !((base ^ lid) >> load_relaxed(&port->settings.lmc));
}

/* The one of its LIDs that has these path bits. */
static inline uint16_t port_source_lid(const struct fabric_port *port, uint16_t bits)
{
	return load_relaxed(&port->settings.lid) |
	       lid_path_bits(bits, load_relaxed(&port->settings.lmc));
}

/* Finds the way from a node to a unicast LID. One of its own takes no link. */
void fabric_forward(struct fabric *fabric, uint32_t from, const struct local_header *header,
		    struct fabric_path *path);

/* The way across a host's own link, which is all that the copies of a multicast packet share. */
void fabric_enter(struct fabric *fabric, uint32_t host, const struct local_header *header,
		  struct fabric_path *path);

/*
 * Finds the other hosts that a multicast LID reaches, and counts the packet's `bytes` at each
 * switch. `reached` is indexed by the host.
 */
void fabric_flood(struct fabric *fabric, uint32_t from, const struct local_header *header,
		  uint32_t bytes, bool reached[FIRST_SWITCH]);
