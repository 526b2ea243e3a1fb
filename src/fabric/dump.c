/* Numbers and names a dump's nodes, and checks that they make one fabric. */
#include "fabric/dump.h"

#include <stdio.h>

#include "base/identity.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

/* A host or a switch that is yet to be given its number. */
struct candidate {
	const struct dump_node *node;
	struct dump_end *end; /* a host's */
	uint64_t port_guid;
};

/* These are SHARP's engines inside switches. They should not push the real hosts aside. */
static bool is_aggregator(const struct dump_node *node)
{
	return strstr(node->facts.name, "Aggregation Node");
}

static bool comes_before(const struct candidate *one, const struct candidate *other)
{
	int order = is_aggregator(one->node) - is_aggregator(other->node);

	if (!order)
		order = strverscmp(one->node->facts.name, other->node->facts.name);
	return order ? order < 0 : one->port_guid < other->port_guid;
}

static void insert(struct candidate *sorted, uint32_t count, struct candidate next)
{
	for (; count && comes_before(&next, &sorted[count - 1]); count--)
		sorted[count] = sorted[count - 1];
	sorted[count] = next;
}

static uint32_t count_cables(const struct dump_node *node)
{
	uint32_t count = 0;

	for (uint32_t number = 1; number <= node->facts.port_count; number++)
		count += node->ends[number] != 0;
	return count;
}

/* Old dumps have none. The cards of that time counted up from their node's GUID. */
static uint64_t port_guid_of(const struct dump *dump, const struct dump_end *end)
{
	const struct dump_node *node = &dump->nodes[end->node];
	uint64_t given = end->guid ? end->guid : dump->ends[end->peer].peer_guid;

	if (given || !node->facts.guid)
		return given;
	return node->facts.guid + (count_cables(node) > 1 ? end->number : 0);
}

/* Only one of a card's hosts can have its node's GUID: the port that has it too, or the first. */
static bool keeps_node_guid(const struct dump *dump, const struct candidate *host)
{
	const struct dump_end *keeper = NULL;

	for (uint32_t number = 1; number <= host->node->facts.port_count; number++) {
		const struct dump_end *end = &dump->ends[host->node->ends[number]];

		if (end != dump->ends &&
		    (!keeper || port_guid_of(dump, end) == host->node->facts.guid))
			keeper = end;
	}
	return keeper == host->end;
}

static void describe(struct fabric_node *to, const struct dump_node *from, uint64_t guid,
		     uint64_t port_guid)
{
	to->guid = guid ? guid : to->guid;
	to->port_guid = port_guid ? port_guid : to->guid;
	to->system_guid = from->facts.system_guid ? from->facts.system_guid : to->guid;
	to->vendor = from->has_vendor ? from->facts.vendor : to->vendor;
	to->part = from->has_part ? from->facts.part : to->part;
	memcpy(to->name, from->facts.name, sizeof(to->name));
}

static void add_host(struct dump *dump, struct fabric *fabric, const struct candidate *host)
{
	uint32_t number = fabric_add_host(fabric);
	struct fabric_node *node = &fabric->nodes[number];
	char own_name[NODE_NAME_SIZE];

	describe(node, host->node,
		 keeps_node_guid(dump, host) ? host->node->facts.guid : host->port_guid,
		 host->port_guid);
	/* That of a lab's own host differs from rail to rail. */
	snprintf(own_name, sizeof(own_name), "%s urnic0", node->label);
	if (!strcmp(node->name, own_name))
		*node->name = '\0';
	host->end->port = fabric_port_at(fabric, number, 1);
	dump->lines[number] = host->end->line;
}

static void add_hosts(struct dump *dump, struct fabric *fabric)
{
	struct candidate hosts[MAX_FABRIC_HOSTS];
	uint32_t count = 0;

	for (struct dump_end *end = dump->ends + 1; end <= dump->ends + dump->end_count; end++)
		if (!dump->nodes[end->node].is_switch)
			insert(hosts, count++,
			       (struct candidate){ .node = &dump->nodes[end->node],
						   .end = end,
						   .port_guid = port_guid_of(dump, end) });
	for (uint32_t i = 0; i < count; i++)
		add_host(dump, fabric, &hosts[i]);
}

static bool add_switches(struct dump *dump, struct fabric *fabric)
{
	struct candidate switches[MAX_SWITCHES];
	uint32_t count = 0;

	for (const struct dump_node *node = dump->nodes; node < dump->nodes + dump->node_count;
	     node++)
		if (node->is_switch)
			insert(switches, count++,
			       (struct candidate){ .node = node, .port_guid = node->facts.guid });
	for (uint32_t i = 0; i < count; i++) {
		const struct dump_node *from = switches[i].node;
		uint32_t node = fabric_add_switch(fabric, "", from->facts.port_count);

		if (!node)
			return dump_refuse(dump, from->line,
					   "a lab has at most %d ports, with or without a cable",
					   MAX_FABRIC_PORTS);
		describe(&fabric->nodes[node], from, from->facts.guid, from->facts.port_guid);
		dump->lines[node] = from->line;
		for (uint32_t number = 1; number <= from->facts.port_count; number++)
			dump->ends[from->ends[number]].port = fabric_port_at(fabric, node, number);
	}
	return true;
}

