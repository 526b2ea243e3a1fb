/* Gathers a dump's lines into nodes, and checks that the two ends of each cable agree. */
#include "fabric/dump_read.h"

#include <stdarg.h>
#include <stdio.h>

#include "fabric/dump_line.h"
#include "fabric/dump_text.h"

/* A mail breaks a long line into at most so many. */
#define MAX_PIECES 3

bool dump_refuse(struct dump *dump, uint32_t line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(dump->problem, sizeof(dump->problem), format, arguments);
	va_end(arguments);
	dump->problem_line = line;
	return false;
}

static struct dump_node *find_node(struct dump *dump, const char *id)
{
	for (uint32_t i = 0; i < dump->node_count; i++)
		if (!strcasecmp(dump->nodes[i].id, id))
			return &dump->nodes[i];
	return NULL;
}

static bool add_node(struct dump *dump, const struct dump_line *line, uint32_t at)
{
	struct dump_node *node = &dump->nodes[dump->node_count];
	const struct dump_node *twin = find_node(dump, line->id);
	uint64_t guid = guid_in_id(line->id);

	if (twin)
		return dump_refuse(dump, at, "line %u has described \"%s\" already; keep one dump",
				   twin->line, line->id);
	node->is_switch = line->kind == LINE_SWITCH;
	if (node->is_switch && dump->switch_count++ == MAX_SWITCHES)
		return dump_refuse(dump, at, "a lab has at most %d switches", MAX_SWITCHES);
	if (++dump->node_count - dump->switch_count > MAX_FABRIC_HOSTS)
		return dump_refuse(dump, at, "a lab has at most %d hosts", MAX_FABRIC_HOSTS);
	if (guid && node->facts.guid && guid != node->facts.guid)
		return dump_refuse(dump, at, "the GUID above it is 0x%llx, and not that of \"%s\"",
				   (unsigned long long)node->facts.guid, line->id);
	node->line = at;
	node->facts.guid |= guid;
	node->facts.port_count = (uint8_t)line->value;
	memcpy(node->id, line->id, sizeof(node->id));
	memcpy(node->facts.name, *line->description || guid ? line->description : line->id,
	       sizeof(node->facts.name));
	return true;
}

static bool add_end(struct dump *dump, const struct dump_line *line, uint32_t at)
{
	if (!dump->node_count)
		return dump_refuse(dump, at, "this port has no Switch or Ca line above it");

	struct dump_node *node = &dump->nodes[dump->node_count - 1];

	if (!line->value || line->value > node->facts.port_count)
		return dump_refuse(dump, at, "\"%s\" has ports 1 to %u, and no port %llu", node->id,
				   node->facts.port_count, (unsigned long long)line->value);
	if (node->ends[line->value])
		return dump_refuse(dump, at, "line %u has given port %u of \"%s\" a cable already",
				   dump->ends[node->ends[line->value]].line, (uint32_t)line->value,
				   node->id);
	if (!node->is_switch && dump->host_count++ == MAX_FABRIC_HOSTS)
		return dump_refuse(
			dump, at, "a lab has at most %d hosts, and each cabled port of a Ca is one",
			MAX_FABRIC_HOSTS);
	if (dump->end_count == MAX_FABRIC_PORTS)
		return dump_refuse(dump, at, "a lab has at most %d ports", MAX_FABRIC_PORTS);
	if (!line->peer_number || line->peer_number > MAX_SWITCH_PORTS)
		return dump_refuse(dump, at, "\"%s\" has no port %llu", line->id,
				   (unsigned long long)line->peer_number);

	struct dump_end *end = &dump->ends[++dump->end_count];

	*end = (struct dump_end){ .guid = line->port_guid,
				  .peer_guid = line->peer_port_guid,
				  .line = at,
				  .node = (uint16_t)(dump->node_count - 1),
				  .speed = line->speed,
				  .width = line->width,
				  .number = (uint8_t)line->value,
				  .peer_number = (uint8_t)line->peer_number };
	memcpy(end->peer_id, line->id, sizeof(end->peer_id));
	node->ends[end->number] = (uint16_t)dump->end_count;
	return true;
}

