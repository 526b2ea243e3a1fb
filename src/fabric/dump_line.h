/* One line of what ibnetdiscover prints, or of ibsim's shorter form of it. */
#pragma once

#include "fabric/model.h"

enum line_kind {
	LINE_PROSE, /* anything else */
	LINE_BAD,
	/* Those that come before their node's line. */
	LINE_VENDOR,
	LINE_PART,
	LINE_SYSTEM_GUID,
	LINE_NODE_GUID,
	/* Switch 36 "S-0002c90300001234"  # "description" */
	LINE_SWITCH,
	LINE_CARD,
	/* [1](guid) "S-0002c90300001234"[5](guid)  # "description" lid 4 4xEDR */
	LINE_PORT,
};

/* What a line does not give is 0. */
struct dump_line {
	enum line_kind kind;
	const char *problem; /* of a bad one */
	bool is_short;	     /* its end may be on the next line */
	uint64_t value;	     /* after `=`; or the count of a node's ports, or a port's number */
	uint64_t port_guid;
	char id[NODE_NAME_SIZE + 1]; /* of the node, or of the one at the port's other end */
	char description[NODE_NAME_SIZE + 1];
	uint64_t peer_number, peer_port_guid;
	uint8_t width;
	uint16_t speed;
};

struct dump_line dump_line_parse(const char *text);

/* The GUID in an id such as S-0002c90300001234, or 0. */
uint64_t guid_in_id(const char *id);
