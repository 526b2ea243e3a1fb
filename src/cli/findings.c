/* Keeps the file in which a job's processes note their findings, one byte for each process. */
#include "cli/findings.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"
#include "cli/options.h"

static char home[PATH_MAX], path[PATH_MAX + 32];
static int file = -1;
/* The sweeper removes the file once this pipe is closed. */
static int lifeline = -1;
static pid_t sweeper;

bool findings_need_collecting(void)
{
	return settings_get()->error_exitcode && !getenv(FINDINGS_VARIABLE);
}

/* A daemon that has changed its user must still write it, so only its name is secret. */
static bool create_in(const char *parent)
{
	char absolute[PATH_MAX];

	if (!realpath(parent, absolute) ||
	    snprintf(home, sizeof(home), "%s/urnic-findings-XXXXXX", absolute) >= PATH_MAX ||
	    !mkdtemp(home) || chmod(home, 0711))
		return false;
	snprintf(path, sizeof(path), "%s/%llx", home, (unsigned long long)sys_random());
	file = sys_open(path, O_RDWR | O_CREAT);
	return file >= 0 && !fchmod(file, 0622);
}

bool findings_collect(const char *directory)
{
	if (create_in(directory))
		return !setenv(FINDINGS_VARIABLE, path, 1);
	log_line(
		"--error-exitcode cannot make a file in %s: %m; set TMPDIR to a writable directory",
		directory);
	return false;
}

static void remove_file(void)
{
	unlink(path);
	rmdir(home);
}

void findings_guard(void)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return;
	sweeper = fork();
	if (!sweeper) {
		/* A harness may kill the whole process group, and wait for its output to close. */
		setsid();
		dup2(ends[0], STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
		sys_read(STDIN_FILENO, &(char){ 0 }, 1);
		remove_file();
		_exit(EXIT_SUCCESS);
	}
	close(ends[0]);
	lifeline = ends[1];
}

void findings_follow(const char *directory, const char *new_place)
{
	const char *outer = getenv(FINDINGS_VARIABLE) ?: "";

	if (!strncmp(outer, directory, strlen(directory)))
		set_joined(FINDINGS_VARIABLE, new_place, "", outer + strlen(directory));
}

int findings_verdict(int wait_status)
{
	if (file < 0)
		return wait_status;

	const struct settings *settings = settings_get();
	off_t processes = lseek(file, 0, SEEK_END);

	remove_file();
	fd_drop(&lifeline);
	if (sweeper > 0)
		waitpid(sweeper, NULL, 0);
	if (processes <= 0)
		return wait_status;
	log_line("--check had findings in %lld process%s%s%s, so the exit status is %d",
		 (long long)processes, processes > 1 ? "es" : "",
		 *settings->log ? ", which are in " : "", settings->log, settings->error_exitcode);
	return W_EXITCODE(settings->error_exitcode, 0);
}
