/* Walks the unicast and multicast forwarding tables. */
#include "fabric/forward.h"

static uint32_t lanes_in_use(const struct fabric_port *port)
{
	return 1U << (port_lanes_code(&port->settings) - 1);
}

/* Whether the packet can leave by `out`, having come in on the port with the number `entry`. */
static enum path_end try_link(const struct fabric *fabric, uint16_t out, uint8_t entry,
			      const struct local_header *header)
{
	const struct fabric_port *port = &fabric->ports[out];
	uint8_t mtu = load_relaxed(&port->settings.mtu);

	if (!fabric_port_is_up(port))
		return PATH_LINK_DOWN;
	if (header->management)
		return PATH_ARRIVES;
	if (load_relaxed(&port->state) != IBV_PORT_ACTIVE ||
	    load_relaxed(&fabric->ports[port->peer].state) < IBV_PORT_ARMED)
		return PATH_NOT_ACTIVE;

	uint8_t two_lanes = load_relaxed(
		&fabric->lane_tables[out].of_level[entry][header->sl % SERVICE_LEVELS / 2]);

	if ((uint32_t)(header->sl % 2 ? two_lanes & 15 : two_lanes >> 4) >= lanes_in_use(port))
		return PATH_NO_LANE;
	return mtu && header->payload > 128U << mtu ? PATH_TOO_LONG : PATH_ARRIVES;
}

/* The number of the port by which a switch sends on; or -1. */
static int exit_for(struct fabric *fabric, uint32_t node, uint16_t dlid)
{
	const struct switch_tables *tables = fabric_switch(fabric, node);
	int number = dlid && dlid < MULTICAST_LID && dlid <= load_relaxed(&tables->unicast_top)
			     ? load_relaxed(&tables->exits[dlid]) - 1
			     : -1;

	return number <= fabric->nodes[node].port_count ? number : -1;
}

static enum path_end walk(struct fabric *fabric, uint32_t node, const struct local_header *header,
			  struct fabric_path *path)
{
	for (uint8_t entry = 0;;) {
		const struct fabric_port *own = fabric_end_port(fabric, node);

		if (port_has_lid(own, header->dlid))
			return PATH_ARRIVES;

		int number =
			node_is_switch(node) ? exit_for(fabric, node, header->dlid) : !path->count;

		if (number <= 0)
			return number ? PATH_NO_ROUTE : PATH_WRONG_PORT;
		if (path->count == MAX_HOPS || number == entry)
			return PATH_LOOPS;
		path->last = fabric_port_at(fabric, node, (uint32_t)number);

		enum path_end end = try_link(fabric, path->last, entry, header);

		if (end)
			return end;
		path->hops[path->count++] = path->last;
		path->last = fabric->ports[path->last].peer;
		node = fabric->ports[path->last].node;
		entry = fabric->ports[path->last].number;
	}
}

void fabric_forward(struct fabric *fabric, uint32_t from, const struct local_header *header,
		    struct fabric_path *path)
{
	path->count = 0;
	path->last = fabric_port_at(fabric, from, !node_is_switch(from));
	path->end = walk(fabric, from, header, path);
}

void fabric_enter(struct fabric *fabric, uint32_t host, const struct local_header *header,
		  struct fabric_path *path)
{
	path->hops[0] = fabric_port_at(fabric, host, 1);
	path->end = try_link(fabric, path->hops[0], 0, header);
	path->count = !path->end;
	path->last = path->end ? path->hops[0] : fabric->ports[path->hops[0]].peer;
}

/* The switches that a multicast packet has reached, by the port at which it came in. */
struct flood {
	const struct local_header *header;
	uint32_t bytes;
	bool *reached;
	uint32_t count;
	uint16_t entries[MAX_SWITCHES];
	bool visited[MAX_SWITCHES];
};

/* Tables with a circle would repeat a packet for ever. Here a switch takes only its first copy. */
static void flood_link(struct fabric *fabric, struct flood *flood, uint16_t out, uint8_t entry)
{
	struct fabric_port *from = &fabric->ports[out], *to = &fabric->ports[from->peer];
	struct fabric_path link = { .end = try_link(fabric, out, entry, flood->header),
				    .last = out };

	if (!link.end)
		link.hops[link.count++] = out;
	path_count(fabric, &link, flood->bytes);
	if (link.end)
		return;
	fabric_count(from, COUNT_MULTICAST_XMIT, node_is_switch(from->node));
	fabric_count(to, COUNT_MULTICAST_RCV, node_is_switch(to->node));
	if (!node_is_switch(to->node)) {
		flood->reached[to->node] = true;
	} else if (!flood->visited[to->node - FIRST_SWITCH]) {
		flood->visited[to->node - FIRST_SWITCH] = true;
		flood->entries[flood->count++] = from->peer;
	}
}

void fabric_flood(struct fabric *fabric, uint32_t from, const struct local_header *header,
		  uint32_t bytes, bool reached[FIRST_SWITCH])
{
	struct flood flood = { .header = header, .bytes = bytes, .reached = reached };
	uint32_t group = (uint32_t)(header->dlid - MULTICAST_LID);

	memset(reached, false, FIRST_SWITCH);
	flood_link(fabric, &flood, fabric_port_at(fabric, from, 1), 0);
	for (uint32_t i = 0; i < flood.count && group < MAX_FABRIC_GROUPS; i++) {
		const struct fabric_port *entry = &fabric->ports[flood.entries[i]];
		const uint16_t *members = fabric_switch(fabric, entry->node)->groups[group];

		for (uint32_t out = 1; out <= fabric->nodes[entry->node].port_count; out++)
			if (out != entry->number &&
			    load_relaxed(&members[out / 16]) >> out % 16 & 1)
				flood_link(fabric, &flood, fabric_port_at(fabric, entry->node, out),
					   entry->number);
	}
}
