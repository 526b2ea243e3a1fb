/* Forks a process that waits for the end of a pipe. */
#include "cli/sweeper.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/sys.h"

struct sweeper sweeper_start(void (*sweep)(void))
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return (struct sweeper){ .lifeline = -1 };

	pid_t pid = fork();

	if (!pid) {
		/* A harness may kill the whole process group, and wait for its output to close. */
		setsid();
		dup2(ends[0], STDIN_FILENO);
		closefrom(STDIN_FILENO + 1);
		sys_read(STDIN_FILENO, &(char){ 0 }, 1);
		sweep();
		_exit(EXIT_SUCCESS);
	}
	close(ends[0]);
	return (struct sweeper){ .pid = pid, .lifeline = ends[1] };
}

void sweeper_finish(struct sweeper *sweeper)
{
	if (sweeper->pid <= 0)
		return;
	/* A child that has outlived the job may hold the pipe open too. */
	if (!waitpid(sweeper->pid, NULL, WNOHANG)) {
		sys_write(sweeper->lifeline, "", 1);
		waitpid(sweeper->pid, NULL, 0);
	}
	fd_drop(&sweeper->lifeline);
	sweeper->pid = 0;
}
