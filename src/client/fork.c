/* Calls each part's hooks, in the order of their locks, around a fork or another freeze. */
#include "client/fork.h"

#include "base/lock.h"
#include "base/sys.h"

static pid_t own_pid;
static const struct fork_hooks *all_hooks[FORK_STAGES];
/* A stage that is added during the fork must not be thawed. */
static THREAD_LOCAL const struct fork_hooks *frozen[FORK_STAGES];

void freeze_from(enum fork_stage first)
{
	/* A signal handler may fork, to run a debugger for instance. */
	bool interrupted = reentered_at(first == FORK_LIFE ? RANK_LIFE : RANK_NETLINK);

	locks_begin_freeze();
	for (int stage = first; stage < FORK_STAGES; stage++) {
		frozen[stage] = interrupted ? NULL : load_acquire(&all_hooks[stage]);
		if (frozen[stage])
			frozen[stage]->freeze();
	}
}

void thaw_from(enum fork_stage first)
{
	for (int stage = FORK_STAGES - 1; stage >= (int)first; stage--)
		if (frozen[stage])
			frozen[stage]->thaw();
	locks_end_freeze();
}

static void before_fork(void)
{
	freeze_from(FORK_LIFE);
}

static void in_parent(void)
{
	thaw_from(FORK_LIFE);
}

static void in_child(void)
{
	fd_close_all_private();
	own_pid = getpid();
	for (int stage = FORK_STAGES - 1; stage >= 0; stage--) {
		if (frozen[stage] && frozen[stage]->in_child)
			frozen[stage]->in_child();
		if (frozen[stage])
			frozen[stage]->thaw();
	}
	locks_end_freeze();
}

static void hook_forks(void)
{
	own_pid = getpid();
	pthread_atfork(before_fork, in_parent, in_child);
}

void on_fork(enum fork_stage stage, const struct fork_hooks *hooks)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, hook_forks);
	store_release(&all_hooks[stage], hooks);
}

bool memory_is_borrowed(void)
{
	return own_pid && getpid() != own_pid;
}
