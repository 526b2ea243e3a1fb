/* Prints rules and shapes, for `urnic fault list`; and joins those that a shell has split. */
#include "fault/words.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

/* `unit` is how many of `value` make one. */
static void print_decimal(FILE *to, uint64_t value, uint64_t unit, const char *suffix)
{
	fprintf(to, "%" PRIu64 "%s", value / unit, value % unit ? "." : "");
	for (value %= unit; value; value %= unit) {
		unit /= 10;
		fputc('0' + (int)(value / unit), to);
	}
	fputs(suffix, to);
}

static void print_time(FILE *to, nanos time)
{
	if (time >= SECOND)
		print_decimal(to, time, SECOND, "s");
	else if (time >= MILLISECOND)
		print_decimal(to, time, MILLISECOND, "ms");
	else
		print_decimal(to, time, MICROSECOND, "us");
}

static void print_share(FILE *to, uint64_t share)
{
	print_decimal(to, (share * 100 * MILLION + ALWAYS / 2) / ALWAYS, MILLION, "%");
}

static const char *ordinal_ending(uint32_t number)
{
	static const char *const endings[] = { "th", "st", "nd", "rd" };

	return endings[number % 10 < ARRAY_SIZE(endings) && number % 100 / 10 != 1 ? number % 10
										   : 0];
}

static void print_rule(FILE *to, const struct fault_rule *rule)
{
	bool has_value = rule->action >= FAULT_DELAY;

	fprintf(to, "%s=", fault_action_name(rule->action % FAULT_ACTIONS));
	if (rule->action == FAULT_FAIL)
		fputs(strerrorname_np(rule->err) ? strerrorname_np(rule->err) : "?", to);
	else if (has_value)
		print_time(to, rule->delay);
	if (has_value && (rule->nth || rule->chance != ALWAYS))
		fputc(':', to);
	if (rule->nth)
		fprintf(to, "%u%s", rule->nth, ordinal_ending(rule->nth));
	else if (!has_value || rule->chance != ALWAYS)
		print_share(to, rule->chance);
	if (rule->target != TARGET_ANY_PACKET)
		fprintf(to, "@%s", fault_target_name(rule->target % FAULT_TARGETS));
}

void fault_rules_print(FILE *to, const struct fault_rules *rules)
{
	for (uint32_t i = 0; i < MIN(rules->count, MAX_FAULT_RULES); i++) {
		print_rule(to, &rules->rules[i]);
		fputc(',', to);
	}
	fprintf(to, "seed=%" PRIu64, rules->seed);
}

static void print_rate(FILE *to, uint64_t rate)
{
	if (rate >= 1000 * MILLION)
		print_decimal(to, rate, 1000 * MILLION, "g");
	else if (rate >= MILLION)
		print_decimal(to, rate, MILLION, "m");
	else
		print_decimal(to, rate, 1000, "k");
}

void link_shape_print(FILE *to, const struct link_shape *shape)
{
	if (!shape->rate && !shape->delay && !shape->loss)
		fputs("off", to);
	if (shape->rate) {
		fputs("rate=", to);
		print_rate(to, shape->rate);
	}
	if (shape->delay) {
		fputs(shape->rate ? ",delay=" : "delay=", to);
		print_time(to, shape->delay);
	}
	if (shape->loss) {
		fputs(shape->rate || shape->delay ? ",loss=" : "loss=", to);
		print_share(to, shape->loss);
	}
}

/* Whether the word is a name that `=` follows, or `off`. */
static bool begins_item(char *const *word)
{
	const char *after = *word + strcspn(*word, "=,@:");

	return text_is(*word, "off") || (after > *word && *after == '=') ||
	       (!*after && word[1] && *word[1] == '=');
}

bool fault_words_join(char text[FAULT_TEXT_SIZE], char *const *words)
{
	size_t used = 0;

	*text = '\0';
	for (; *words && used < FAULT_TEXT_SIZE; words++) {
		const char *between = !used || text[used - 1] == ',' ? ""
				      : begins_item(words)	     ? ","
								     : " ";

		used += (size_t)snprintf(text + used, FAULT_TEXT_SIZE - used, "%s%s", between,
					 *words);
	}
	return used && used < FAULT_TEXT_SIZE;
}
