/* Forks a process for each host, and ends them all with the first that fails. */
#include "cli/lab/on.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/hosts.h"
#include "cli/lab/torchrun.h"
#include "cli/program.h"
#include "cli/supervise.h"

/* Only node1 reads our input. */
static _Noreturn void become(uint32_t host, uint32_t hosts, char **command, const sigset_t *mask)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	if (host > 1)
		dup2(sys_open("/dev/null", O_RDONLY), STDIN_FILENO);
	torchrun_give_rank(command, host, hosts);
	_exit(host_exec(host, command));
}

static void signal_all(const pid_t *children, uint32_t count, int number)
{
	for (uint32_t i = 0; i < count; i++)
		if (children[i] > 0)
			kill(children[i], number);
}

/* Returns how many are left. */
static uint32_t reap(pid_t *children, uint32_t count, int *first_failure)
{
	uint32_t left = 0;

	for (uint32_t i = 0; i < count; i++) {
		int status;

		if (children[i] > 0 && waitpid(children[i], &status, WNOHANG) == children[i]) {
			children[i] = 0;
			if (status && !*first_failure) {
				*first_failure = shell_status(status);
				signal_all(children, count, SIGTERM);
			}
		}
		left += children[i] > 0;
	}
	return left;
}

static int on_hosts(uint32_t hosts, char **command)
{
	static const int numbers[] = {
		SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2
	};
	static pid_t children[MAX_LAB_HOSTS];
	sigset_t awaited, mask;
	siginfo_t info;
	int failure = 0;

	sigemptyset(&awaited);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		sigaddset(&awaited, numbers[i]);
	sigprocmask(SIG_BLOCK, &awaited, &mask);
	signal(SIGCHLD, SIG_DFL);
	for (uint32_t i = 0; i < hosts && !failure; i++) {
		children[i] = fork();
		if (!children[i])
			become(i + 1, hosts, command, &mask);
		if (children[i] > 0)
			continue;
		log_line("cannot start a process: %m");
		failure = EXIT_OURS;
		signal_all(children, hosts, SIGTERM);
	}
	/* A terminal sends the signals of its keys to the children as well. */
	while (reap(children, hosts, &failure))
		if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD &&
		    info.si_code != SI_KERNEL)
			signal_all(children, hosts, info.si_signo);
	return failure;
}

int on_first_host(char **command)
{
	uint32_t hosts = torchrun_hosts(command, lab->hosts);

	if (hosts <= lab->hosts)
		return hosts > 1 ? on_hosts(hosts, command) : host_exec(1, command);
	log_line("torchrun is to have %u nodes, and the lab has %u; give --hosts %u", hosts,
		 lab->hosts, hosts);
	return EXIT_USAGE;
}

int command_on(char **arguments)
{
	if (!*arguments || **arguments == '-') {
		log_line("no host given; use `urnic on HOST|all [--] COMMAND [ARG]...`");
		return EXIT_USAGE;
	}
	if (!lab_is_here("`urnic on`"))
		return EXIT_OURS;

	const char *name = *arguments++;
	char **command = arguments + (*arguments && text_is(*arguments, "--"));

	if (!text_is(name, "all")) {
		uint32_t host = host_named(name);

		return host ? host_exec(host, command) : EXIT_USAGE;
	}
	if (*command)
		return on_hosts(lab->hosts, command);
	log_line("no command given; use `urnic on all [--] COMMAND [ARG]...`");
	return EXIT_USAGE;
}
