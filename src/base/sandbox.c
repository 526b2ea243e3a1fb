/* Finds out what this thread's seccomp filters do with the calls that urnic can do without. */
#include "base/sandbox.h"

#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/process.h"
#include "base/sys.h"

/* Counting the filters takes as long as copying 100 KiB, so the count is trusted for this long. */
#define COUNT_LIFETIME (10 * MILLISECOND)

static long tried_filters;

static bool is_filtered(void)
{
	return prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L) != SECCOMP_MODE_DISABLED;
}

static bool copies_work(void)
{
	char byte = 0;
	struct iovec part = { &byte, 1 };

	return process_vm_readv(getpid(), &part, 1, &part, 1, 0) == 1 &&
	       process_vm_writev(getpid(), &part, 1, &part, 1, 0) == 1;
}

void sandbox_try_remote_copies(void)
{
	long filters = is_filtered() ? process_status("Seccomp_filters") : 0;
	pid_t child = filters > 0 ? fork() : -1;
	char text[24];
	int status;

	if (!child) {
		/* A limit of 1 also keeps the core from a program that core_pattern names. */
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 });
		_exit(!copies_work());
	}
	snprintf(text, sizeof(text), "%ld", filters);
	if (child > 0 && waitpid(child, &status, 0) == child && !status)
		setenv(COPIES_VARIABLE, text, 1);
}

void sandbox_init(void)
{
	store_relaxed(&tried_filters, strtol(getenv(COPIES_VARIABLE) ?: "0", NULL, 10));
}

bool sandbox_allows_remote_copies(void)
{
	/* Filters are each thread's own, and are never taken away. */
	static THREAD_LOCAL nanos trusted_until;
	static THREAD_LOCAL bool forbidden;

	if (forbidden)
		return false;
	if (!is_filtered() || sys_now() < trusted_until)
		return true;
	forbidden = process_status("Seccomp_filters") != load_relaxed(&tried_filters);
	trusted_until = sys_now() + COUNT_LIFETIME;
	return !forbidden;
}
