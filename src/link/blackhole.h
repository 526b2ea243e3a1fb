/* The link of a QP whose address leads nowhere: its packets are counted, explained and dropped. */
#pragma once
#include "base/counters.h"
#include "base/limits.h"
#include "link/link.h"

struct blackhole {
	struct link link;
	struct counters *counters;
	uint8_t payload[MAX_MTU]; /* written, and never read */
};

void blackhole_init(struct blackhole *hole, struct counters *counters);
