#include "cli/launch.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/program.h"
#include "client/session.h"
#include "client/spawn.h"
#include "host/interfaces.h"

#define EXIT_USAGE 2
#define ASAN_PRELOAD_OPTION "verify_asan_link_order=0"

void print_options(FILE *to)
{
	for (const struct setting *setting = all_settings; setting->option; setting++)
		fprintf(to, "  --%s %-*s %s\n", setting->option, 16 - (int)strlen(setting->option),
			setting->argument ?: "", setting->help);
}

static void set_joined(const char *variable, const char *first, const char *separator,
		       const char *second)
{
	char *value;

	if (asprintf(&value, "%s%s%s", first, *first && *second ? separator : "", second) < 0)
		return;
	setenv(variable, value, 1);
	free(value);
}

static const struct setting *find_setting(const char *word)
{
	size_t length = strcspn(word, "=");

	for (const struct setting *setting = all_settings; setting->option; setting++)
		if (!strncmp(word, "--", 2) && strlen(setting->option) == length - 2 &&
		    !strncmp(word + 2, setting->option, length - 2))
			return setting;
	return NULL;
}

/* Turns options into variables. Returns the words that follow them, or NULL after a line on stderr.
 */
static char **take_options(char **words)
{
	uint32_t seen = 0;

	for (; *words && **words == '-'; words++) {
		if (!strcmp(*words, "--"))
			return words + 1;

		const struct setting *setting = find_setting(*words);
		const char *equals = strchr(*words, '=');

		if (!setting || (equals && !setting->argument)) {
			log_line("unknown option '%s'; `urnic --help` lists the options", *words);
			return NULL;
		}

		const char *value = !setting->argument ? "1" : equals ? equals + 1 : *++words;
		uint32_t bit = 1U << (setting - all_settings);

		if (!value || !*value || !strcmp(value, "--")) {
			log_line("--%s needs a value: --%s %s", setting->option, setting->option,
				 setting->argument);
			return NULL;
		}
		set_joined(setting->variable,
			   setting->repeats && seen & bit ? getenv(setting->variable) ?: "" : "",
			   ",", value);
		seen |= bit;
	}
	return words;
}

/* A list variable keeps what it has, and gains `item` once. */
static void add_item(const char *variable, const char *item)
{
	const char *old = getenv(variable) ?: "";

	if (!strstr(old, item))
		set_joined(variable, old, ":", item);
}

static bool preload_library(void)
{
	char expected[PATH_MAX] = "", library[PATH_MAX];

	if (!installation_path("../lib/liburnic.so", expected, sizeof(expected)) ||
	    !realpath(expected, library)) {
		log_line("cannot find %s; bin/urnic and lib/liburnic.so belong under one prefix",
			 expected);
		return false;
	}
	if (strpbrk(library, ": ")) {
		log_line(
			"the loader cannot preload '%s'; move urnic to a path without spaces and colons",
			library);
		return false;
	}
	add_item("LD_PRELOAD", library);
	/* Programs built with AddressSanitizer otherwise refuse to start behind a preload. */
	add_item("ASAN_OPTIONS", ASAN_PRELOAD_OPTION);
	return true;
}

/* Finds now what the program would otherwise trip over later. Returns an exit status. */
static int prepare(void)
{
	const struct settings *settings = settings_get();

	if (!settings)
		return EXIT_USAGE;
	if (!preload_library() || (settings->netdev_count && session_begin()))
		return EXIT_OURS;
	return EXIT_SUCCESS;
}

int command_run(char **arguments)
{
	char **program = take_options(arguments);

	if (!program)
		return EXIT_USAGE;
	if (!*program) {
		log_line("no program given; use `urnic run [OPTION]... [--] PROGRAM [ARG]...`");
		return EXIT_USAGE;
	}
	return prepare() ?: program_exec(program);
}

static void print_export(const char *variable)
{
	const char *value = getenv(variable);

	if (!value)
		return;
	printf("export %s='", variable);
	for (; *value; value++)
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	puts("'");
}

int command_env(char **arguments)
{
	char **rest = take_options(arguments);

	if (rest && *rest)
		log_line(
			"`urnic env` takes no program, but got '%s'; use `urnic run`, or eval \"$(urnic env)\"",
			*rest);

	int status = !rest || *rest ? EXIT_USAGE : prepare();
	if (status)
		return status;
	print_export("LD_PRELOAD");
	print_export("ASAN_OPTIONS");
	for (const struct setting *setting = all_settings; setting->option; setting++)
		print_export(setting->variable);
	return EXIT_SUCCESS;
}
