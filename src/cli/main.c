/* The `urnic` command. */
#include <stdlib.h>
#include <string.h>

#include "agent/agent.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/options.h"

static int help(char **arguments)
{
	(void)arguments;
	puts("urnic: an RDMA (RoCE) device in user space\n"
	     "\n"
	     "usage: urnic run [OPTION]... [--] PROGRAM [ARG]...   run a verbs program on urnic\n"
	     "       urnic env [OPTION]...     print shell exports with the same effect\n"
	     "       urnic stat [--json] [--watch]   show devices, processes and QPs\n"
	     "       urnic fault port-down|port-up [--device NAME]\n"
	     "       urnic fault qp QPN | fatal [--device NAME] [--pid PID]\n"
	     "       urnic fault hold QPN | release [QPN]\n"
	     "                                 cause a fault in programs that are running\n"
	     "       urnic doctor [OPTION]...  check this host, and run a short transfer\n"
	     "       urnic agent               run the per-host agent in the foreground\n"
	     "       urnic --help | --version\n"
	     "\n"
	     "options:");
	options_print(stdout);
	puts("\n"
	     "Without --netdev, nothing leaves this host. Each option has a variable, such as\n"
	     "URNIC_NETDEV. The agent starts by itself when a program needs it.\n"
	     "\n"
	     "example: urnic run -- ibv_devinfo");
	return EXIT_SUCCESS;
}

static int version(char **arguments)
{
	(void)arguments;
	puts("urnic " URNIC_VERSION);
	return EXIT_SUCCESS;
}

static int command_agent(char **arguments)
{
	bool on_demand = *arguments && !strcmp(*arguments, "--on-demand");

	if (arguments[on_demand]) {
		log_line("`urnic agent` takes no '%s'; options belong to `urnic run`",
			 arguments[on_demand]);
		return EXIT_USAGE;
	}
	return agent_main(on_demand);
}

static const struct {
	const char *name;
	int (*run)(char **arguments);
} commands[] = {
	{ "run", command_run },	  { "env", command_env },     { "agent", command_agent },
	{ "stat", command_stat }, { "fault", command_fault }, { "doctor", command_doctor },
	{ "help", help },	  { "--help", help },	      { "-h", help },
	{ "--version", version },
};

static int dispatch(char **words)
{
	if (!*words) {
		log_line("no command given; try `urnic run -- ibv_devinfo`, or `urnic --help`");
		return EXIT_USAGE;
	}
	if (options_list_cards(words) || options_list_cards(words + 1))
		return EXIT_SUCCESS;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (strcmp(*words, commands[i].name) != 0)
			continue;
		if (words[1] && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h")))
			return help(NULL);
		return commands[i].run(words + 1);
	}
	log_line("unknown command '%s'; `urnic --help` lists the commands", *words);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status = dispatch(argv + (argc > 0));

	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write the output: %m");
		return EXIT_FAILURE;
	}
	return status;
}