static bool add_line(struct dump *dump, const struct dump_line *line, uint32_t at)
{
	struct dump_node *next = &dump->nodes[dump->node_count];

	switch (line->kind) {
	case LINE_PROSE:
		break;
	case LINE_BAD:
		return dump_refuse(dump, at, "%s", line->problem);
	case LINE_VENDOR:
		next->facts.vendor = (uint32_t)line->value;
		next->has_vendor = true;
		break;
	case LINE_PART:
		next->facts.part = (uint16_t)line->value;
		next->has_part = true;
		break;
	case LINE_SYSTEM_GUID:
		next->facts.system_guid = line->value;
		break;
	case LINE_NODE_GUID:
		next->facts.guid = line->value;
		next->facts.port_guid = line->port_guid;
		break;
	case LINE_SWITCH:
	case LINE_CARD:
		return add_node(dump, line, at);
	case LINE_PORT:
		return add_end(dump, line, at);
	}
	return true;
}

/* Takes the lines that follow too, if they complete one that was broken. */
static struct dump_line read_whole(struct dump_text *text, const char *first)
{
	char whole[MAX_PIECES * DUMP_LINE_SIZE], next[DUMP_LINE_SIZE];
	struct dump_line line = dump_line_parse(first), longer = line;
	struct dump_text ahead = *text;
	int length = snprintf(whole, sizeof(whole), "%s", first);

	for (int pieces = 1; longer.is_short && pieces < MAX_PIECES; pieces++) {
		if (!dump_text_next(&ahead, next) || !*next ||
		    dump_line_parse(next).kind != LINE_PROSE)
			break;
		length += snprintf(whole + length, sizeof(whole) - (size_t)length, " %s", next);
		longer = dump_line_parse(whole);
		if (!longer.is_short && longer.kind != LINE_BAD) {
			*text = ahead;
			return longer;
		}
	}
	return line;
}

static bool find_peer(struct dump *dump, struct dump_end *end)
{
	const struct dump_node *own = &dump->nodes[end->node], *far = find_node(dump, end->peer_id);

	if (!far)
		return dump_refuse(dump, end->line,
				   "no line describes \"%s\"; is the dump cut short?",
				   end->peer_id);
	end->peer = far->ends[end->peer_number];

	const struct dump_end *peer = &dump->ends[end->peer];

	if (!end->peer)
		return dump_refuse(dump, end->line,
				   "\"%s\" on line %u has no cable at its port %u; list both ends",
				   far->id, far->line, end->peer_number);
	if (peer == end)
		return dump_refuse(dump, end->line, "this cable leads to its own port");
	if (peer->peer_number != end->number || strcasecmp(peer->peer_id, own->id) != 0)
		return dump_refuse(dump, end->line,
				   "line %u says that port %u of \"%s\" leads to port %u of \"%s\"",
				   peer->line, peer->number, far->id, peer->peer_number,
				   peer->peer_id);
	return true;
}

bool dump_read(struct dump *dump, const char *text, size_t size)
{
	struct dump_text rest = { .at = text, .end = text + size };
	char first[DUMP_LINE_SIZE];

	while (dump_text_next(&rest, first)) {
		uint32_t at = rest.line;
		struct dump_line line = read_whole(&rest, first);

		if (!add_line(dump, &line, at))
			return false;
	}
	if (!dump->node_count)
		return dump_refuse(
			dump, 0,
			"it has no line such as `Switch 36 \"S-...\"`; give what a plain `ibnetdiscover` prints");
	for (uint32_t i = 1; i <= dump->end_count; i++)
		if (!find_peer(dump, &dump->ends[i]))
			return false;
	return dump->host_count ||
	       dump_refuse(dump, 0, "it has no Ca with a cable, and so no host");
}
