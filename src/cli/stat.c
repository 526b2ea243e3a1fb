/* `urnic stat`: gathers the devices, processes, QPs and connections, once or every second. */
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/stat_output.h"

#define WATCH_PERIOD SECOND
#define CLEAR_SCREEN "\033[H\033[2J"

static void print_all(const struct survey *survey, const struct survey *earlier, bool json,
		      bool with_fabric)
{
	if (json) {
		print_json(survey);
		return;
	}
	print_tables(survey, earlier);
	if (with_fabric) {
		fputs(survey->count ? "\n" : "", stdout);
		print_fabric_tables();
	}
}

int command_stat(char **arguments)
{
	const char *json = NULL, *watch = NULL, *host = NULL, *fabric = NULL;
	const struct own_option own[] = { { "json", NULL, &json },
					  { "watch", NULL, &watch },
					  { "host", "HOST", &host },
					  { "fabric", NULL, &fabric },
					  { 0 } };
	struct survey survey = { 0 }, earlier = { 0 };
	uint32_t only;
	bool ok;

	if (!options_pick(arguments, own) || !survey_choose(host, &only))
		return EXIT_USAGE;
	if (*arguments) {
		log_line("`urnic stat` takes --json and --watch, but not '%s'", *arguments);
		return EXIT_USAGE;
	}
	if (fabric && (host || !has_fabric_to_show())) {
		log_line(
			host ? "--fabric shows all switches, so it takes no --host"
			     : "--fabric needs a lab with switches; start one with `urnic lab --topology`");
		return EXIT_USAGE;
	}
	while ((ok = fabric || survey_examine(&survey, only, false))) {
		if (watch && !json)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		print_all(&survey, &earlier, json, !only && has_fabric_to_show());
		if (!watch || fflush(stdout))
			break;
		survey_free(&earlier);
		earlier = survey;
		sys_sleep(WATCH_PERIOD);
	}
	survey_free(&earlier);
	survey_free(&survey);
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
