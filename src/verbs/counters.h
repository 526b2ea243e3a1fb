/* A set of flow counters. */
#pragma once

#include "verbs/objects.h"

struct flow_counters {
	struct ibv_counters ibv;
	struct object object;
	struct flow_totals totals; /* of all the flows that it has served */
	/* How often each total is attached at each index. They add up there. */
	struct {
		uint32_t packets, bytes;
	} points[MAX_FLOW_COUNTERS];
	bool was_bound; /* a flow has named it */
};

#define to_counters(handle) container_of(handle, struct flow_counters, ibv)
