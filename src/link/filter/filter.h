/*
 * The filter: the one stage between an engine and its links at which packets are dropped, delayed,
 * damaged or recorded. It applies a port that is forced down, --fault, --capture and a lab's
 * fabric. While none of them is in force, the owner leaves it out, and it costs nothing.
 */
#pragma once
#include "base/counters.h"
#include "base/limits.h"
#include "base/timer.h"
#include "fault/dice.h"
#include "link/filter/capture.h"
#include "link/filter/crossing.h"
#include "link/link.h"
#include "wire/port.h"

/* One for all the links of its owner, whose lock covers it. */
struct filter {
	const struct fault_rules *rules;
	struct dice *dice;	       /* decides which packets the rules strike */
	struct capture *capture;       /* may be NULL */
	const struct port_state *port; /* may be NULL, for a port that is never down */
	struct timers *timers;	       /* for the delays */
	struct counters *counters;
	struct link_sink *sink; /* told when a sender may go on; may be NULL */

	/* Those of `urnic fault rules`, which act besides. The owner may change them at any time.
	 */
	struct fault_rules added_rules;
	struct dice *added_dice;

	bool sees_all;	      /* it has faults or a capture, for every link */
	struct delayed *pool; /* for packets that are kept back; NULL until filter_init() */
	uint32_t pool_used;   /* no entry past this was ever taken */
	struct list delayed, spare;
	struct list due;	     /* delayed long enough, and in line for a link that is full */
	struct timer retry;	     /* tries that link again */
	struct delayed *overtakable; /* leaves after the next packet */
	struct list waiters;	     /* senders that found the pool empty, or a lab's link busy */
	struct list in_flight;	     /* on a lab's links, in the order of their arrival */
	struct timer next_arrival;   /* of the first of those */
	uint64_t random;	     /* for their losses */
	bool struck[QPS_PER_LANE];   /* by QP: its last request was lost or damaged on purpose */
	uint8_t payload[MAX_TSO + MAX_TSO_HEADER]; /* of the reserved packet */
};

/* The filter, as a link in front of another. It has that one's capabilities. */
struct filter_stage {
	struct link link;
	struct link *inner;
	struct filter *filter;
};

/*
 * Readies the filter for faults, capture and a lab; a port that is down does not need this. The
 * owner has set the first group of members, and zeroed the rest. Returns false without memory.
 */
bool filter_init(struct filter *filter);

static inline bool filter_port_is_down(const struct filter *filter)
{
	return filter->port && filter->port->forced_down;
}

/* Whether packets must pass through the filter now. */
static inline bool filter_in_force(const struct filter *filter)
{
	return filter->sees_all || filter->added_rules.count || filter_port_is_down(filter);
}

/* Whether they must also on this kind of link, to cross a lab's fabric. */
static inline bool filter_shapes(uint8_t kind)
{
	return crossing_in_force() && !link_is_local(kind) && kind != LINK_FRAMES;
}

/* Lets go of what rules have delayed, but not of what is on a lab's links. */
void filter_end_delays(struct filter *filter);

/* Ends every delay. Returns false if some packets still wait for a link that is full. */
bool filter_release(struct filter *filter);
void filter_destroy(struct filter *filter);

void stage_init(struct filter_stage *stage, struct filter *filter, struct link *inner);
