/* Parses the text of --fault into rules. */
#include "fault/rules.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define MAX_TOKEN 80
#define MAX_DELAY (60 * SECOND)
#define MAX_ERRNO 133

#define WHEN "a share such as 1% or 0.1%, or a place such as 3rd"
#define LISTED(constant, name) " " name

static const char *const action_names[FAULT_ACTIONS] = { "loss",  "reorder", "duplicate", "corrupt",
							 "delay", "hold",    "fail" };

const char *fault_action_name(enum fault_action action)
{
	return action_names[action];
}

const char *fault_target_name(enum fault_target target)
{
	static const char *const names[FAULT_TARGETS] = { "packet",
#define X(constant, name) name,
							  FOR_EACH_PACKET_TARGET(X)
								  FOR_EACH_VERB_TARGET(X)
#undef X
	};

	return names[target];
}

/* Ends the text at the separator. Returns what followed, trimmed, or NULL. */
static char *split(char *text, char separator)
{
	char *at = strchr(text, separator);

	if (!at)
		return NULL;
	*at = '\0';
	return text_trim(at + 1);
}

static bool read_when(struct fault_rule *rule, const char *text)
{
	static const char *const endings[] = { "st", "nd", "rd", "th" };
	uint64_t value;
	const char *unit = text_read_decimal(text, &value);

	for (size_t i = 0; unit && i < ARRAY_SIZE(endings); i++)
		if (text_is(unit, endings[i]) && !(value % MILLION))
			rule->nth = (uint32_t)(value / MILLION);
	return rule->nth || text_read_share(text, &rule->chance);
}

static bool read_errno(struct fault_rule *rule, const char *text)
{
	for (int err = 1; err <= MAX_ERRNO; err++)
		if (strerrorname_np(err) && text_is(text, strerrorname_np(err)))
			rule->err = (uint16_t)err;
	return rule->err;
}

/* The rest return NULL, or the forms that would have been valid. */

static const char *read_target(struct fault_rule *rule, const char *name)
{
	bool verb = rule->action == FAULT_FAIL;

	if (!name && !verb)
		return NULL;
	if (name && verb && !strncasecmp(name, "ibv_", strlen("ibv_")))
		name += strlen("ibv_");
	for (rule->target = verb ? FIRST_VERB_TARGET : 1;
	     name && rule->target < (verb ? FAULT_TARGETS : FIRST_VERB_TARGET); rule->target++)
		if (text_is(name, fault_target_name(rule->target)))
			return NULL;
	return verb ? "after @, a verb:" FOR_EACH_VERB_TARGET(LISTED)
		    : "after @, a kind of packet:" FOR_EACH_PACKET_TARGET(LISTED);
}

static bool is_request(enum fault_target target)
{
	return target == TARGET_ANY_PACKET || target == TARGET_SEND || target == TARGET_WRITE ||
	       target == TARGET_READ || target == TARGET_ATOMIC;
}

static const char *read_value(struct fault_rule *rule, char *value)
{
	if (rule->action < FAULT_DELAY)
		return read_when(rule, value) ? NULL : WHEN;

	const char *when = split(value, ':');

	if (rule->action != FAULT_FAIL && !text_read_time(value, MAX_DELAY, &rule->delay))
		return "a time of up to 60s, such as 50us or 2ms";
	if (rule->action == FAULT_FAIL && !read_errno(rule, value))
		return "an errno's name, as in fail=ENOMEM@reg_mr";
	return !when || read_when(rule, when) ? NULL : "after the colon, " WHEN;
}

static const char *read_seed(struct fault_rules *rules, const char *value)
{
	int saved_errno = errno;

	errno = 0;
	rules->seed = strtoull(value, NULL, 10);
	rules->has_seed = *value && !value[strspn(value, "0123456789")] && !errno;
	errno = saved_errno;
	return rules->has_seed ? NULL : "a whole number, as in seed=7";
}

static const char *read_token(struct fault_rules *rules, char *token)
{
	struct fault_rule rule = { .chance = ALWAYS };
	char *value = split(token, '=');

	if (value && text_is(token, "seed"))
		return read_seed(rules, value);
	while (rule.action < FAULT_ACTIONS && !text_is(token, action_names[rule.action]))
		rule.action++;
	if (!value || rule.action == FAULT_ACTIONS)
		return "loss|reorder|duplicate|corrupt=WHEN[@KIND], delay|hold=TIME[:WHEN][@KIND], fail=ERRNO[:WHEN]@VERB or seed=N, where WHEN is " WHEN;
	if (rules->count == MAX_FAULT_RULES)
		return "at most 16 rules";

	const char *target = split(value, '@');
	const char *wanted = read_value(&rule, value) ?: read_target(&rule, target);

	if (!wanted && rule.action == FAULT_HOLD && !is_request(rule.target))
		wanted = "after @, a kind of request: send write read atomic";
	if (!wanted)
		rules->rules[rules->count++] = rule;
	return wanted;
}

bool fault_rules_parse(struct fault_rules *rules, const char *text,
		       char problem[FAULT_PROBLEM_SIZE])
{
	memset(rules, 0, sizeof(*rules));
	for (;;) {
		text += strspn(text, SPACES);

		int length = (int)strcspn(text, ",");
		char token[MAX_TOKEN + 1] = "";
		const char *wanted = read_token(
			rules, memcpy(token, text, length <= MAX_TOKEN ? (size_t)length : 0));

		if (wanted) {
			snprintf(problem, FAULT_PROBLEM_SIZE,
				 "--fault (URNIC_FAULT) cannot have '%.*s': give %s",
				 MIN(length, MAX_TOKEN), text, wanted);
			return false;
		}
		text += length + !!text[length];
		if (!text[strspn(text, SPACES)])
			return true;
	}
}

bool fault_rules_touch_packets(const struct fault_rules *rules)
{
	for (uint32_t i = 0; i < MIN(rules->count, MAX_FAULT_RULES); i++)
		if (rules->rules[i].action < FAULT_HOLD)
			return true;
	return false;
}

bool fault_rules_only_touch_packets(const struct fault_rules *rules)
{
	for (uint32_t i = 0; i < MIN(rules->count, MAX_FAULT_RULES); i++)
		if (rules->rules[i].action >= FAULT_HOLD)
			return false;
	return rules->count <= MAX_FAULT_RULES;
}

bool fault_rules_hold(const struct fault_rules *rules)
{
	for (uint32_t i = 0; i < rules->count; i++)
		if (rules->rules[i].action == FAULT_HOLD)
			return true;
	return false;
}
