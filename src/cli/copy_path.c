/* Has a child copy from this process, as a peer would, and names what stops it. */
#include "cli/copy_path.h"

#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/sandbox.h"
#include "base/sys.h"
#include "memory/remote.h"

/* Yama treats a child that reaches for its parent as it treats two unrelated programs. */
static bool child_reaches(const struct remote_memory *own)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(!remote_probe(own));
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static long yama_scope(void)
{
	char text[8] = "";

	sys_read_file("/proc/sys/kernel/yama/ptrace_scope", text, sizeof(text));
	return strtol(text, NULL, 10);
}

static const char *try_copy(const struct remote_memory *own)
{
	if (!remote_prepare(&(struct remote_call){ 0 }))
		return "this host has no robust futexes, by which a peer's death is proved";
	if (!sandbox_allows_remote_copies())
		return "a seccomp filter forbids process_vm_readv or process_vm_writev; allow both";
	if (child_reaches(own))
		return NULL;
	if (yama_scope() == 1)
		return "Yama keeps processes out of each other's memory; `--one-copy allow-ptrace` lifts that for your program";
	return "the kernel refuses process_vm_readv between your processes";
}

const char *copy_path_obstacle(enum one_copy mode)
{
	struct remote_owner owner;
	struct remote_memory own;

	if (mode == ONE_COPY_OFF)
		return "--one-copy is off";
	if (mode == ONE_COPY_ALLOW_PTRACE)
		prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	sandbox_try_remote_copies();
	sandbox_init();
	remote_open(&owner, &own);

	const char *obstacle = try_copy(&own);

	remote_close(&owner);
	return obstacle;
}
