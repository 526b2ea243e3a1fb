/* The verbs that --fault makes fail. */
#include "objects/failures.h"

#include "abi/settings.h"
#include "base/trace.h"
#include "fault/dice.h"

bool failing_verbs;

void failures_init(void)
{
	const struct fault_rules *rules = &settings_get()->faults;

	for (uint32_t i = 0; i < rules->count; i++)
		if (rules->rules[i].action == FAULT_FAIL)
			store_relaxed(&failing_verbs, true);
}

NOINLINE int failure_throw(enum fault_target verb)
{
	static struct dice dice;
	int err = dice_throw(&dice, &settings_get()->faults, verb).err;

	if (err)
		trace_mark(TRACE_FAILED_VERB, .number = (uint32_t)err, .detail = verb);
	return err ? refuse(err, "%s fails with %s, as --fault asks", fault_target_name(verb),
			    strerrorname_np(err))
		   : 0;
}
