/* Follows a directed route, out or back. */
#include "fabric/directed.h"

#include "wire/bytes.h"
#include "wire/port_attributes.h"

/* In bytes from the datagram's start. Each path has a port for each hop, from its second byte on.
 */
enum {
	AT_HOP_POINTER = 6,
	AT_FIRST_LID = 32,
	AT_LAST_LID = 34,
	AT_WAY_OUT = 128,
	AT_WAY_BACK = 192,
};

static uint32_t node_reached(const struct fabric *fabric, const struct fabric_path *path)
{
	return fabric->ports[path->last].node;
}

/* Extends the path by the tables. */
static void go_by_lid(struct fabric *fabric, uint16_t lid, struct fabric_path *path)
{
	struct local_header header = { .dlid = lid, .management = true };
	struct fabric_path rest;

	fabric_forward(fabric, node_reached(fabric, path), &header, &rest);
	if (path->count + rest.count > MAX_HOPS) {
		path->end = PATH_LOOPS;
		return;
	}
	memcpy(path->hops + path->count, rest.hops, rest.count * sizeof(*rest.hops));
	path->count += rest.count;
	path->end = rest.end;
	if (rest.count || rest.end)
		path->last = rest.last;
}

/* Extends it by one link. A host passes nothing on. */
static enum path_end go_by_port(const struct fabric *fabric, uint8_t number,
				struct fabric_path *path)
{
	uint32_t node = node_reached(fabric, path);

	if (!number || number > fabric->nodes[node].port_count || path->count == MAX_HOPS ||
	    (path->count && !node_is_switch(node)))
		return PATH_NO_ROUTE;
	path->last = fabric_port_at(fabric, node, number);
	if (!fabric_port_is_up(&fabric->ports[path->last]))
		return PATH_LINK_DOWN;
	path->hops[path->count++] = path->last;
	path->last = fabric->ports[path->last].peer;
	return PATH_ARRIVES;
}

static void follow(struct fabric *fabric, struct route *route, uint8_t *mad,
		   struct fabric_path *path)
{
	bool returns = get16(mad + MAD_STATUS) & STATUS_RETURNING;
	uint16_t near = get16(mad + (returns ? AT_LAST_LID : AT_FIRST_LID));
	uint16_t far = get16(mad + (returns ? AT_FIRST_LID : AT_LAST_LID));
	uint32_t hops = mad[MAD_HOP_COUNT];

	if (hops >= MAX_HOPS)
		path->end = PATH_LOOPS;
	else if (near != PERMISSIVE_LID)
		go_by_lid(fabric, route->dlid, path);
	for (uint32_t hop = 1; hop <= hops && !path->end; hop++) {
		path->end = go_by_port(
			fabric, returns ? mad[AT_WAY_BACK + hops + 1 - hop] : mad[AT_WAY_OUT + hop],
			path);
		if (!returns)
			mad[AT_WAY_BACK + hop] = fabric->ports[path->last].number;
	}
	mad[AT_HOP_POINTER] = returns ? 0 : (uint8_t)(hops + 1);
	if (path->end || far == PERMISSIVE_LID)
		return;
	route->slid =
		load_relaxed(&fabric_end_port(fabric, node_reached(fabric, path))->settings.lid);
	route->dlid = far;
	go_by_lid(fabric, far, path);
}

void fabric_direct(struct fabric *fabric, uint32_t from, struct route *route, uint8_t mad[MAD_SIZE],
		   struct fabric_path *path)
{
	struct local_header header = { .dlid = route->dlid,
				       .payload = MAD_SIZE,
				       .sl = route->sl,
				       .management = mad[MAD_CLASS] == CLASS_SUBNET };

	if (mad[MAD_CLASS] != CLASS_SUBNET_DIRECTED) {
		fabric_forward(fabric, from, &header, path);
		return;
	}
	path->end = PATH_ARRIVES;
	path->count = 0;
	path->last = fabric_port_at(fabric, from, !node_is_switch(from));
	follow(fabric, route, mad, path);
}
