/* Walks a path as its packets do, and says what stands in their way. */
#include "cli/why/hops.h"

#include <stdio.h>

#include "abi/lab_paths.h"
#include "cli/lab/cables.h"
#include "fabric/ecmp.h"
#include "fabric/forward.h"
#include "fabric/storm.h"

/* With less, a request seldom runs out of retries. */
#define HEAVY_LOSS (ALWAYS / 4)
/* With less, a request moves while it is being watched. */
#define LONG_DELAY SECOND

/* The switch at the other end of a port's cable, by its port 0, if that is down. */
static const struct fabric_port *dead_switch_at(struct fabric *fabric,
						const struct fabric_port *port)
{
	uint32_t node = fabric->ports[port->peer].node;

	return node_is_switch(node) && port_is_blocked(fabric_end_port(fabric, node), BLOCK_OFF)
		       ? fabric_end_port(fabric, node)
		       : NULL;
}

const char *obstacle_at_leaf(const struct surveyed_host *host, uint32_t rail, char *text)
{
	struct fabric *fabric = &lab_fabrics[rail];
	const struct fabric_port *leaf =
		dead_switch_at(fabric, fabric_end_port(fabric, host->number));

	if (!leaf)
		return NULL;
	snprintf(text, WORDS_SIZE, "the switch %s is down, and %.100s is cabled to it.",
		 PLACE(fabric, leaf), HOST(host));
	return text;
}

static void walk(struct fabric *fabric, const struct leg *leg, struct fabric_path *path)
{
	struct local_header header = { .dlid = leg->route.dlid,
				       .payload = (uint16_t)leg->payload,
				       .sl = leg->route.sl };

	if (!fabric->infiniband) {
		ecmp_forward(fabric, leg->from->number, leg->to ? leg->to->number : 0,
			     lab_flow(&leg->route, leg->src_qp, leg->dest_qp), path);
		return;
	}
	if (!header.dlid && leg->to)
		header.dlid = load_relaxed(&fabric_end_port(fabric, leg->to->number)->settings.lid);
	fabric_forward(fabric, leg->from->number, &header, path);
}

/* Of several, one on this very path. */
static const struct fabric_port *storm_source(struct fabric *fabric, const struct fabric_path *path)
{
	for (uint32_t i = 0; i < path->count; i++) {
		const struct fabric_port *next = &fabric->ports[fabric->ports[path->hops[i]].peer];

		if (load_relaxed(&next->storms))
			return next;
	}
	for_each_cabled(port, fabric)
		if (load_relaxed(&port->storms))
			return port;
	return NULL;
}

/* Ends the path where a storm or a loss stops most packets, if one does. */
static void find_hindrance(const struct fabric *fabric, const struct leg *leg,
			   struct fabric_path *path)
{
	bool lossy = fabric->lossy >> (leg->route.traffic_class >> 2) & 1;
	uint32_t stopped = lossy ? path->count : storm_find(fabric, path);

	for (uint32_t i = 0; i < path->count && !path->end; i++) {
		uint64_t loss = load_relaxed(&fabric->ports[path->hops[i]].shape.loss);

		if (i == stopped || loss >= (leg->urgent ? HEAVY_LOSS : ALWAYS)) {
			path->end = i == stopped ? PATH_STORM : PATH_LOSS;
			path->last = path->hops[i];
		}
	}
}

/* A flat rail's switch has no name, and a switch without a route has not chosen a port. */
static const char *name_place(struct fabric *fabric, const struct fabric_path *path, char *text)
{
	const struct fabric_port *port = &fabric->ports[path->last];

	if (fabric->flat && node_is_switch(port->node))
		port = &fabric->ports[port->peer];
	if (path->end == PATH_NO_ROUTE || path->end == PATH_LOOPS)
		return place_name(fabric, fabric_end_port(fabric, port->node), text);
	place_name(fabric, port, text);
	if (!fabric->flat && port->peer)
		snprintf(strchr(text, '\0'), NODE_LABEL_SIZE + 32, ", the port towards %s",
			 fabric->nodes[fabric->ports[port->peer].node].label);
	return text;
}

/* Of the links between switches that are down, one at that node, or else the first. */
static const struct fabric_port *cut_link(struct fabric *fabric, uint32_t node)
{
	const struct fabric_port *found = NULL;

	for_each_cabled(port, fabric)
		if (node_is_switch(port->node) && node_is_switch(fabric->ports[port->peer].node) &&
		    !fabric_port_is_up(port) &&
		    (!found || (port->node == node && found->node != node)))
			found = port;
	return found;
}

static const char *name_lack_of_route(struct fabric *fabric, uint32_t node, char *text)
{
	const struct fabric_port *cut = cut_link(fabric, node);

	if (!cut)
		return path_problem(PATH_NO_ROUTE);

	const struct fabric_port *dead =
		dead_switch_at(fabric, cut) ?: dead_switch_at(fabric, &fabric->ports[cut->peer]);

	snprintf(text, WORDS_SIZE, "%s, and the %s %.100s is down", path_problem(PATH_NO_ROUTE),
		 dead ? "switch" : "link at", PLACE(fabric, dead ?: cut));
	return text;
}

static const char *name_problem(struct fabric *fabric, const struct fabric_path *path, char *text)
{
	const struct fabric_port *port = &fabric->ports[path->last];
	const struct fabric_port *dead = dead_switch_at(fabric, port);
	const struct fabric_port *source = storm_source(fabric, path);

	if (path->end == PATH_NO_ROUTE)
		return name_lack_of_route(fabric, port->node, text);
	if (path->end == PATH_LINK_DOWN && dead)
		snprintf(text, WORDS_SIZE, "the switch %s is down", PLACE(fabric, dead));
	else if (path->end == PATH_STORM && source)
		snprintf(text, WORDS_SIZE, "a pause storm from %s has stopped it",
			 PLACE(fabric, source));
	else if (path->end == PATH_LOSS)
		snprintf(text, WORDS_SIZE, "its link loses %.3g%% of them",
			 100.0 * (double)load_relaxed(&port->shape.loss) / ALWAYS);
	else
		return path_problem(path->end);
	return text;
}

static const char *name_delay(struct fabric *fabric, const struct leg *leg,
			      struct fabric_path *path, char *text)
{
	for (uint32_t i = 0; i < path->count && leg->urgent; i++) {
		nanos delay = load_relaxed(&fabric->ports[path->hops[i]].shape.delay);

		if (delay < LONG_DELAY)
			continue;
		path->last = path->hops[i];
		snprintf(text, WORDS_SIZE,
			 "packets from %.100s wait at %.150s: its link delays them by %.3g s.",
			 HOST(leg->from), name_place(fabric, path, WORDS), (double)delay / SECOND);
		return text;
	}
	return NULL;
}

const char *obstacle_on_leg(const struct leg *leg, char *text)
{
	struct fabric *fabric = &lab_fabrics[leg->rail];
	struct fabric_path path;
	char goal[WORDS_SIZE];

	walk(fabric, leg, &path);
	find_hindrance(fabric, leg, &path);
	if (!path.end)
		return name_delay(fabric, leg, &path, text);
	if (leg->to)
		host_words(leg->to, goal);
	else if (fabric->infiniband)
		snprintf(goal, sizeof(goal), "LID %u", leg->route.dlid);
	else
		snprintf(goal, sizeof(goal), "%s", gid_text(&leg->route.dgid));
	snprintf(text, WORDS_SIZE, "packets from %.100s to %.100s end at %.150s: %.200s.",
		 HOST(leg->from), goal, name_place(fabric, &path, WORDS),
		 name_problem(fabric, &path, WORDS));
	return text;
}
