/* Decides which fault rules strike a packet or a verb, in a way that a seed repeats. */
#include "fault/dice.h"

#include "wire/bytes.h"
#include "wire/management.h"

enum fault_target fault_kind_of(const struct packet *packet)
{
	unsigned int traits = packet_traits(packet);

	if (packet->opcode == OPCODE_RAW)
		return TARGET_FRAME;
	if (packet->src_qp == QPN_MANAGEMENT && packet->length == MAD_SIZE) {
		uint16_t kind = get16(packet->payload + MAD_ATTRIBUTE);

		return kind >= CM_REQ && kind <= CM_DREP ? TARGET_CM_REQ + (kind - CM_REQ)
							 : TARGET_CM;
	}
	if (traits & IS_DC_CONTROL)
		return TARGET_CM;
	if (traits & IS_RESPONSE && !(traits & (IS_READ | IS_ATOMIC)))
		return (packet->syndrome & AETH_KIND_MASK) == AETH_ACK ? TARGET_ACK : TARGET_NAK;
	if (traits & IS_READ)
		return traits & IS_RESPONSE ? TARGET_READ_RESPONSE : TARGET_READ;
	if (traits & (IS_ATOMIC | IS_ATOMIC_WRITE))
		return traits & IS_RESPONSE ? TARGET_ATOMIC_RESPONSE : TARGET_ATOMIC;
	if (traits & IS_CNP)
		return TARGET_CNP;
	return traits & IS_WRITE ? TARGET_WRITE : TARGET_SEND;
}

static bool aims_at(const struct fault_rule *rule, enum fault_target kind)
{
	if (kind >= FIRST_VERB_TARGET)
		return rule->target == kind;
	return rule->target == kind || rule->target == TARGET_ANY_PACKET ||
	       (rule->target == TARGET_CM && kind > TARGET_CM);
}

struct fate dice_throw(struct dice *dice, const struct fault_rules *rules, enum fault_target kind)
{
	uint64_t seed = rules->seed, place = atomic_add(&dice->of_kind[kind], 1);
	struct fate fate = { 0 };

	seed = next_random(&seed);
	for (uint64_t i = 0; i < MIN(rules->count, MAX_FAULT_RULES); i++) {
		const struct fault_rule *rule = &rules->rules[i];
		uint64_t state = seed ^ (i << 48 | (uint64_t)kind << 32 | place);

		if (!aims_at(rule, kind) || (rule->action == FAULT_HOLD) != dice->for_holds)
			continue;
		if (rule->nth && atomic_add(&dice->of_rule[i], 1) != rule->nth)
			continue;
		if (!rule->nth && next_random(&state) >> 32 >= rule->chance)
			continue;
		fate.actions |= 1U << rule->action % FAULT_ACTIONS;
		fate.err = fate.err ?: rule->err;
		fate.delay += rule->delay;
	}
	return fate;
}

void dice_reset(struct dice *dice)
{
	for (int kind = 0; kind < FAULT_TARGETS; kind++)
		store_relaxed(&dice->of_kind[kind], 0);
	for (int rule = 0; rule < MAX_FAULT_RULES; rule++)
		store_relaxed(&dice->of_rule[rule], 0);
}
