/* How `urnic stat` puts its facts, in the table and in JSON alike. */
#pragma once
#include "client/snapshot.h"

const char *type_name(const struct qp_facts *qp);
const char *link_name(const struct qp_facts *qp);
/* An rdma_cm id's port space. */
const char *space_name(const struct object_facts *id);
/* What the devices' names begin with. */
const char *device_prefix(const struct snapshot *snapshot);

/* A program chooses its own name, and must not reach the terminal or the JSON's structure with it.
 */
void print_escaped(const char *text, bool json);

static inline bool is_plain(char byte)
{
	return byte >= ' ' && byte <= '~' && byte != '\\' && byte != '"';
}

static inline bool id_listens(const struct object_facts *id)
{
	return id->id.state == LISTED_ID_LISTEN;
}

static inline bool id_has_peer(const struct object_facts *id)
{
	return id->id.state == LISTED_ID_CONNECT || id->id.state == LISTED_ID_DISCONNECT;
}

/* The index of its device, or -1 for a listener on all. */
static inline int id_device(const struct object_facts *id)
{
	return __builtin_popcount(id->devices) == 1 ? __builtin_ctz(id->devices) : -1;
}

/* The order of a process's QPs, for qsort() and bsearch(). */
int by_qp_number(const void *a, const void *b);
