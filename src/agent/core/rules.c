/* Keeps the sets of rules, and tells each lane which one is its own. */
#include "agent/core/rules.h"

#include <errno.h>

#include "agent/core/lanes.h"

#define for_each_set(set)                                                                       \
	for (struct rule_set *set = shared->rule_sets; set < shared->rule_sets + MAX_RULE_SETS; \
	     set++)

static struct rule_set *find(uint32_t process)
{
	for_each_set(set) if (set->serial && set->process == process) return set;
	return NULL;
}

const struct rule_set *rules_for(uint32_t process)
{
	const struct rule_set *own = find(process);

	return own ? own : find(ALL_PROCESSES);
}

uint32_t rules_place_for(uint32_t process)
{
	const struct rule_set *set = rules_for(process);

	return set ? (uint32_t)(set - shared->rule_sets) + 1 : 0;
}

/* That of a process that has ended is free again. */
static struct rule_set *find_free(void)
{
	for_each_set(set) if (!set->serial || (set->process != ALL_PROCESSES &&
					       !client_find(set->process))) return set;
	return NULL;
}

static int change(uint32_t process, const struct fault_rules *rules)
{
	struct rule_set *set = find(process);

	if (!rules->count) {
		for_each_set(other) if (other == set || process == ALL_PROCESSES)
			store_release(&other->serial, 0);
		return 0;
	}
	if (!set)
		set = find_free();
	if (!set)
		return ENOSPC;
	store_fenced(&set->serial, 0);
	set->process = process;
	set->rules = *rules;
	store_release(&set->serial, ++shared->last_rule_serial);
	return 0;
}

int rules_serve(struct message_rules *request)
{
	if (request->what == RULES_GET) {
		const struct rule_set *set = find(request->process);

		request->rules = set ? set->rules : (struct fault_rules){ 0 };
		return 0;
	}

	const struct client *target = client_find(request->process);

	if (request->what == RULES_GET_INITIAL) {
		request->rules = target ? target->initial_rules : (struct fault_rules){ 0 };
		return 0;
	}
	if (request->what != RULES_SET || !fault_rules_only_touch_packets(&request->rules))
		return EINVAL;

	int err = change(request->process, &request->rules);

	list_for_each(client, &clients, struct client, node)
		for (uint32_t i = 0; i < client->lane_count; i++)
			store_release(&shared->lanes[client->lanes[i]].rule_set,
				      rules_place_for(client->number));
	return err;
}
