/* Finds cables by the names that people type, and changes both their ends alike. */
#include "cli/lab/cables.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/lab/hosts.h"

#define MAX_NAME 200

enum outcome {
	UNKNOWN,
	FOUND,
	REFUSED, /* after a line on stderr */
};

static bool has_guid(const struct fabric_node *node, const char *text)
{
	char *end;

	if (strncasecmp(text, "0x", 2) != 0 && strncasecmp(text, "S-", 2) != 0)
		return false;
	return strtoull(text + 2, &end, 16) == node->guid && !*end;
}

/* A switch goes by its label, its GUID, or a description that no other has. */
static uint32_t find_node(const char *text, size_t length)
{
	char copy[MAX_NAME + 1];
	uint32_t described = 0, alike = 0;

	snprintf(copy, sizeof(copy), "%.*s", (int)length, text);

	const char *name = text_trim(copy);
	uint32_t host = host_find(name);

	if (host || lab_fabrics->flat)
		return host;
	for (uint32_t i = FIRST_SWITCH; i < FIRST_SWITCH + lab_fabrics->switches; i++) {
		const struct fabric_node *node = &lab_fabrics->nodes[i];

		if (text_is(name, node->label) || has_guid(node, name))
			return i;
		if (*name && text_is(name, node->name) && !alike++)
			described = i;
	}
	return alike == 1 ? described : 0;
}

/* With `other` 0, to any node. */
static void take_cables_to(struct cables *cables, uint32_t other)
{
	for (uint32_t number = 1; number <= lab_fabrics->nodes[cables->node].port_count; number++) {
		uint16_t at = fabric_port_at(lab_fabrics, cables->node, number);
		uint16_t peer = lab_fabrics->ports[at].peer;

		if (peer && (!other || lab_fabrics->ports[peer].node == other))
			cables->ports[cables->count++] = at;
	}
}

/* A rail goes by its number, which ends the names of its interface and its device too. */
static enum outcome take_rail(struct cables *cables, const char *text)
{
	/* The first digit of mlx5_1 is not it. */
	const char *end = strrchr(text, '_') ?: text;
	long rail;

	if (!text_read_number(end + strcspn(end, "-0123456789"), 0, lab->rails - 1, &rail)) {
		log_line("there is no rail '%.60s'; this lab's are numbered from 0 to %u", text,
			 lab->rails - 1);
		return REFUSED;
	}
	cables->rails = 1U << rail;
	return FOUND;
}

static enum outcome take_port(struct cables *cables, const char *text)
{
	const struct fabric_node *node = &lab_fabrics->nodes[cables->node];
	long number;

	if (!text_read_number(text, 1, node->port_count, &number)) {
		log_line("%s has no port '%.60s'; its ports are numbered from 1 to %u", node->label,
			 text, node->port_count);
		return REFUSED;
	}
	if (!fabric_port(lab_fabrics, cables->node, (uint32_t)number)->peer) {
		log_line("port %ld of %s has no cable", number, node->label);
		return REFUSED;
	}
	cables->ports[cables->count++] =
		fabric_port_at(lab_fabrics, cables->node, (uint32_t)number);
	return FOUND;
}

static enum outcome take_pair(struct cables *cables, const char *name)
{
	for (const char *dash = name; (dash = strchr(dash, '-')); dash++) {
		uint32_t other = find_node(dash + 1, strlen(dash + 1));

		cables->node = find_node(name, (size_t)(dash - name));
		if (!cables->node || !other)
			continue;
		take_cables_to(cables, other);
		if (cables->count)
			return FOUND;
		log_line("no cable joins %s and %s", lab_fabrics->nodes[cables->node].label,
			 lab_fabrics->nodes[other].label);
		return REFUSED;
	}
	return UNKNOWN;
}

static enum outcome take(struct cables *cables, const char *name)
{
	const char *colon = strrchr(name, ':');

	cables->node = find_node(name, strlen(name));
	cables->whole = cables->node;
	if (!cables->node && colon)
		cables->node = find_node(name, (size_t)(colon - name));
	if (!cables->node)
		return take_pair(cables, name);
	if (!cables->whole && node_is_switch(cables->node))
		return take_port(cables, colon + 1);
	take_cables_to(cables, 0);
	return cables->whole ? FOUND : take_rail(cables, colon + 1);
}

