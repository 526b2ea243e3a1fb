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

/* What has ended by the first of these was no trouble, and what lasts until the second is. */
#define GLANCE (500 * MILLISECOND)
#define LASTING (1500 * MILLISECOND)
/* On a host so busy that a process got no core in all that time, the wait goes on. */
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

/* Returns an exit status, or -1 if it is too early to say. */
static int compare(const struct survey *first, const struct survey *last, nanos span, bool json)
{
	struct scene scene;
	struct verdict verdict = { .scene = &scene };
	int status = -1;

	scene_build(&scene, first, last, span);
	judge(&verdict);
	if (!verdict.count || span >= LONGEST || (span >= LASTING && !scene_has_starved(&scene))) {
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
	int status = survey_examine(&first, 0, true) ? -1 : EXIT_USAGE;
	nanos began = sys_now();

	for (nanos due = GLANCE; status < 0; due += LASTING - due % LASTING) {
		for (nanos now; (now = sys_now()) < began + due;)
			sys_sleep(began + due - now);

		nanos span = sys_now() - began;

		status = survey_examine(&last, 0, true) ? compare(&first, &last, span, json)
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
