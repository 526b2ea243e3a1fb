/* The way of one packet through a fabric. Its sender works that out, and plays every switch. */
#pragma once

#include "fabric/model.h"

#define MAX_HOPS 64

enum path_end {
	PATH_ARRIVES,
	PATH_LINK_DOWN,
	PATH_NO_ROUTE,
	PATH_LOSS,	 /* by the shape of the link */
	PATH_QUEUE_FULL, /* in a lossy class */
	PATH_STORM,	 /* it stays in a queue that a pause storm has stopped */
	/* The rest only on InfiniBand. */
	PATH_NOT_ACTIVE, /* the link is up, but no subnet manager has made it active */
	PATH_WRONG_PORT, /* the tables lead to a node that has another LID */
	PATH_LOOPS,
	PATH_NO_LANE,  /* the service level has no virtual lane there */
	PATH_TOO_LONG, /* for the link's MTU */
};

struct fabric_path {
	enum path_end end;
	uint16_t last;		 /* the port at which it arrives, or that drops it */
	uint32_t count;		 /* of the links that it crosses */
	uint16_t hops[MAX_HOPS]; /* the port by which it leaves on each */
};

/* Counts a packet of this size at each switch's port on its way, and where it is dropped. */
void path_count(struct fabric *fabric, const struct fabric_path *path, uint32_t bytes);

/* What is wrong at the port `last`, as in "its link is down". */
const char *path_problem(enum path_end end);
