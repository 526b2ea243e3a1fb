/* The text of --fault, --hostile and --link. */
#include "fault/dice.h"
#include "fault/hostility.h"
#include "fault/shape.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size), problem[FAULT_PROBLEM_SIZE] = "";
	struct fault_rules rules;
	struct hostility hostility;
	struct dice dice = { 0 };
	struct link_shape shape = { 0 };
	uint32_t only_by_name = strcasestr(text, "gpu-flush") ? 1U << LIBERTY_GPU_FLUSH : 0;

	if (fault_rules_parse(&rules, text, problem)) {
		for (uint32_t i = 0; i < rules.count; i++) {
			const struct fault_rule *rule = &rules.rules[i];

			require(rule->chance <= ALWAYS && rule->delay <= 60 * SECOND &&
				rule->target < FAULT_TARGETS);
			require((rule->action == FAULT_FAIL) ==
				(rule->target >= FIRST_VERB_TARGET && rule->err));
			dice_throw(&dice, &rules, rule->target ?: TARGET_ACK);
		}
	} else {
		require(strstr(problem, "': give ") && strlen(problem) < sizeof(problem) - 1);
	}
	if (hostility_parse(&hostility, text, problem))
		require(hostility.liberties <= (ALL_LIBERTIES | only_by_name));
	else
		require(strstr(problem, "': give ") && strlen(problem) < sizeof(problem) - 1);
	if (link_shape_parse(&shape, text, problem))
		require(shape.loss <= ALWAYS && shape.delay <= 10 * SECOND &&
			(!shape.rate || shape.rate >= 100000));
	free(text);
	return 0;
}
