/* Keeps the file in which a job's processes note their findings, one byte for each process. */
#include "cli/findings.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "abi/settings.h"
#include "base/log.h"

static char path[PATH_MAX];
static int file = -1;

bool findings_need_watch(void)
{
	return settings_get()->error_exitcode && !getenv(FINDINGS_VARIABLE);
}

bool findings_watch(const char *directory)
{
	char absolute[PATH_MAX];

	if (realpath(directory, absolute) &&
	    snprintf(path, sizeof(path), "%s/urnic-findings-XXXXXX", absolute) < PATH_MAX)
		file = mkostemp(path, O_CLOEXEC);
	if (file < 0)
		log_line(
			"--error-exitcode cannot make a file in %s: %m; set TMPDIR to a writable directory",
			directory);
	return file >= 0 && !setenv(FINDINGS_VARIABLE, path, 1);
}

int findings_verdict(int wait_status)
{
	if (file < 0)
		return wait_status;

	const struct settings *settings = settings_get();
	off_t processes = lseek(file, 0, SEEK_END);

	unlink(path);
	if (processes <= 0)
		return wait_status;
	log_line("--check had findings in %lld process%s%s%s, so the exit status is %d",
		 (long long)processes, processes > 1 ? "es" : "",
		 *settings->log ? ", which are in " : "", settings->log, settings->error_exitcode);
	return W_EXITCODE(settings->error_exitcode, 0);
}
