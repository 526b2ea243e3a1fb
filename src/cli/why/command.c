/* `urnic why`: looks, waits, looks again, and judges what has not moved. */
#include "cli/why/command.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/why/chains.h"
#include "cli/why/judges.h"
#include "cli/why/output.h"

/* From the start of the first look. A wait that has ended by a glance was no trouble. */
#define GLANCE (500 * MILLISECOND)
#define LASTING (1500 * MILLISECOND)
/* The least time between the first look and the last, however long the first has taken. */
#define SHORTEST (1100 * MILLISECOND)
/* The wait goes on while only processes that got no core are to blame, up to this. */
#define LONGEST (6 * SECOND)

#define EXIT_STUCK 1

static void judge(struct verdict *verdict)
{
	judge_qps(verdict);
	judge_calls(verdict);
	judge_queues(verdict);
	judge_processes(verdict);
	chains_follow(verdict);
}

static bool is_starved(const struct actor *actor)
{
	return actor && actor->starved;
}

static bool is_certain(const struct verdict *verdict)
{
	for (const struct reason *reason = verdict->reasons;
	     reason < verdict->reasons + verdict->count; reason++)
		if (!is_starved(reason->culprit.actor) && !is_starved(reason->peer.actor))
			return true;
	return false;
}

/* Returns an exit status, or -1 if it is too early to say. */
static int compare(const struct survey *first, const struct survey *last, nanos span, bool json)
{
	struct scene scene;
	struct verdict verdict = { .scene = &scene };
	int status = -1;

	scene_build(&scene, first, last, span);
	judge(&verdict);
	if (!verdict.count || span >= LONGEST || (span >= SHORTEST && is_certain(&verdict))) {
		(json ? verdict_print_json : verdict_print)(&verdict);
		status = verdict.count ? EXIT_STUCK : EXIT_SUCCESS;
	}
	verdict_free(&verdict);
	scene_free(&scene);
	return status;
}

int why_report(bool json)
{
	struct survey first, last;
	nanos began = sys_now();
	int status = survey_examine(&first, 0, true) ? -1 : EXIT_USAGE;
	nanos ended = sys_now(), lasting = MAX(began + LASTING, ended + SHORTEST);
	/* Where a look takes long, a glance would only put the answer off. */
	nanos due = ended - began < GLANCE / 2 ? began + GLANCE : lasting;

	for (; status < 0; due = due < lasting ? lasting : sys_now() + LASTING) {
		nanos now;

		while ((now = sys_now()) < due)
			sys_sleep(due - now);
		status = survey_examine(&last, 0, true) ? compare(&first, &last, now - ended, json)
							: EXIT_USAGE;
		survey_free(&last);
	}
	survey_free(&first);
	return status;
}

int command_why(char **arguments)
{
	const char *json = NULL;
	const struct own_option own[] = { { .option = "json", .value = &json }, { 0 } };

	if (!options_pick(arguments, own))
		return EXIT_USAGE;
	if (*arguments) {
		log_line("`urnic why` takes --json, but not '%s'", *arguments);
		return EXIT_USAGE;
	}
	return why_report(json);
}
