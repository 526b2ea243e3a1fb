/* `urnic run`, and the preparations that `env` and `lab` share with it. */
#include "cli/launch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sandbox.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/findings.h"
#include "cli/options.h"
#include "cli/preload.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "cli/timeout.h"
#include "cli/trace/job.h"
#include "client/session.h"
#include "client/spawn.h"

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

/* The library makes the file too, but would make it wherever the program has gone by then. */
static bool create_log(const char *path)
{
	char text[PATH_MAX];
	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666);

	if (fd < 0)
		log_line("cannot write the log %s: %m", path);
	else if (*path != '/' && realpath(path, text))
		setenv("URNIC_LOG", text, 1);
	fd_close(fd);
	return fd >= 0;
}

/* Finds now what the program would otherwise trip over later. */
int launch_prepare(bool opens_host)
{
	const struct settings *settings = options_settings();

	if (!settings)
		return EXIT_USAGE;
	if (!preload_library() || (*settings->log && !create_log(settings->log)) ||
	    (opens_host && (settings->netdev_count || *settings->capture) && session_begin()) ||
	    !trace_prepare())
		return EXIT_OURS;
	settle(settings);
	sandbox_try_remote_copies();
	return EXIT_SUCCESS;
}

/*
 * The program may forbid itself to start processes, as QEMU does under libvirt. So the agent is
 * started now, and stays for as long as this process. A failure shows when the program needs it.
 * Returns false if the agent is silent, for which each process of the job would wait again.
 */
static bool keep_agent(void)
{
	int err = session_begin();

	if (!err)
		session_call(&(struct message){ .type = MESSAGE_STAY }, NULL);
	return err != ETIME;
}

/* Stays as the program's parent, to time and trace it, and to answer for the findings of its
 * children too. */
static int run_and_judge(char **program)
{
	bool collects = findings_need_collecting();

	if (collects && !findings_collect(*(getenv("TMPDIR") ?: "") ? getenv("TMPDIR") : "/tmp"))
		return EXIT_OURS;
	session_end();
	if (collects)
		findings_guard();
	trace_guard();
	timeout_prepare();

	pid_t child = supervise_fork();
	int status = W_EXITCODE(EXIT_OURS, 0);

	if (!child) {
		supervise_release();
		_exit(program_exec(program));
	}
	if (child > 0 && !timeout_supervise(child, &status))
		end_like(trace_finish(status));
	end_like(trace_finish(findings_verdict(status)));
}

int command_run(char **arguments)
{
	const char *timeout = NULL;
	const struct own_option own[] = {
		{ .option = "timeout", .argument = "TIME", .value = &timeout }, { 0 }
	};
	char **program = options_take(arguments, own);

	if (!program || !timeout_choose(timeout))
		return EXIT_USAGE;
	if (!*program) {
		log_line("no program given; use `urnic run [OPTION]... [--] PROGRAM [ARG]...`");
		return EXIT_USAGE;
	}

	int status = launch_prepare(true);

	if (status)
		return status;
	if (!keep_agent())
		return EXIT_OURS;
	if (findings_need_collecting() || timeout_is_set() || trace_needs_writing())
		return run_and_judge(program);
	return program_exec(program);
}
