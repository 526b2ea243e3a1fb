#include "client/spawn.h"

#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"

#define STACK_SIZE ((size_t)64 * 1024)

/* libc's clone(), under the name that sanitizers do not intercept. */
int raw_clone(int (*function)(void *), void *stack, int flags, void *argument,
	      ...) __asm__("__clone");

struct launch {
	char stacks[2][STACK_SIZE];
	char path[PATH_MAX];
	int err; /* written by the children, which share our memory */
};

bool installation_path(const char *relative, char *path, size_t size)
{
	static const char marker = 0;
	struct link_map *object = NULL;
	Dl_info info;

	dladdr1(&marker, &info, (void **)&object, RTLD_DL_LINKMAP);
	/* The main program's name is empty. */
	char *own = realpath(object && *object->l_name ? object->l_name : "/proc/self/exe", NULL);
	if (!own)
		return false;
	*strrchr(own, '/') = '\0';
	int length = snprintf(path, size, "%s/%s", own, relative);
	free(own);
	return (size_t)length < size;
}

static __attribute__((no_sanitize("address", "thread"))) int exec_agent(void *argument)
{
	static char *const arguments[] = { "urnic", "agent", "--on-demand", NULL };
	struct launch *launch = argument;

	/* No environment, so no preload, and nothing of the program's in a process that outlives
	 * it. */
	syscall(SYS_execve, launch->path, arguments, (char *const[]){ NULL });
	launch->err = errno;
	return 1;
}

/* Ends at once, so that the agent is not the program's child. */
static __attribute__((no_sanitize("address", "thread"))) int go_between(void *argument)
{
	struct launch *launch = argument;

	if (raw_clone(exec_agent, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
		      launch) < 0)
		launch->err = errno;
	return 0;
}

/* The go-between has no exit signal, so the program sees no SIGCHLD and its wait() no child. */
static void run_go_between(struct launch *launch)
{
	sigset_t all, saved;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	int pid = raw_clone(go_between, launch->stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK,
			    launch);
	if (pid < 0)
		launch->err = errno;
	else
		syscall(SYS_wait4, pid, NULL, __WALL, NULL);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

static char agent_path[PATH_MAX];

static void find_agent(void)
{
	installation_path("../bin/urnic", agent_path, sizeof(agent_path));
}

void spawn_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_agent);
}

bool spawn_agent(void)
{
	struct launch *launch = sys_pages(sizeof(*launch));
	int err = ENOMEM;

	if (launch) {
		memcpy(launch->path, agent_path, sizeof(agent_path));
		run_go_between(launch);
		err = launch->err;
		sys_unmap(launch, sizeof(*launch));
	}
	if (!err)
		return true;
	errno = err;
	complain(
		"cannot start the agent '%s': %m; bin/urnic and lib/liburnic.so belong under one prefix",
		agent_path);
	return false;
}
