/* Hands packet rules to the agents, and ends every fault. */
#include "cli/fault_rules.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/faults.h"
#include "cli/survey.h"
#include "cli/trace/marks.h"
#include "fault/words.h"

static bool goes_by_chance(const struct fault_rules *rules)
{
	for (uint32_t i = 0; i < rules->count; i++)
		if (!rules->rules[i].nth && rules->rules[i].chance != ALWAYS)
			return true;
	return false;
}

/* Returns false after a line on stderr. */
static bool read_rules(struct fault_rules *rules, char **words)
{
	char text[FAULT_TEXT_SIZE], problem[FAULT_PROBLEM_SIZE];

	if (*words && !words[1] && text_is(*words, "off"))
		return true;
	if (!fault_words_join(text, words))
		log_line(
			"`urnic fault rules` needs up to 16 rules, such as loss=1%%,delay=2ms; or off");
	else if (!fault_rules_parse(rules, text, problem))
		log_line("`urnic fault rules` %s", strstr(problem, "cannot"));
	else if (!rules->count || !fault_rules_only_touch_packets(rules))
		log_line(
			"`urnic fault rules` takes loss, reorder, duplicate, corrupt and delay; give hold and fail to --fault at the start");
	else
		return true;
	return false;
}

/* Raising no port changes nothing, but has every process look at its rules, and answer. */
static bool tell_programs(struct snapshot *snapshot, uint32_t ports)
{
	return snapshot_command(
		snapshot,
		(struct device_command){ .what = DEVICE_COMMAND_PORT_UP, .devices = ports }, 0);
}

/* Adds to `takers` how many agents or processes have got them. */
static bool give(struct snapshot *snapshot, const struct fault_rules *rules, pid_t pid,
		 uint32_t *takers)
{
	struct message_rules request = { .what = RULES_SET, .rules = *rules };
	bool is_here = !pid && snapshot->device_count;

	for (uint32_t i = 0; pid && i < snapshot->process_count; i++) {
		if (snapshot->processes[i].facts.pid == pid) {
			request.process = snapshot->processes[i].facts.process;
			is_here = true;
		}
	}
	*takers += is_here;
	return !is_here || (snapshot_rules(snapshot, &request) && tell_programs(snapshot, 0));
}

int faults_set_rules(char **words, uint32_t host, pid_t pid)
{
	struct fault_rules rules = { 0 };
	struct survey survey;
	uint32_t takers = 0;

	if (!read_rules(&rules, words))
		return EXIT_USAGE;
	if (!rules.has_seed && goes_by_chance(&rules)) {
		rules.seed = sys_random() >> 32;
		log_line("the rules drew seed=%" PRIu64 "; add that to repeat their choices",
			 rules.seed);
	}

	bool ok = survey_take(&survey, host);

	for_each_host(each, &survey)
		ok = ok && give(&each->snapshot, &rules, pid, &takers);
	survey_free(&survey);
	if (ok && takers)
		mark_own_fault("rules", host);
	if (!ok || takers || (!pid && !rules.count))
		return ok ? EXIT_SUCCESS : EXIT_FAILURE;
	if (pid)
		log_line("no such process has the device open; `urnic stat` lists those that do");
	else
		log_line("no program is using urnic here, for this user and network namespace");
	return EXIT_FAILURE;
}

static bool reset_host(struct snapshot *snapshot)
{
	const struct device_command replug = { .what = DEVICE_COMMAND_REPLUG,
					       .devices = (1U << MAX_DEVICES) - 1 };
	bool ok = snapshot_rules(snapshot, &(struct message_rules){ .what = RULES_SET });
	bool any_unplugged = false;

	for (uint32_t device = 0; device < MAX_DEVICES; device++)
		any_unplugged |= snapshot->devices[device].plugs[device] % 2;
	if (any_unplugged)
		ok &= snapshot_command(snapshot, replug, 0);
	ok &= tell_programs(snapshot, replug.devices);
	return snapshot_command(snapshot,
				(struct device_command){ .what = DEVICE_COMMAND_RELEASE_QP }, 0) &&
	       ok;
}

/* It goes on after a failure, since the next test needs as much of a clean start as it can get. */
int faults_reset(void)
{
	bool mended = !lab || lab_reset();
	struct survey survey;
	bool ok = survey_take(&survey, 0);

	for_each_host(host, &survey)
		ok &= reset_host(&host->snapshot);
	survey_free(&survey);
	mark_own_fault("reset", 0);
	return ok && mended ? EXIT_SUCCESS : EXIT_FAILURE;
}