static uint32_t mbps_of(const struct dump_end *end)
{
	return port_lanes(end->width) * MAX(port_lane_mbps(end->speed), 1);
}

/* A link that has retrained during the dump shows two rates. It gets the lower. */
static void add_cables(const struct dump *dump, struct fabric *fabric)
{
	for (uint32_t i = 1; i <= dump->end_count; i++) {
		const struct dump_end *one = &dump->ends[MIN(i, dump->ends[i].peer)];
		const struct dump_end *other = &dump->ends[one->peer];
		const struct dump_end *lower =
			!one->width || (other->width && mbps_of(other) < mbps_of(one)) ? other
										       : one;
		struct fabric_port *port = &fabric->ports[dump->ends[i].port];

		fabric_connect(fabric, one->port, other->port);
		port->width = lower->width ? lower->width : port->width;
		port->speed = lower->speed ? lower->speed : port->speed;
	}
}

static bool check_guids(struct dump *dump, const struct fabric *fabric)
{
	for_each_node(one, fabric) {
		for (uint32_t other = one; (other = fabric_next_node(fabric, other));) {
			const struct fabric_node *a = &fabric->nodes[one],
						 *b = &fabric->nodes[other];

			if (a->guid == b->guid || a->port_guid == b->port_guid)
				return dump_refuse(dump, MAX(dump->lines[one], dump->lines[other]),
						   "line %u has the GUID 0x%llx too",
						   MIN(dump->lines[one], dump->lines[other]),
						   (unsigned long long)(a->guid == b->guid
										? a->guid
										: a->port_guid));
		}
	}
	return true;
}

static bool check_ways(struct dump *dump, struct fabric *fabric)
{
	bool reached[FIRST_SWITCH + MAX_SWITCHES] = { [0] = true, [1] = true };
	uint16_t line[FIRST_SWITCH + MAX_SWITCHES] = { 1 };

	for (uint32_t next = 0, count = 1; next < count; next++) {
		for (uint32_t number = 1; number <= fabric->nodes[line[next]].port_count;
		     number++) {
			uint16_t other =
				fabric->ports[fabric_port(fabric, line[next], number)->peer].node;

			if (!reached[other])
				line[count++] = other;
			reached[other] = true;
		}
	}
	for_each_node(node, fabric)
		if (!reached[node])
			return dump_refuse(dump, dump->lines[node],
					   "no way through switches leads from here to line %u",
					   dump->lines[1]);
	return true;
}

/* The description if it is one word, or the name in a managed switch's "MF0;NAME:MODEL/U1". */
static void propose_label(const char *description, char label[NODE_LABEL_SIZE])
{
	bool is_managed = !strncmp(description, "MF0;", strlen("MF0;"));
	const char *word = description + (is_managed ? strlen("MF0;") : 0);
	size_t length = strspn(word, LETTERS DIGITS "_-.");
	bool is_hosts =
		!strncasecmp(word, "node", strlen("node")) && strspn(word + strlen("node"), DIGITS);

	if (word[length] != (is_managed ? ':' : '\0') || length >= NODE_LABEL_SIZE ||
	    !strspn(word, LETTERS) || is_hosts)
		length = 0;
	memcpy(label, word, length);
	label[length] = '\0';
}

static uint32_t count_label(char labels[][NODE_LABEL_SIZE], uint32_t count, const char *label)
{
	uint32_t found = 0;

	for (uint32_t i = 0; i < count; i++)
		found += !strcasecmp(labels[i], label);
	return found;
}

static void label_switches(struct fabric *fabric)
{
	struct fabric_node *switches = &fabric->nodes[FIRST_SWITCH];
	char proposed[MAX_SWITCHES][NODE_LABEL_SIZE];
	uint32_t number = 0;

	for (uint32_t i = 0; i < fabric->switches; i++)
		propose_label(switches[i].name, proposed[i]);
	for (uint32_t i = 0; i < fabric->switches; i++) {
		char *label = memcpy(switches[i].label, proposed[i], strlen(proposed[i]) + 1);

		if (*label && count_label(proposed, fabric->switches, label) == 1)
			continue;
		do
			snprintf(label, NODE_LABEL_SIZE, "switch%u", ++number);
		while (count_label(proposed, fabric->switches, label));
	}
}

bool dump_parse(struct dump *dump, struct fabric *fabric, const char *text, size_t size)
{
	if (!dump_read(dump, text, size))
		return false;
	add_hosts(dump, fabric);
	if (!add_switches(dump, fabric))
		return false;
	add_cables(dump, fabric);
	label_switches(fabric);
	return check_guids(dump, fabric) && check_ways(dump, fabric);
}
