/* Tells a dump's own lines from the prose around them, and reads their fields. */
#include "fabric/dump_line.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/identity.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define GUID_DIGITS 16

/* Each of these moves past spaces and what it reads, or returns false. */

static bool take(const char **at, const char *word)
{
	*at += strspn(*at, " ");
	if (strncasecmp(*at, word, strlen(word)) != 0)
		return false;
	*at += strlen(word);
	return true;
}

static bool take_number(const char **at, int base, uint64_t *value)
{
	char digits[GUID_DIGITS + 1];

	take(at, base == 16 ? "0x" : "");

	size_t length = strspn(*at, base == 16 ? HEX_DIGITS : DIGITS);

	if (!length || length > GUID_DIGITS)
		return false;
	snprintf(digits, sizeof(digits), "%.*s", (int)length, *at);
	*value = strtoull(digits, NULL, base);
	*at += length;
	return true;
}

static bool take_id(const char **at, char id[NODE_NAME_SIZE + 1])
{
	if (!take(at, "\""))
		return false;

	size_t length = strcspn(*at, "\"");

	snprintf(id, NODE_NAME_SIZE + 1, "%.*s", (int)length, *at);
	*at += length;
	return length && length <= NODE_NAME_SIZE && take(at, "\"");
}

/* There need not be one. */
static bool take_port_guid(const char **at, uint64_t *guid)
{
	return !take(at, "(") || (take_number(at, 16, guid) && take(at, ")"));
}

/* As in [13][ext 2](2c90300001235), where the second number is that on a chassis. */
static bool take_port(const char **at, uint64_t *number, uint64_t *guid)
{
	return take(at, "[") && take_number(at, 10, number) && take(at, "]") &&
	       (!take(at, "[ext") || (take_number(at, 10, &(uint64_t){ 0 }) && take(at, "]"))) &&
	       take_port_guid(at, guid);
}

uint64_t guid_in_id(const char *id)
{
	uint64_t guid;

	return (take(&id, "S-") || take(&id, "H-")) && strlen(id) == GUID_DIGITS &&
			       take_number(&id, 16, &guid) && !*id
		       ? guid
		       : 0;
}

static bool refuse_line(struct dump_line *line, const char *problem)
{
	line->kind = LINE_BAD;
	line->problem = problem;
	return true;
}

/* The next three return false for a line of another kind. */

static bool read_attribute(struct dump_line *line, const char *at)
{
	static const struct {
		const char *name;
		enum line_kind kind;
		uint64_t most;
	} attributes[] = { { "vendid", LINE_VENDOR, 0xffffff },
			   { "devid", LINE_PART, UINT16_MAX },
			   { "sysimgguid", LINE_SYSTEM_GUID, UINT64_MAX },
			   { "switchguid", LINE_NODE_GUID, UINT64_MAX },
			   { "caguid", LINE_NODE_GUID, UINT64_MAX } };

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
		if (!take(&at, attributes[i].name))
			continue;
		if (!take(&at, "="))
			return false;
		line->kind = attributes[i].kind;
		if (!take_number(&at, 16, &line->value) || line->value > attributes[i].most ||
		    !take_port_guid(&at, &line->port_guid) || (!strchr(" #", *at) && at[-1] != ' '))
			refuse_line(line, "its value is no hexadecimal number, or is too large");
		return true;
	}
	return false;
}

/* A description may have quotes of its own. */
static void read_description(struct dump_line *line, const char *at)
{
	line->is_short = true;
	if (!take(&at, "#") || !take(&at, "\""))
		return;

	const char *end = strrchr(at, '"');

	line->is_short = !end;
	if (end)
		snprintf(line->description, sizeof(line->description), "%.*s", (int)(end - at), at);
	else
		refuse_line(line, "the description has no closing quote");
}

static bool read_node(struct dump_line *line, const char *at)
{
	bool is_switch = take(&at, "Switch"), is_router = !is_switch && take(&at, "Rt");

	if ((!is_switch && !is_router && !take(&at, "Ca") && !take(&at, "Hca")) ||
	    !take_number(&at, 10, &line->value))
		return false;
	if (!take_id(&at, line->id))
		return *line->id &&
		       refuse_line(line, "the node's name is too long, or has no closing quote");
	at += strspn(at, " ");
	if (*at && *at != '#' && !guid_in_id(line->id))
		return false;
	if (is_router)
		return refuse_line(line,
				   "a lab has no routers; take this one out, with its cables");
	if (!line->value || line->value > MAX_SWITCH_PORTS)
		return refuse_line(line, "a node has from 1 to 254 ports");
	line->kind = is_switch ? LINE_SWITCH : LINE_CARD;
	read_description(line, at);
	return true;
}

static uint8_t width_of(uint64_t lanes)
{
	for (uint8_t width = PORT_WIDTH_1X; width <= PORT_WIDTH_2X; width *= 2)
		if (port_lanes(width) == lanes)
			return width;
	return 0;
}

/* As in 4xEDR. An ibnetdiscover that is older than the link prints 4x???. */
static void read_rate(struct dump_line *line, uint64_t lanes, const char *at)
{
	size_t length = strcspn(at, " ");

	line->width = width_of(lanes);
	for (uint16_t speed = PORT_SPEED_SDR; speed <= PORT_SPEED_XDR; speed *= 2)
		if (length == strlen(port_speed_name(speed)) &&
		    !strncasecmp(at, port_speed_name(speed), length))
			line->speed = speed;
	if (!line->width || (!line->speed && *at != '?'))
		refuse_line(line,
			    "a link is 1x, 2x, 4x, 8x or 12x, and from SDR to XDR, as in 4xEDR");
}

static void read_link(struct dump_line *line, const char *at)
{
	uint64_t lanes;

	line->is_short = true;
	/* This is ibsim's. */
	if (take(&at, "w=") && take_number(&at, 10, &lanes))
		line->width = width_of(lanes);

	const char *first_quote = strchr(at, '"');

	if (first_quote && first_quote == strrchr(at, '"'))
		return;
	for (at = first_quote ? strrchr(at, '"') + 1 : at; *at; at += strcspn(at, " ")) {
		if (take_number(&at, 10, &lanes) && lanes && (*at == 'x' || *at == 'X')) {
			line->is_short = false;
			read_rate(line, lanes, at + 1);
			return;
		}
	}
}

static bool read_port(struct dump_line *line, const char *at)
{
	bool names_guid = strstr(at, "S-") || strstr(at, "H-");

	if (*at != '[' || !strspn(at + 1, DIGITS))
		return false;
	if (take_port(&at, &line->value, &line->port_guid) && take_id(&at, line->id) &&
	    take_port(&at, &line->peer_number, &line->peer_port_guid)) {
		line->kind = LINE_PORT;
		read_link(line, at);
		return true;
	}
	/* Footnotes and a shell's jobs begin in the same way. */
	line->is_short = names_guid && strchr(at - 1, '"');
	return (line->is_short || guid_in_id(line->id)) &&
	       refuse_line(line, "a port's line reads [PORT] \"NODE\"[PORT]");
}

static bool read_any(struct dump_line *line, const char *text)
{
	*line = (struct dump_line){ .kind = LINE_PROSE };
	return read_attribute(line, text) || read_node(line, text) || read_port(line, text);
}

struct dump_line dump_line_parse(const char *text)
{
	size_t word = strcspn(text, " #");
	struct dump_line line;

	/* pdsh and its like put the host's name in front. */
	if (read_any(&line, text) || (word && text[word - 1] == ':' &&
				      read_any(&line, text + word + strspn(text + word, " "))))
		return line;
	return (struct dump_line){ .kind = LINE_PROSE };
}
