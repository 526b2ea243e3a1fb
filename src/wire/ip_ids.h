/*
 * The ICRC covers IPv4's id and flags, which a UDP socket hides. They can be worked out from the
 * ICRC, but for one damaged packet in 32,768 that yields values too. So they are believed only if
 * they fit what the peer has sent: urnic numbers each batch from 0, and cards and Linux count up.
 * DF must be set, as RoCE requires. That alone rules out every single flipped bit.
 */
#pragma once

#include "wire/network.h"

/* The ids of urnic's own packets are below this. */
#define BATCH_IDS 64

/* What one source address and port has sent. Zeroed, it is nobody's. */
struct id_history {
	uint64_t source;
	nanos heard_at;	  /* when `last` came, if the peer counts */
	uint32_t erratic; /* for so many more ids that fit, any other is believed too */
	uint16_t last;	  /* the last id that was believed */
	uint16_t doubted; /* the last one that was not */
	uint8_t doubts;	  /* how many of those have come in a row */
	uint8_t jumps;	  /* how often the peer's ids have really jumped */
	bool known;	  /* some id has been believed */
	bool counts;	  /* it does not number batches from 0 */
};

/* Direct-mapped: a newcomer takes another's place, and that one is then new again. */
struct id_histories {
	struct id_history of[256];
};

struct id_history *id_history_of(struct id_histories *all, const struct in6_addr *address,
				 uint16_t port);

/* Whether urnic could have sent such a packet. */
static inline bool envelope_is_of_batch(const struct envelope *envelope)
{
	return envelope->ip_id < BATCH_IDS && envelope->ip_flags == IPV4_DONT_FRAGMENT;
}

/* Notes an id that is known to be true. For 0, `now` does not matter. */
void id_history_add(struct id_history *history, uint16_t id, nanos now);

/* Whether an envelope that follows from an ICRC is believed. If so, its id is added. */
bool id_history_believes(struct id_history *history, const struct envelope *envelope, nanos now);
