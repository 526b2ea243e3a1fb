/* Keeps the file in which a job's processes note their findings, one byte for each process. */
#include "cli/findings.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "abi/settings.h"
#include "base/log.h"
#include "base/sys.h"

static char home[PATH_MAX], path[PATH_MAX + 32];
static int file = -1;

bool findings_need_watch(void)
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

bool findings_watch(const char *directory)
{
	if (create_in(directory))
		return !setenv(FINDINGS_VARIABLE, path, 1);
	log_line(
		"--error-exitcode cannot make a file in %s: %m; set TMPDIR to a writable directory",
		directory);
	return false;
}

int findings_verdict(int wait_status)
{
	if (file < 0)
		return wait_status;

	const struct settings *settings = settings_get();
	off_t processes = lseek(file, 0, SEEK_END);

	unlink(path);
	rmdir(home);
	if (processes <= 0)
		return wait_status;
	log_line("--check had findings in %lld process%s%s%s, so the exit status is %d",
		 (long long)processes, processes > 1 ? "es" : "",
		 *settings->log ? ", which are in " : "", settings->log, settings->error_exitcode);
	return W_EXITCODE(settings->error_exitcode, 0);
}
