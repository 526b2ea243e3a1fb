/* The first half of fabric/dump.h: from the text to nodes whose ports have found their peers. */
#pragma once

#include "fabric/model.h"

#define DUMP_PROBLEM_SIZE 320

struct dump_node {
	struct fabric_node facts; /* what the dump does not give is 0 */
	char id[NODE_NAME_SIZE + 1];
	bool is_switch, has_vendor, has_part;
	uint32_t line;
	uint16_t ends[MAX_SWITCH_PORTS + 1]; /* by the port's number: its place in `ends`, or 0 */
};

/* A port with a cable. */
struct dump_end {
	uint64_t guid, peer_guid;
	char peer_id[NODE_NAME_SIZE + 1];
	uint32_t line;
	uint16_t node, peer; /* places in `nodes` and in `ends` */
	uint16_t speed;
	uint8_t width, number, peer_number;
	uint16_t port; /* its place in the fabric */
};

/* The parser's memory. Only the first two members are for the caller. */
struct dump {
	char problem[DUMP_PROBLEM_SIZE];
	uint32_t problem_line; /* 0 if it is with the whole text */

	uint32_t node_count, switch_count, end_count, host_count;
	struct dump_node nodes[MAX_FABRIC_HOSTS + MAX_SWITCHES + 1]; /* the next one is begun */
	struct dump_end ends[MAX_FABRIC_PORTS + 1];
	uint32_t lines[FIRST_SWITCH + MAX_SWITCHES]; /* by the fabric's node */
};

/* Notes what is wrong, and returns false. */
bool dump_refuse(struct dump *dump, uint32_t line, const char *format, ...) PRINTF(3);

bool dump_read(struct dump *dump, const char *text, size_t size);
