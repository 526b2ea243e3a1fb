/* `urnic lab`: reads the plan, and waits outside for the lab's first process. */
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/hosts.h"
#include "cli/lab/init.h"
#include "cli/lab/privilege.h"
#include "cli/lab/terminal.h"
#include "cli/lab/topology.h"
#include "cli/launch.h"
#include "cli/options.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "cli/timeout.h"
#include "cli/trace/job.h"
#include "link/filter/capture.h"

static bool read_count(const char *option, const char *text, long most, uint32_t *count)
{
	long value;

	if (!text_read_number(text, 1, most, &value)) {
		log_line("--%s cannot be '%.60s': give a number from 1 to %ld", option, text, most);
		return false;
	}
	*count = (uint32_t)value;
	return true;
}

static bool read_plan(struct lab_plan *plan, char **arguments)
{
	const char *hosts = NULL, *rails = "1", *link = NULL, *timeout = NULL, *topology = NULL;
	const char *lossless = NULL;
	struct subnet_options subnet = { 0 };
	const struct own_option own[] = { { "hosts", "N", &hosts },
					  { "rails", "R", &rails },
					  { "link", "SHAPE", &link, true },
					  { "topology", "TOPOLOGY", &topology },
					  { "lossless", "DSCP,...", &lossless, true },
					  { "no-sm", NULL, &subnet.no_manager },
					  { "sm-config", "FILE", &subnet.config },
					  { "partitions", "FILE", &subnet.partitions },
					  { "vfs", "N", &subnet.vfs },
					  { "vf-pkeys", "KEYS", &subnet.vf_pkeys },
					  { "timeout", "TIME", &timeout },
					  { 0 } };
	char problem[FAULT_PROBLEM_SIZE];

	/* The interfaces outside are not the lab's. */
	unsetenv("URNIC_NETDEV");
	plan->command = options_take(arguments, own);
	if (!plan->command || !timeout_choose(timeout))
		return false;
	plan->infiniband = text_is(getenv("URNIC_LINK_LAYER") ?: "", "infiniband");
	if (!hosts && !topology)
		log_line(
			"`urnic lab` needs a size: use `urnic lab --hosts N [OPTION]... [-- COMMAND]`");
	else if (getenv("URNIC_NETDEV"))
		log_line(
			"a lab makes its own interfaces, so it takes no --netdev; --rails says how many");
	else if (link && !link_shape_parse(&plan->shape, link, problem))
		log_line("%s", problem);
	else
		return (!hosts || read_count("hosts", hosts, MAX_LAB_HOSTS, &plan->hosts)) &&
		       read_count("rails", rails, MAX_RAILS, &plan->rails) &&
		       subnet_plan_read(&plan->subnet, &subnet, plan->infiniband, plan->rails) &&
		       (plan->fabric = topology_read(topology, &plan->hosts)) &&
		       (!lossless ||
			topology_choose_lossless(plan->fabric, lossless, plan->infiniband));
	return false;
}

/* Gives every host one interface for each rail, and at least one device. */
static void set_variables(const struct lab_plan *plan)
{
	uint32_t rails = plan->rails, least = rails * (1 + plan->subnet.vfs);
	const char *asked = getenv("URNIC_DEVICES") ?: "";
	char text[16];
	long devices;

	for (uint32_t rail = 0; rail < rails; rail++) {
		snprintf(text, sizeof(text), RAIL_INTERFACE, rail);
		set_joined("URNIC_NETDEV", getenv("URNIC_NETDEV") ?: "", ",", text);
	}
	snprintf(text, sizeof(text), "%u", least);
	if (text_is(asked, "") || text_read_number(asked, 1, least, &devices))
		setenv("URNIC_DEVICES", text, 1);
	/* Only root's lab can have several users. */
	if (geteuid())
		unsetenv("URNIC_GROUP");
}

/* Makes the file, so that its path can be settled. Returns its id, or 0 after a line on stderr. */
static uint64_t create_capture(const char *path, bool infiniband)
{
	struct capture capture;
	int fd = infiniband ? capture_open_for_subnet(path) : capture_open(path);

	if (fd < 0)
		return 0;
	capture_init(&capture, fd);
	fd_drop(&capture.fd);
	return capture.id;
}

static bool is_in_shm(const char *path)
{
	return !strcmp(path, "/dev/shm") || !strncmp(path, "/dev/shm/", strlen("/dev/shm/"));
}

static bool is_shared_by_hosts(const char *path)
{
	char directory[PATH_MAX];
	bool is_relative = *path && *path != '/' && getcwd(directory, sizeof(directory));
	bool shared = !is_in_shm(is_relative ? directory : path);

	if (!shared)
		log_line(
			"each host has its own /dev/shm, so they cannot share %s; use another directory",
			path);
	return shared;
}

/* Returns an exit status. */
static int prepare(struct lab_plan *plan)
{
	lab_is_coming = true;
	set_variables(plan);
	/* As a card's packets are. Without switches to choose, the option stays the user's. */
	if (!plan->fabric->flat && !plan->infiniband && text_is(getenv("URNIC_ECN") ?: "", ""))
		setenv("URNIC_ECN", "1", 1);

	const struct settings *settings = options_settings();

	if (!settings || !is_shared_by_hosts(settings->capture) ||
	    !is_shared_by_hosts(settings->log) || !is_shared_by_hosts(settings->trace))
		return EXIT_USAGE;
	if (plan->infiniband &&
	    (uint32_t)settings->devices != plan->rails * (1 + plan->subnet.vfs)) {
		log_line(
			"a subnet's port has one device; for more on each rail, give --vfs in place of --devices");
		return EXIT_USAGE;
	}
	if (!is_shared_by_hosts(realpath("/proc/self/exe", (char[PATH_MAX]){ 0 }) ?: ""))
		return EXIT_OURS;
	if (*settings->capture)
		plan->capture = create_capture(settings->capture, plan->infiniband);
	if (*settings->capture && !plan->capture)
		return EXIT_OURS;

	/* With CAP_NET_RAW a program may do things that --strict and --check should catch. */
	bool with_raw = settings->raw || !(settings->strict || settings->check);

	return launch_prepare(false) ?: privilege_gain(with_raw) ? EXIT_SUCCESS : EXIT_OURS;
}

/* Keeps our pipes off the numbers of standard streams that are closed. They are again at exec. */
static void reserve_standard_streams(void)
{
	int fd;

	while ((fd = sys_open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
		;
	fd_close(fd);
}

/* Returns a wait status. A PID 1 cannot end by a signal of its own, so it leaves that in a page. */
static int run_lab(const struct lab_plan *plan)
{
	int *verdict = mmap(NULL, sizeof(*verdict), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (verdict == MAP_FAILED || unshare(CLONE_NEWPID)) {
		privilege_refused();
		return W_EXITCODE(EXIT_OURS, 0);
	}

	pid_t init = supervise_fork();

	if (!init) {
		*verdict = lab_init(plan);
		_exit(EXIT_SUCCESS);
	}
	if (init < 0)
		return W_EXITCODE(EXIT_OURS, 0);

	int status = supervise(init);

	return status ? status : *verdict;
}

int command_lab(char **arguments)
{
	struct lab_plan plan = { 0 };
	int status = read_plan(&plan, arguments) ? prepare(&plan) : EXIT_USAGE;

	if (status)
		return status;
	reserve_standard_streams();
	plan.terminal = terminal_open();
	trace_guard();
	status = run_lab(&plan);
	terminal_take_back(plan.terminal);
	end_like(trace_finish(status));
}
