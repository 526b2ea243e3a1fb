/*
 * Which rules strike. A choice follows from the seed, the rule, and how many packets or calls of
 * the same kind came before: QP numbers, PSNs and timing differ between runs, and play no part.
 */
#pragma once
#include "fault/rules.h"
#include "wire/packet.h"

/* Zeroed at first. Any thread may throw. */
struct dice {
	bool for_holds; /* it counts requests for the rules that hold them, and applies no others */
	/* How many packets or calls of each kind came so far. */
	uint32_t of_kind[FAULT_TARGETS];
	/* The same, for each rule that strikes at one place. */
	uint32_t of_rule[MAX_FAULT_RULES];
};

/* What is to happen to one packet or call. */
struct fate {
	uint8_t actions; /* a bit for each enum fault_action */
	int err;	 /* the errno with which a verb fails */
	nanos delay;	 /* how long a packet or a request is held back */
};

/* Counts one more packet or call of this kind, and applies the rules to it. */
struct fate dice_throw(struct dice *dice, const struct fault_rules *rules, enum fault_target kind);

/* Starts the counts again, for new rules. */
void dice_reset(struct dice *dice);

/* The narrowest target that a packet, with its payload, belongs to. */
enum fault_target fault_kind_of(const struct packet *packet);

static inline bool fate_has(const struct fate *fate, enum fault_action action)
{
	return fate->actions >> action & 1;
}
