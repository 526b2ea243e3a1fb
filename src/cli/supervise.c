/* Forks, passes signals on, and ends as the child did. */
#include "cli/supervise.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"

#define SIGNAL_STATUS 128

static const int passed_on[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };
static sigset_t awaited, original_mask;
static sighandler_t original_child_handler;

static void block_signals(void)
{
	if (sigismember(&awaited, SIGCHLD))
		return;
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++)
		sigaddset(&awaited, passed_on[i]);
	sigprocmask(SIG_BLOCK, &awaited, &original_mask);
	/* If it were ignored, no status could be had. */
	original_child_handler = signal(SIGCHLD, SIG_DFL);
}

pid_t supervise_fork(void)
{
	int lifeline[2];

	block_signals();

	pid_t child = pipe2(lifeline, O_CLOEXEC) ? -1 : fork();

	if (child < 0) {
		log_line("cannot start a process: %m");
		return -1;
	}
	if (!child) {
		close(lifeline[1]);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		/* The parent may be dead already. getppid() cannot tell in a new PID namespace. */
		if (sys_wait(lifeline[0], POLLIN, 0))
			_exit(EXIT_FAILURE);
	}
	close(lifeline[0]);
	return child;
}

void supervise_release(void)
{
	signal(SIGCHLD, original_child_handler);
	sigprocmask(SIG_SETMASK, &original_mask, NULL);
}

int supervise_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++)
		if (sigismember(&pending, passed_on[i]))
			return passed_on[i];
	return 0;
}

bool supervise_until(pid_t child, nanos deadline, int *wait_status)
{
	for (;;) {
		siginfo_t info;

		for (pid_t ended; (ended = waitpid(-1, wait_status, WNOHANG)) > 0;)
			if (ended == child)
				return true;

		nanos now = sys_now();

		if (now >= deadline)
			return false;

		struct timespec left = { .tv_sec = (time_t)((deadline - now) / SECOND),
					 .tv_nsec = (long)((deadline - now) % SECOND) };
		int number = sigtimedwait(&awaited, &info, deadline == NEVER ? NULL : &left);

		/* A terminal sends the signals of its keys to the child as well. */
		if (number > 0 && number != SIGCHLD &&
		    (info.si_code != SI_KERNEL || number == SIGHUP))
			kill(child, number);
	}
}

int supervise(pid_t child)
{
	int status;

	supervise_until(child, NEVER, &status);
	return status;
}

int shell_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? SIGNAL_STATUS + WTERMSIG(wait_status)
					: WEXITSTATUS(wait_status);
}

void end_like(int wait_status)
{
	if (WIFSIGNALED(wait_status)) {
		/* Our core must not take the place of the child's. */
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		signal(WTERMSIG(wait_status), SIG_DFL);
		raise(WTERMSIG(wait_status));
		supervise_release();
	}
	_exit(shell_status(wait_status));
}
