/* `urnic stat`: gathers the devices, processes, QPs and connections, once or every second. */
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/stat_output.h"

#define WATCH_PERIOD SECOND
#define CLEAR_SCREEN "\033[H\033[2J"

int command_stat(char **arguments)
{
	const char *json = NULL, *watch = NULL, *host = NULL;
	const struct own_option own[] = {
		{ "json", NULL, &json }, { "watch", NULL, &watch }, { "host", "HOST", &host }, { 0 }
	};
	struct survey survey, earlier = { 0 };
	uint32_t only;
	bool ok;

	if (!options_pick(arguments, own) || !survey_choose(host, &only))
		return EXIT_USAGE;
	if (*arguments) {
		log_line("`urnic stat` takes --json and --watch, but not '%s'", *arguments);
		return EXIT_USAGE;
	}
	while ((ok = survey_examine(&survey, only, false))) {
		if (watch && !json)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		if (json)
			print_json(&survey);
		else
			print_tables(&survey, &earlier);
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