/* A real switch may have such a word in its own name, so this is tried second. */
static enum outcome take_with_rail(struct cables *cables, char *name)
{
	char *suffix = NULL, number[8];

	for (char *next = name; (next = strcasestr(next, RAIL_SUFFIX)); next++)
		suffix = next;
	if (!suffix)
		return UNKNOWN;

	const char *digits = suffix + strlen(RAIL_SUFFIX);
	size_t length = strspn(digits, "0123456789");

	if (!length || length >= sizeof(number))
		return UNKNOWN;
	snprintf(number, sizeof(number), "%.*s", (int)length, digits);
	memmove(suffix, digits + length, strlen(digits + length) + 1);
	return take_rail(cables, number) == FOUND ? take(cables, name) : REFUSED;
}

bool cables_named(const char *name, struct cables *cables)
{
	char copy[MAX_NAME + 1];

	*cables = (struct cables){ .rails = ALL_RAILS };
	snprintf(copy, sizeof(copy), "%s", name);

	enum outcome outcome = take(cables, copy) ?: take_with_rail(cables, copy);

	if (!outcome && lab_fabrics->flat)
		log_line("there is no host '%.*s'; this lab has node1 to " HOST_NAME
			 ", and without --topology no switches",
			 (int)MIN(strcspn(name, ":"), 60), name, lab->hosts);
	else if (!outcome)
		log_line(
			"there is no host, switch or link '%.60s'; give a name such as node1, %s or %s:1, as `urnic stat` shows them",
			name, lab_fabrics->nodes[lab_fabrics->switches ? FIRST_SWITCH : 1].label,
			lab_fabrics->nodes[lab_fabrics->switches ? FIRST_SWITCH : 1].label);
	return outcome == FOUND;
}

const char *place_name(const struct fabric *fabric, const struct fabric_port *port,
		       char text[PLACE_SIZE])
{
	const char *label = fabric->nodes[port->node].label;
	uint32_t rail = (uint32_t)(fabric - lab_fabrics) % MAX_RAILS;
	char suffix[8] = "";

	if (lab->rails > 1)
		snprintf(suffix, sizeof(suffix), RAIL_SUFFIX "%u", rail);
	if (!node_is_switch(port->node))
		snprintf(text, PLACE_SIZE, "%s:%u", label, rail);
	else if (port->number)
		snprintf(text, PLACE_SIZE, "%s%s:%u", label, suffix, port->number);
	else
		snprintf(text, PLACE_SIZE, "%s%s", label, suffix);
	return text;
}

bool names_its_cable(const struct fabric *fabric, const struct fabric_port *port)
{
	const struct fabric_port *peer = &fabric->ports[port->peer];

	return port->node == peer->node ? port < peer : port->node < peer->node;
}

static void plug_end(struct fabric *fabric, struct fabric_port *port, bool in)
{
	fabric_block(fabric, port, BLOCK_CUT, !in);
	if (in && !node_is_switch(port->node))
		store_relaxed(&lab->crashed[port->node], false);
}

void cable_plug(struct fabric *fabric, struct fabric_port *port, bool in)
{
	plug_end(fabric, port, in);
	plug_end(fabric, &fabric->ports[port->peer], in);
}

static void shape_end(struct fabric_port *port, struct link_shape shape)
{
	store_relaxed(&port->shape.rate, shape.rate);
	store_relaxed(&port->shape.delay, shape.delay);
	store_relaxed(&port->shape.loss, shape.loss);
}

void cable_shape(struct fabric *fabric, struct fabric_port *port, struct link_shape shape)
{
	shape_end(port, shape);
	shape_end(&fabric->ports[port->peer], shape);
	/* It stays set, since packets may still be on their way. */
	if (shape.rate || shape.delay || shape.loss)
		store_release(&lab->shaped, true);
}

void cables_shape_all(struct link_shape shape)
{
	for_each_rail(fabric, ALL_RAILS)
		for_each_cabled(port, fabric)
			cable_shape(fabric, port, shape);
}
