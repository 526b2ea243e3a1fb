/* Starts the agent through a short-lived process, so that it is not the program's child. */
#include "client/spawn.h"

#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/process.h"
#include "base/sys.h"

#define LAUNCH_CHECK_PERIOD (100 * MICROSECOND)
/* The foster parent is the go-between, when it stays as the agent's parent. */
#define FOSTER_PERIOD (100 * MILLISECOND)
#define FOSTER_MAX_FD 65536
#define STACK_SIZE ((size_t)64 * 1024)

/* libc's clone(), under the name that sanitizers do not intercept. */
int raw_clone(int (*function)(void *), void *stack, int flags, void *argument,
	      ...) __asm__("__clone");

struct launch {
	char stacks[2][STACK_SIZE];
	char instance[INSTANCE_NAME_MAX + 32], group[32]; /* variables, with their names */
	char *environment[4];
	pid_t parent;
	bool stays; /* the go-between stays as the agent's parent */
	/* Written by the children, which share our memory. */
	int err;
	bool launched;
};

static char agent_path[PATH_MAX];

bool installation_path(const char *relative, char *path, size_t size)
{
	static const char marker = 0;
	struct link_map *object = NULL;
	Dl_info info;

	dladdr1(&marker, &info, (void **)&object, RTLD_DL_LINKMAP);
	/* The command's own name is empty. QEMU's user mode knows only this spelling of its file.
	 */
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

	syscall(SYS_execve, agent_path, arguments, launch->environment);
	launch->err = errno;
	return 1;
}

/*
 * Stays until the agent or the program has ended. It shares errno with a thread of the program, and
 * so makes only calls that cannot fail.
 */
static __attribute__((no_sanitize("address", "thread"))) void keep_agent(pid_t parent)
{
	struct timespec period = { .tv_nsec = FOSTER_PERIOD };

	while (syscall(SYS_getppid) == parent && !syscall(SYS_wait4, -1, NULL, WNOHANG, NULL))
		syscall(SYS_nanosleep, &period, NULL);
}

/*
 * Ends at once, so that the agent is not the program's child. But an orphan goes to PID 1 or to a
 * subreaper, and if the program is one, it would wait for the agent as for a child of its own.
 */
static __attribute__((no_sanitize("address", "thread"))) int go_between(void *argument)
{
	struct launch *launch = argument;

	if (raw_clone(exec_agent, launch->stacks[1] + STACK_SIZE, CLONE_VM | CLONE_VFORK | SIGCHLD,
		      launch) < 0)
		launch->err = errno;
	if (launch->stays && !launch->err) {
		syscall(SYS_prctl, PR_SET_NAME, "urnic-keeper");
		if (syscall(SYS_close_range, 0, ~0U, 0))
			for (long fd = 0; fd < FOSTER_MAX_FD; fd++)
				syscall(SYS_close, fd);
		store_release(&launch->launched, true);
		keep_agent(launch->parent);
	}
	return 0;
}

static bool inherits_orphans(void)
{
	int subreaper = 0;

	prctl(PR_GET_CHILD_SUBREAPER, &subreaper, 0L, 0L, 0L);
	return subreaper || getpid() == 1;
}

/*
 * The go-between has no exit signal, so the program sees no SIGCHLD and its wait() no child.
 * Returns its pid if it stays, or else 0.
 */
static pid_t run_go_between(struct launch *launch)
{
	sigset_t all, saved;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);

	pid_t pid = raw_clone(go_between, launch->stacks[0] + STACK_SIZE,
			      CLONE_VM | (launch->stays ? 0 : CLONE_VFORK), launch);

	if (pid < 0)
		launch->err = errno;
	while (pid > 0 && !load_acquire(&launch->launched)) {
		if (syscall(SYS_wait4, pid, NULL, __WALL | (launch->stays ? WNOHANG : 0), NULL))
			pid = 0;
		else
			sys_sleep(LAUNCH_CHECK_PERIOD);
	}
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return MAX(pid, 0);
}

static long count_filters(void)
{
	return prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L) > 0 ? MAX(process_status("Seccomp_filters"), 1)
							 : 0;
}

/* Filters that were there at the exec, such as a container's, have let a program be started. */
static long filters_at_start;

static __attribute__((constructor)) void note_filters(void)
{
	filters_at_start = count_filters();
}

bool spawn_may_be_fatal(void)
{
	return count_filters() > filters_at_start;
}

/* All that the agent gets of the program's environment: no preload, and none of its secrets. */
static char *library_path;

static void find_agent(void)
{
	installation_path("../bin/urnic", agent_path, sizeof(agent_path));
	if (getenv("LD_LIBRARY_PATH") &&
	    asprintf(&library_path, "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH")) < 0)
		library_path = NULL;
}

void spawn_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_agent);
}

/* Frees the launch now, or once its foster parent has ended. We look for that at the next launch.
 */
static void remember_foster(pid_t foster, struct launch *launch)
{
	static pid_t last_foster;
	static struct launch *last_launch;

	if (last_foster && syscall(SYS_wait4, last_foster, NULL, __WALL | WNOHANG, NULL) > 0)
		sys_unmap(last_launch, sizeof(*last_launch));
	last_foster = foster;
	last_launch = launch;
	if (!foster)
		sys_unmap(launch, sizeof(*launch));
}

static void set_environment(struct launch *launch, const struct instance *instance)
{
	char **next = launch->environment;

	snprintf(launch->instance, sizeof(launch->instance), "URNIC_INSTANCE=%s", instance->name);
	snprintf(launch->group, sizeof(launch->group), "URNIC_GROUP=%u", instance->group);
	*next++ = launch->instance;
	if (instance->group != NO_GROUP)
		*next++ = launch->group;
	*next = library_path;
}

bool spawn_agent(const struct instance *instance)
{
	struct launch *launch = sys_pages(sizeof(*launch));
	int err = ENOMEM;

	if (launch) {
		set_environment(launch, instance);
		launch->parent = getpid();
		launch->stays = inherits_orphans();

		pid_t foster = run_go_between(launch);

		err = launch->err;
		remember_foster(foster, launch);
	}
	if (!err)
		return true;
	errno = err;
	complain(
		"cannot start the agent '%s': %m; bin/urnic and lib/liburnic.so belong under one prefix",
		agent_path);
	return false;
}
