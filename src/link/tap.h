/* A link in front of another, which applies --fault and --capture. Without them there is none. */
#pragma once
#include "base/counters.h"
#include "base/limits.h"
#include "base/timer.h"
#include "fault/dice.h"
#include "link/capture.h"
#include "wire/link.h"

/* What the taps of one lane share. Its owner's lock covers it. */
struct taps {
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

struct tap {
	struct link link;
	struct link *inner;
	struct taps *taps;
};

/* The owner has set the first group of members, and zeroed the rest. Returns false without memory.
 */
bool taps_init(struct taps *taps);

/* Ends every delay. Returns false if some packets still wait for a link that is full. */
bool taps_release(struct taps *taps);
void taps_destroy(struct taps *taps);

/* Returns the link to use in place of `inner`. */
struct link *tap_init(struct tap *tap, struct taps *taps, struct link *inner);
