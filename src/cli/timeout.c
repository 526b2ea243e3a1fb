/* Waits for a job until its time is over, and then reports on it and ends its processes. */
#include "cli/timeout.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/supervise.h"
#include "cli/why/command.h"

#define VARIABLE "URNIC_TIMEOUT"
#define MAX_SECONDS (7 * 86400)
/* An agent that is frozen must not keep the job from ending. */
#define REPORT_PATIENCE (20 * SECOND)
/* For the processes to end after SIGTERM, and again after SIGKILL. */
#define GRACE (2 * SECOND)
#define CHECK_PERIOD (20 * MILLISECOND)
#define MAX_ANCESTORS 4096

static nanos limit;
/* Our children from before the job. A shell may have left us its own, by `exec`. */
static pid_t *elders;
static size_t elder_count;

/* A bare number is in seconds, as for timeout(1). */
bool timeout_read(const char *text, nanos *time)
{
	uint64_t value, seconds = 0;
	const char *unit = text_read_decimal(text, &value);

	if (unit)
		seconds = !*unit				       ? 1
			  : text_is(unit, "m") || text_is(unit, "min") ? 60
			  : text_is(unit, "h")			       ? 3600
								       : 0;
	if (seconds && value <= MAX_SECONDS * MILLION / seconds) {
		*time = value * seconds * MICROSECOND;
		return true;
	}
	if (text_read_time(text, MAX_SECONDS * SECOND, time))
		return true;
	log_line(
		"--timeout cannot be '%.60s': give a time of up to a week, such as 500ms, 10s or 2m",
		text);
	return false;
}

bool timeout_choose(const char *option)
{
	const char *text = option ? option : getenv(VARIABLE);
	bool ok = !text || text_is(text, "") || timeout_read(text, &limit);

	unsetenv(VARIABLE);
	return ok;
}

bool timeout_is_set(void)
{
	return limit;
}

/* Returns 0 for a process that has ended, or is urnic's own: the agent may serve other jobs too. */
static pid_t parent_of(pid_t pid)
{
	static const char agent[] = "agent\0--on-demand";
	char path[64], text[512] = "";

	snprintf(path, sizeof(path), "/proc/%d/cmdline", pid);

	ssize_t length = sys_read_file(path, text, sizeof(text));

	if (length == (ssize_t)(strlen(text) + 1 + sizeof(agent)) &&
	    !memcmp(text + strlen(text) + 1, agent, sizeof(agent)))
		return 0;
	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	sys_read_file(path, text, sizeof(text));

	/* It begins "PID (COMMAND) STATE PARENT", and only numbers follow. */
	const char *closing = strrchr(text, ')');

	if (!closing || strlen(closing) < strlen(") S 1") || strstr(text, " (urnic-keeper) "))
		return 0;
	return (pid_t)strtol(closing + strlen(") S"), NULL, 10);
}

static bool is_elder(pid_t pid)
{
	for (size_t i = 0; i < elder_count; i++)
		if (elders[i] == pid)
			return true;
	return false;
}

static bool is_of_job(pid_t pid)
{
	pid_t self = getpid();

	for (int i = 0; i < MAX_ANCESTORS && pid && pid != self && !is_elder(pid); i++)
		if ((pid = parent_of(pid)) == self)
			return true;
	return false;
}

/* NULL if /proc is that of another PID namespace, whose numbers would name strangers here. */
static DIR *list_processes(void)
{
	char self[16] = "";
	long pid;

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
			       text_read_number(self, 1, INT32_MAX, &pid) && pid == getpid()
		       ? opendir("/proc")
		       : NULL;
}

/* Returns 0 after the last, and closes the list. */
static pid_t next_process(DIR *all)
{
	long pid;

	for (const struct dirent *entry; all && (entry = readdir(all));)
		if (text_read_number(entry->d_name, 1, INT32_MAX, &pid))
			return (pid_t)pid;
	if (all)
		closedir(all);
	return 0;
}

void timeout_prepare(void)
{
	if (!limit)
		return;

	DIR *all = list_processes();

	for (pid_t pid, *more; (pid = next_process(all));) {
		if (parent_of(pid) == getpid() &&
		    (more = reallocarray(elders, elder_count + 1, sizeof(*more)))) {
			elders = more;
			elders[elder_count++] = pid;
		}
	}
	prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static void signal_one(pid_t pid, int number)
{
	/* A stopped process must go on, to take the signal. */
	if (!kill(pid, number) && number == SIGTERM)
		kill(pid, SIGCONT);
}

/* Returns whether the job has any process left. */
static bool signal_job(pid_t child, int number)
{
	DIR *all = list_processes();

	while (waitpid(-1, NULL, WNOHANG) > 0)
		;

	/* Its number is still its own, as long as we have not reaped it. */
	bool found = !waitpid(child, NULL, WNOHANG);

	if (found)
		signal_one(child, number);
	for (pid_t pid; (pid = next_process(all));) {
		if (pid != child && is_of_job(pid)) {
			found = true;
			signal_one(pid, number);
		}
	}
	return found;
}

static void repeat_signal(pid_t child, int number)
{
	for (nanos end = sys_now() + GRACE; signal_job(child, number) && sys_now() < end;)
		sys_sleep(CHECK_PERIOD);
}

static void report(void)
{
	pid_t reporter = supervise_fork();

	if (!reporter) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
		why_report(false);
		fflush(stdout);
		_exit(EXIT_SUCCESS);
	}
	if (reporter > 0 && !supervise_until(reporter, sys_now() + REPORT_PATIENCE, &(int){ 0 }))
		kill(reporter, SIGKILL);
}

bool timeout_supervise(pid_t child, int *wait_status)
{
	if (supervise_until(child, limit ? sys_now() + limit : NEVER, wait_status))
		return true;
	/* Whoever reads our stderr may have gone, and the job must end all the same. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGTTOU, SIG_IGN);
	log_line("the job has not ended within --timeout of %g s. `urnic why` says:",
		 (double)limit / SECOND);
	report();
	signal_job(child, SIGTERM);
	repeat_signal(child, 0);
	repeat_signal(child, SIGKILL);
	*wait_status = W_EXITCODE(EXIT_TIMED_OUT, 0);
	return false;
}
