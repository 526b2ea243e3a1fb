/* The `urnic` command. */
#include <stdlib.h>
#include <string.h>

#include "agent/agent.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/door.h"
#include "cli/lab/faults.h"
#include "cli/options.h"

static int help(char **arguments)
{
	(void)arguments;
	puts("urnic: an RDMA (RoCE) device in user space\n"
	     "\n"
	     "usage: urnic run [OPTION]... [--] PROGRAM [ARG]...   run a verbs program on urnic\n"
	     "       urnic env [--format sh|fish|csh|github] [OPTION]...\n"
	     "                                 print the variables that have the same effect\n"
	     "       urnic lab --hosts N [--rails R] [--link SHAPE] [OPTION]... [-- COMMAND]\n"
	     "                                 run a command or a shell in a cluster of its own\n"
	     "       urnic lab --topology leaf-spine:LEAVES,SPINES|FILE [--lossless DSCP,...] ...\n"
	     "                                 the same with switches; FILE is from ibnetdiscover\n"
	     "       urnic lab --link-layer infiniband [--no-sm] [--partitions FILE] [--sm-config FILE]\n"
	     "                 [--vfs N] [--vf-pkeys KEYS] ...   the same, in a subnet that OpenSM runs\n"
	     "       urnic on HOST [--] COMMAND   in a lab, run a command on another host, or on all\n"
	     "       urnic stat [--json] [--watch] [--fabric]\n"
	     "                                 show devices, processes, QPs, connections and switches\n"
	     "       urnic why [--json]        say who waits for what, in a job that hangs\n"
	     "       urnic wait --port N [--tcp] [--timeout TIME]   wait until a program listens\n"
	     "       urnic fault port-down|port-up|unplug|replug [--device NAME]\n"
	     "       urnic fault qp QPN | fatal [--device NAME] [--pid PID]\n"
	     "       urnic fault hold QPN | release [QPN]\n"
	     "       urnic fault rules RULES|off [--pid PID]\n"
	     "                                 cause a fault in programs that are running\n"
	     "       urnic fault link-down|link-up LINK | link LINK SHAPE\n"
	     "       urnic fault switch-down|switch-up SWITCH | pause-storm LINK [off]\n"
	     "       urnic fault partition HOST,... HOST,... [--one-way] | crash HOST | heal\n"
	     "                                 cut or shape a lab's links\n"
	     "       urnic fault list [--json] | reset   show the faults in force, or end them all\n"
	     "       urnic trace FILE          write the file of --trace now, for a job that runs\n"
	     "       urnic doctor [OPTION]...  check this host, and run a short transfer\n"
	     "       urnic agent [--group GROUP]   run the agent in the foreground\n"
	     "       urnic --help | --version\n"
	     "\n"
	     "options:");
	options_print(stdout);
	puts("  --timeout TIME      for run and lab: print `urnic why`, end the job, and exit with 124\n"
	     "\n"
	     "Without --netdev, nothing leaves this host. Each option has a variable, such as\n"
	     "URNIC_NETDEV. The agent starts by itself when a program needs it.\n"
	     "stat, why, wait, fault and agent take --instance and --group. In a lab, stat, wait\n"
	     "and fault take --host HOST. A SHAPE is like rate=10g,delay=20us,loss=0.1%.\n"
	     "A LINK is HOST[:RAIL], SWITCH[:PORT], or two nodes, as in leaf1-spine2.\n"
	     "From another terminal they, `why` and `on` find your only lab, or take --lab PID.\n"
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
	const char *on_demand = NULL;

	if (!options_pick(arguments,
			  (struct own_option[]){ { "on-demand", NULL, &on_demand }, { 0 } }))
		return EXIT_USAGE;
	if (*arguments) {
		log_line(
			"`urnic agent` takes no '%s'; all options but --instance and --group belong to `urnic run`",
			*arguments);
		return EXIT_USAGE;
	}
	return agent_main(&settings_get()->instance, on_demand);
}

static const struct {
	const char *name;
	int (*run)(char **arguments);
} commands[] = {
	{ "run", command_run },	    { "env", command_env },
	{ "agent", command_agent }, { "stat", command_stat },
	{ "fault", command_fault }, { "doctor", command_doctor },
	{ "lab", command_lab },	    { "on", command_on },
	{ "wait", command_wait },   { "why", command_why },
	{ "trace", command_trace }, { "help", help },
	{ "--help", help },	    { "-h", help },
	{ "--version", version },
};

/* Returns 0, or an exit status; or does not return, if the command has gone into a lab. */
static int follow_to_lab(char **words)
{
	bool is_fault = text_is(*words, "fault"), is_on = text_is(*words, "on");

	if (!is_fault && !is_on && !text_is(*words, "stat") && !text_is(*words, "why") &&
	    !text_is(*words, "wait"))
		return 0;
	return door_follow(words, is_on || (is_fault && words[1] && is_lab_fault(words[1])));
}

static int dispatch(char **words)
{
	if (!*words) {
		log_line("no command given; try `urnic run -- ibv_devinfo`, or `urnic --help`");
		return EXIT_USAGE;
	}
	if (options_list_cards(words) || options_list_cards(words + 1))
		return EXIT_SUCCESS;
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		if (!text_is(*words, commands[i].name))
			continue;
		if (words[1] && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h")))
			return help(NULL);

		int status = follow_to_lab(words);

		return status ? status : commands[i].run(words + 1);
	}
	log_line("unknown command '%s'; `urnic --help` lists the commands", *words);
	return EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status = dispatch(argv + (argc > 0));

	if (fflush(stdout) || ferror(stdout)) {
		log_line("cannot write the output: %m");
		/* For `why`, 1 says that something is stuck. */
		return argc > 1 && text_is(argv[1], "why") ? EXIT_USAGE : EXIT_FAILURE;
	}
	return status;
}
