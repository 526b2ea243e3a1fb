/* Keeps the file in which a job's processes note their findings, and their use of the device. */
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
#include "cli/sweeper.h"

static char home[PATH_MAX], path[PATH_MAX + 32];
static int file = -1;
static struct sweeper sweeper;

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
	sweeper = sweeper_start(remove_file);
}

void findings_follow(const char *directory, const char *new_place)
{
	const char *outer = getenv(FINDINGS_VARIABLE) ?: "";

	if (!strncmp(outer, directory, strlen(directory)))
		set_joined(FINDINGS_VARIABLE, new_place, "", outer + strlen(directory));
}

static bool is_wanted(enum finding_kind kind)
{
	const struct settings *settings = settings_get();

	return settings->error_exitcode && settings->check && settings->findings >> kind & 1;
}

/* The verdict may be that of an earlier command, so this goes through the file too. */
bool findings_add_idle_rails(void)
{
	if (!is_wanted(FINDING_RAILS))
		return false;

	int fd = sys_open(getenv(FINDINGS_VARIABLE) ?: "", O_WRONLY | O_APPEND);

	sys_write(fd, &(char){ MARK_OF_FINDING }, 1);
	fd_close(fd);
	log_line(
		"check: no RoCE traffic crossed any rail of the lab; the programs stayed on one host, took TCP, or got no further than asking for a connection; if that is meant, add --check=no-rails");
	return true;
}

static long long count_marks(char mark)
{
	long long count = 0;
	char bytes[4096];
	ssize_t length;

	for (off_t at = 0; (length = pread(file, bytes, sizeof(bytes), at)) > 0; at += length)
		for (ssize_t i = 0; i < length; i++)
			count += bytes[i] == mark;
	return count;
}

int findings_verdict(int wait_status)
{
	if (file < 0)
		return wait_status;

	const struct settings *settings = settings_get();
	long long processes = count_marks(MARK_OF_FINDING), users = count_marks(MARK_OF_USE);

	remove_file();
	sweeper_finish(&sweeper);
	if (!processes && !users && !wait_status && is_wanted(FINDING_UNUSED)) {
		log_line(
			"check: no process of the job used the device, so the exit status is %d; if that is meant, add --check=no-unused",
			settings->error_exitcode);
		return W_EXITCODE(settings->error_exitcode, 0);
	}
	if (!processes)
		return wait_status;
	log_line("--check had findings in %lld process%s%s%s, so the exit status is %d", processes,
		 processes > 1 ? "es" : "", *settings->log ? ", which are in " : "", settings->log,
		 settings->error_exitcode);
	return W_EXITCODE(settings->error_exitcode, 0);
}
