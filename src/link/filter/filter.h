/* A link in front of another, which applies --fault and --capture. Without them there is none. */
#pragma once
#include "base/counters.h"
#include "base/limits.h"
#include "base/timer.h"
#include "fault/dice.h"
#include "link/filter/capture.h"
#include "link/link.h"

/* What the taps of one lane share. Its owner's lock covers it. */
struct filter {
	const struct fault_rules *rules;
	struct dice *dice;
	struct capture *capture; /* may be NULL */
	struct timers *timers;
	struct counters *counters;
	struct link_sink *sink; /* told of room; may be NULL */

	bool down; /* the port is */
	struct held *pool;
	uint32_t pool_used; /* no entry past this was ever taken */
	struct list held, spare;
	struct list due; /* held long enough, and in line for a link that is full */
	struct timer retry;
	struct held *overtakable; /* leaves after the next packet */
	struct list waiters;
	uint8_t payload[MAX_TSO + MAX_TSO_HEADER];
};

struct filter_stage {
	struct link link;
	struct link *inner;
	struct filter *filter;
};

/* The owner has set the first group of members, and zeroed the rest. Returns false without memory.
 */
bool filter_init(struct filter *filter);

/* Ends every delay. Returns false if some packets still wait for a link that is full. */
bool filter_release(struct filter *filter);
void filter_destroy(struct filter *filter);

/* Returns the link to use in place of `inner`. */
struct link *stage_init(struct filter_stage *stage, struct filter *filter, struct link *inner);
