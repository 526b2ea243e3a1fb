/* Moves the terminal's foreground into a lab, and out again. */
#include "cli/lab/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

bool terminal_is_for(char **command)
{
	return !*command || (!command[1] && (!strcmp(basename(*command), "sh") ||
					     !strcmp(basename(*command), "dash")));
}

int terminal_open(void)
{
	int terminal = sys_open("/dev/tty", O_RDWR | O_NONBLOCK);

	if (terminal >= 0 && tcgetpgrp(terminal) != getpgrp())
		fd_drop(&terminal);
	return terminal;
}

static void enter_foreground(int terminal)
{
	/* It would stop a process that asks from the background. */
	sighandler_t old = signal(SIGTTOU, SIG_IGN);

	tcsetpgrp(terminal, getpgrp());
	signal(SIGTTOU, old);
}

void terminal_take(int terminal)
{
	if (terminal >= 0 && isatty(STDIN_FILENO) && isatty(STDERR_FILENO) && !setpgid(0, 0))
		enter_foreground(terminal);
}

void terminal_take_back(int terminal)
{
	pid_t group = tcgetpgrp(terminal);

	if (group > 0 && kill(-group, 0) && errno == ESRCH)
		enter_foreground(terminal);
}
