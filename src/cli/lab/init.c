/* Starts the keepers and the command, and sums up the traffic at the end. */
#include "cli/lab/init.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/findings.h"
#include "cli/lab/cables.h"
#include "cli/lab/door.h"
#include "cli/lab/hosts.h"
#include "cli/lab/keeper.h"
#include "cli/lab/mounts.h"
#include "cli/lab/mpi.h"
#include "cli/lab/network.h"
#include "cli/lab/on.h"
#include "cli/lab/privilege.h"
#include "cli/lab/terminal.h"
#include "cli/lab/topology.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "cli/timeout.h"

static bool create_state(const struct lab_plan *plan)
{
	if (!lab_create(plan->hosts, plan->rails)) {
		log_line("cannot make the lab's state: %m");
		return false;
	}
	topology_install(plan->fabric, plan->infiniband);
	subnet_install(&plan->subnet);
	lab->capture = plan->capture;
	lab->first_shape = plan->shape;
	lab->keepers[SWITCH] = getpid();
	cables_shape_all(plan->shape);
	return true;
}

/* Whether every keeper has written to the pipe. One that fails has said why, and closes it. */
static bool all_report(int pipe[2])
{
	uint32_t count = 0;

	close(pipe[1]);
	while (sys_read(pipe[0], &(char){ 0 }, 1) == 1)
		count++;
	close(pipe[0]);
	return count == lab->hosts;
}

static bool fork_keepers(struct keeper_pipes pipes, int other_end_of_cabled)
{
	for (uint32_t host = 1; host <= lab->hosts; host++) {
		pid_t keeper = fork();

		if (keeper < 0)
			return false;
		if (!keeper) {
			close(other_end_of_cabled);
			keeper_run(host, pipes);
			_exit(EXIT_FAILURE);
		}
		lab->keepers[host] = keeper;
	}
	return true;
}

/* Repeats what the keepers have said, as far as the first line of urnic's own. */
static void show_first_error(int errors)
{
	char text[2048] = "";

	if (pread(errors, text, sizeof(text) - 1, 0) > 0)
		fprintf(stderr, "%.*s\n",
			(int)(strchrnul(strstr(text, "urnic: ") ?: text, '\n') - text), text);
}

static bool start_hosts(void)
{
	int apart[2], cabled[2], ready[2], errors = memfd_create("urnic-errors", MFD_CLOEXEC);

	if (fcntl(errors, F_SETFL, O_APPEND) || pipe2(apart, O_CLOEXEC) ||
	    pipe2(cabled, O_CLOEXEC) || pipe2(ready, O_CLOEXEC) ||
	    !fork_keepers((struct keeper_pipes){ apart[1], cabled[0], ready[1], errors },
			  cabled[1])) {
		log_line("cannot start the lab's hosts: %m");
		return false;
	}

	bool ok = all_report(apart) && network_build_switch() && !close(cabled[1]) &&
		  all_report(ready);

	if (!ok)
		show_first_error(errors);
	return ok;
}

static bool build(const struct lab_plan *plan)
{
	if (unshare(CLONE_NEWNS | CLONE_NEWNET))
		return privilege_refused();
	findings_follow("/dev/", OUTER_DEV "/");

	mode_t users_mask = umask(022);
	bool ok = mounts_for_lab() && create_state(plan) && mounts_name_hosts() && mpi_prepare() &&
		  (!findings_need_collecting() || findings_collect(LAB_DIRECTORY)) &&
		  start_hosts() && subnet_start_managers(&plan->subnet) && door_open();

	umask(users_mask);
	return ok;
}

static void sum_up(int status)
{
	bool has_run =
		shell_status(status) != EXIT_NOT_FOUND && shell_status(status) != EXIT_CANNOT_RUN;
	const char *kind = lab->infiniband ? "InfiniBand" : "RoCE";
	char text[MAX_RAILS * 48] = "";
	uint64_t total = 0;
	int used = 0;

	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		unsigned long long bytes = load_relaxed(&lab->crossed[rail]);

		used += snprintf(text + used, sizeof(text) - (size_t)used,
				 "%s%llu bytes on rail %u", rail ? ", " : "", bytes, rail);
		total += bytes;
	}
	if (total)
		log_line("lab: %s carried %s", kind, text);
	else if (has_run && (status || lab->hosts == 1 || !findings_add_idle_rails()))
		log_line(
			"lab: warning: no %s traffic crossed any rail; the programs stayed on one host, did not use the device, or got no further than asking for a connection",
			kind);
}

int lab_init(const struct lab_plan *plan)
{
	door_announce();
	if (!build(plan))
		return W_EXITCODE(EXIT_OURS, 0);
	/* No command was there to take it. */
	if (supervise_pending())
		return W_EXITCODE(0, supervise_pending());
	timeout_prepare();

	pid_t command = supervise_fork();

	if (!command) {
		store_relaxed(&lab->command, getpid());
		if (terminal_is_for(plan->command))
			terminal_take(plan->terminal);
		supervise_release();
		_exit(on_first_host(plan->command));
	}
	if (command < 0)
		return W_EXITCODE(EXIT_OURS, 0);

	int status;
	bool in_time = timeout_supervise(command, &status);

	sum_up(status);
	return in_time ? findings_verdict(status) : status;
}
