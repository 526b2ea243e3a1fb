/* Where packets go that cannot leave: they are counted, explained and dropped. */
#pragma once
#include "base/counters.h"
#include "base/limits.h"
#include "link/link.h"

struct blackhole {
	struct link link; /* for a QP whose address leads nowhere */
	struct counters *counters;
	uint8_t bin[MAX_TSO + MAX_TSO_HEADER];
};

void blackhole_init(struct blackhole *end, struct counters *counters);

/* Leads a link's packets here. QPs keep their pointer to it, and an uncut link pays nothing. */
void link_cut(struct link *link, struct blackhole *end);
