/* Keeps each switch's equal ways to every other, and walks them. */
#include "fabric/ecmp.h"

#define UNREACHED UINT8_MAX

/* The switch, by its place among them, that a working link leads to; or -1. */
static int neighbour(const struct fabric *fabric, uint32_t node, uint32_t number)
{
	const struct fabric_port *port = &fabric->ports[fabric_port_at(fabric, node, number)];

	return fabric_port_is_up(port) ? fabric->ports[port->peer].node - FIRST_SWITCH : -1;
}

static void measure(const struct fabric *fabric, uint32_t goal, uint8_t distances[MAX_SWITCHES])
{
	uint8_t line[MAX_SWITCHES] = { (uint8_t)goal };

	memset(distances, UNREACHED, MAX_SWITCHES);
	distances[goal] = 0;
	for (uint32_t next = 0, count = 1; next < count; next++) {
		uint32_t node = FIRST_SWITCH + line[next];

		for (uint32_t number = 1; number <= fabric->nodes[node].port_count; number++) {
			int other = neighbour(fabric, node, number);

			if (other >= 0 && distances[other] == UNREACHED) {
				distances[other] = distances[line[next]] + 1;
				line[count++] = (uint8_t)other;
			}
		}
	}
}

static void find_routes_to(struct fabric *fabric, uint32_t goal)
{
	uint8_t distances[MAX_SWITCHES];

	measure(fabric, goal, distances);
	for (uint32_t own = 0; own < fabric->switches; own++) {
		uint32_t node = FIRST_SWITCH + own;
		uint64_t exits[EXIT_WORDS] = { 0 };

		for (uint32_t number = 1; number <= fabric->nodes[node].port_count; number++) {
			int other = neighbour(fabric, node, number);

			if (other >= 0 && distances[other] + 1 == distances[own])
				exits[number / 64] |= 1ULL << number % 64;
		}
		for (uint32_t word = 0; word < EXIT_WORDS; word++)
			store_relaxed(&fabric->equal_exits[own][goal][word], exits[word]);
	}
}

/* Another process may change a link meanwhile. Whoever writes last has then seen that. */
void ecmp_find_routes(struct fabric *fabric)
{
	uint32_t changes;

	do {
		changes = load_acquire(&fabric->link_changes);
		for (uint32_t goal = 0; goal < fabric->switches; goal++)
			find_routes_to(fabric, goal);
		full_fence();
	} while (load_relaxed(&fabric->link_changes) != changes);
}

/*
 * The flow draws a lot for each exit, and takes the highest. So a link that goes down or comes back
 * moves no flows but its own. Returns the port's place, or 0.
 */
static uint16_t choose_exit(const struct fabric *fabric, uint32_t node, uint32_t goal,
			    uint64_t flow)
{
	const uint64_t *exits = fabric->equal_exits[node - FIRST_SWITCH][goal - FIRST_SWITCH];
	uint64_t highest = 0;
	uint16_t chosen = 0;

	for (uint32_t word = 0; word < EXIT_WORDS; word++) {
		for (uint64_t left = load_relaxed(&exits[word]); left; left &= left - 1) {
			uint16_t out = fabric_port_at(fabric, node,
						      word * 64 + (uint32_t)__builtin_ctzll(left));
			uint64_t lot = next_random(&(uint64_t){ flow ^ out });

			if (lot >= highest) {
				highest = lot;
				chosen = out;
			}
		}
	}
	return chosen;
}

static enum path_end walk(const struct fabric *fabric, uint32_t to, uint64_t flow,
			  struct fabric_path *path)
{
	uint16_t last_exit = to ? fabric->ports[fabric_port_at(fabric, to, 1)].peer : 0;
	uint32_t goal = fabric->ports[last_exit].node;

	for (;;) {
		if (!fabric_port_is_up(&fabric->ports[path->last]))
			return PATH_LINK_DOWN;
		path->hops[path->count++] = path->last;
		path->last = fabric->ports[path->last].peer;

		uint32_t node = fabric->ports[path->last].node;

		if (node == to || !to)
			return PATH_ARRIVES;
		if (!node_is_switch(node) || !node_is_switch(goal) || path->count == MAX_HOPS)
			return PATH_NO_ROUTE;

		uint16_t out = node == goal ? last_exit : choose_exit(fabric, node, goal, flow);

		if (!out)
			return PATH_NO_ROUTE;
		path->last = out;
	}
}

void ecmp_forward(const struct fabric *fabric, uint32_t from, uint32_t to, uint64_t flow,
		  struct fabric_path *path)
{
	path->count = 0;
	path->last = fabric_port_at(fabric, from, 1);
	path->end = from == to ? PATH_ARRIVES : walk(fabric, to, flow, path);
}

void ecmp_flood(struct fabric *fabric, uint32_t from, uint64_t flow, uint32_t bytes)
{
	uint64_t crossed[MAX_FABRIC_PORTS / 64] = { 0 };
	struct fabric_path path;

	for (uint32_t to = 1; to <= fabric->hosts; to++) {
		uint32_t fresh = 0;

		ecmp_forward(fabric, from, to, flow, &path);
		for (uint32_t i = 0; !path.end && i < path.count; i++) {
			uint16_t out = path.hops[i];

			if (!(crossed[out / 64] >> out % 64 & 1))
				path.hops[fresh++] = out;
			crossed[out / 64] |= 1ULL << out % 64;
		}
		path.count = fresh;
		if (fresh)
			path_count(fabric, &path, bytes);
	}
}
