/* `urnic run` and `urnic env`. */
#include <stdlib.h>

#include "base/log.h"
#include "base/sandbox.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/preload.h"
#include "cli/program.h"
#include "client/session.h"
#include "client/spawn.h"
#include "host/interfaces.h"

#define ASAN_PRELOAD_OPTION "verify_asan_link_order=0"
#define TSAN_FORK_OPTION "die_after_fork=0"

/* A list variable keeps what it has, and gains `item` once. */
static void add_item(const char *variable, const char *item)
{
	const char *old = getenv(variable) ?: "";

	if (!strstr(old, item))
		set_joined(variable, old, ":", item);
}

static bool preload_library(void)
{
	char expected[PATH_MAX] = "", library[PATH_MAX], preload[PATH_MAX];

	if (!installation_path("../lib/liburnic.so", expected, sizeof(expected)) ||
	    !realpath(expected, library)) {
		log_line("cannot find %s; bin/urnic and lib/liburnic.so belong under one prefix",
			 expected);
		return false;
	}
	if (!preload_path(library, preload)) {
		log_line("cannot preload '%s': " PRELOAD_REMEDY, library);
		return false;
	}
	add_item("LD_PRELOAD", preload);
	/* Programs built with AddressSanitizer otherwise refuse to start behind a preload. */
	add_item("ASAN_OPTIONS", ASAN_PRELOAD_OPTION);
	/*
	 * Our threads make every parent multi-threaded, whose child ThreadSanitizer lets start
	 * none.
	 */
	if (!strstr(getenv("TSAN_OPTIONS") ?: "", "die_after_fork"))
		add_item("TSAN_OPTIONS", TSAN_FORK_OPTION);
	return true;
}

/* So that every process of the run has the same seed and file, wherever it starts. */
static void settle(const struct settings *settings)
{
	char text[PATH_MAX];

	snprintf(text, sizeof(text), "seed=%llu", (unsigned long long)settings->faults.seed);
	if (settings->faults.count && !settings->faults.has_seed)
		set_joined("URNIC_FAULT", getenv("URNIC_FAULT") ?: "", ",", text);
	snprintf(text, sizeof(text), "%llu", (unsigned long long)settings->hostility.seed);
	if (settings->hostility.liberties && !settings->hostility.has_seed)
		set_joined("URNIC_HOSTILE", getenv("URNIC_HOSTILE") ?: "", ",", text);
	if (*settings->capture && realpath(settings->capture, text))
		setenv("URNIC_CAPTURE", text, 1);
}

/* Finds now what the program would otherwise trip over later. Returns an exit status. */
static int prepare(void)
{
	const struct settings *settings = settings_get();

	if (!settings)
		return EXIT_USAGE;
	if (!preload_library() ||
	    ((settings->netdev_count || *settings->capture) && session_begin()))
		return EXIT_OURS;
	settle(settings);
	if (settings->one_copy != ONE_COPY_OFF)
		sandbox_try_remote_copies();
	/* Even without --strict or --check: a script may set their variables later. */
	sandbox_try_pinning();
	return EXIT_SUCCESS;
}

/*
 * The program may forbid itself to start processes, as QEMU does under libvirt. So the agent is
 * started now, and stays for as long as this process. A failure shows when the program needs it.
 */
static void hold_agent(void)
{
	if (!session_begin())
		session_call(&(struct message){ .type = MESSAGE_HOLD }, NULL);
}

int command_run(char **arguments)
{
	char **program = options_take(arguments);

	if (!program)
		return EXIT_USAGE;
	if (!*program) {
		log_line("no program given; use `urnic run [OPTION]... [--] PROGRAM [ARG]...`");
		return EXIT_USAGE;
	}

	int status = prepare();

	if (status)
		return status;
	hold_agent();
	return program_exec(program);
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
	char **rest = options_take(arguments);

	if (rest && *rest)
		log_line(
			"`urnic env` takes no program, but got '%s'; use `urnic run`, or eval \"$(urnic env)\"",
			*rest);

	int status = !rest || *rest ? EXIT_USAGE : prepare();
	if (status)
		return status;
	print_export("LD_PRELOAD");
	print_export("ASAN_OPTIONS");
	print_export("TSAN_OPTIONS");
	print_export(COPIES_VARIABLE);
	print_export(PINNING_VARIABLE);
	for (const struct setting *setting = all_settings; setting->option; setting++)
		print_export(setting->variable);
	return EXIT_SUCCESS;
}
