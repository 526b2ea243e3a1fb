/* Finds the hop of a lab's fabric at which packets stay. Each gives a sentence, or NULL. */
#pragma once
#include "cli/why/words.h"
#include "wire/route.h"

/* One direction between two hosts. `to` is NULL if no host has that address. */
struct leg {
	const struct surveyed_host *from, *to;
	uint32_t rail;
	struct route route; /* in a subnet, a `dlid` of 0 stands for that of `to` */
	uint32_t src_qp, dest_qp;
	uint32_t payload;
	bool urgent; /* a request is at stake, so a link that loses only a part is named too */
};

const char *obstacle_on_leg(const struct leg *leg, char *text);

/* The switch that a host's cable leads to is down. */
const char *obstacle_at_leaf(const struct surveyed_host *host, uint32_t rail, char *text);
