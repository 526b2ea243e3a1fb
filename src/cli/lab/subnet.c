/* Reads the options for a subnet, and starts Debian's OpenSM with a directory of its own. */
#include "cli/lab/subnet.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "abi/subnet.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/hosts.h"
#include "cli/options.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "fabric/sma.h"

#define MANAGER_DIRECTORY LAB_DIRECTORY "/opensm%u"
#define MANAGER_PATIENCE (120 * SECOND)
#define MANAGER_LOOK_PERIOD (10 * MILLISECOND)
#define PARTITION_BITS 0x7fff

static bool read_file_option(char path[PATH_MAX], const char *option, const char *given)
{
	struct stat status;

	if (!given || (realpath(given, path) && !access(path, R_OK) && !stat(path, &status) &&
		       (errno = EISDIR, !S_ISDIR(status.st_mode))))
		return true;
	log_line("--%s cannot read %.200s: %m", option, given);
	return false;
}

/* The partitions of one function, joined by +. The default one follows them, unless it is named. */
static bool read_partitions(uint16_t *partitions, char *item)
{
	uint32_t count = 0;

	for (const char *word; (word = strsep(&item, "+"));) {
		char *end;
		unsigned long pkey = strtoul(word, &end, 0);

		if (end[strspn(end, SPACES)] || pkey > UINT16_MAX || !(pkey & PARTITION_BITS) ||
		    count == MAX_PKEYS - 1) {
			log_line(
				"--vf-pkeys cannot have '%.60s': give each function up to %d P_Keys, as in 0x1+0x2,0x3",
				word, MAX_PKEYS - 1);
			return false;
		}
		partitions[count++] = (uint16_t)pkey;
	}
	if (pkey_find(partitions, DEFAULT_PKEY) < 0)
		partitions[count] = DEFAULT_PKEY;
	return true;
}

static bool read_functions(struct subnet_plan *plan, const struct subnet_options *options,
			   uint32_t rails)
{
	long vfs = 0, most = MAX_DEVICES / rails - 1;
	char *copy = strdup(options->vf_pkeys ? options->vf_pkeys : ""), *list = copy, *item;
	bool ok = copy;

	if (options->vfs && !text_read_number(options->vfs, 0, most, &vfs)) {
		log_line(
			"--vfs cannot be '%.60s': a host has at most %d devices, so give a number up to %ld",
			options->vfs, MAX_DEVICES, most);
		ok = false;
	}
	plan->vfs = (uint32_t)vfs;
	for (uint32_t function = 1; function <= plan->vfs; function++)
		plan->vf_partitions[function][0] = DEFAULT_PKEY;
	for (uint32_t function = 1; ok && options->vf_pkeys && (item = text_next_item(&list));
	     function++) {
		if (function > plan->vfs)
			log_line("--vf-pkeys has more lists than --vfs makes functions");
		ok = function <= plan->vfs && read_partitions(plan->vf_partitions[function], item);
	}
	free(copy);
	return ok;
}

bool subnet_plan_read(struct subnet_plan *plan, const struct subnet_options *options,
		      bool infiniband, uint32_t rails)
{
	bool has_files = options->config || options->partitions;

	plan->starts_manager = infiniband && !options->no_manager;
	if (!infiniband && (has_files || options->no_manager || options->vfs || options->vf_pkeys))
		log_line(
			"--no-sm, --sm-config, --partitions, --vfs and --vf-pkeys are for a subnet; add --link-layer infiniband");
	else if (has_files && options->no_manager)
		log_line(
			"--sm-config and --partitions are for the OpenSM that --no-sm leaves out; give them to your own");
	else
		return read_file_option(plan->config, "sm-config", options->config) &&
		       read_file_option(plan->partitions, "partitions", options->partitions) &&
		       read_functions(plan, options, rails);
	return false;
}

void subnet_install(const struct subnet_plan *plan)
{
	lab->vfs = plan->vfs;
	for (uint32_t rail = 0; lab->vfs && rail < lab->rails; rail++) {
		for (uint32_t host = 1; host <= lab->hosts; host++) {
			struct host_tables *tables = &lab_fabrics[rail].host_tables[host];

			for (uint32_t function = 1; function <= lab->vfs; function++)
				memcpy(tables->functions[function].partitions,
				       plan->vf_partitions[function],
				       sizeof(plan->vf_partitions[function]));
			sma_share_pkeys(tables);
		}
	}
}

/* The lab's faults and checks are meant for the user's programs. */
static void set_environment(const char *directory)
{
	static const char *const for_programs[] = { "URNIC_FAULT",	   "URNIC_HOSTILE",
						    "URNIC_CHECK",	   "URNIC_STRICT",
						    "URNIC_EXPLAIN",	   "URNIC_TRACE",
						    "URNIC_ERROR_EXITCODE" };

	for (size_t i = 0; i < ARRAY_SIZE(for_programs); i++)
		unsetenv(for_programs[i]);
	setenv("OSM_CACHE_DIR", directory, 1);
	setenv("OSM_TMP_DIR", directory, 1);
	set_joined("PATH", getenv("PATH") ?: "/usr/bin:/bin", ":", "/usr/sbin:/sbin");
}

/* The machine's own /etc/opensm is not for this subnet. `-d2` writes each line of the log at once,
 * and `-L` bounds it in MB, since it lies in memory.
 */
static int become_manager(const struct subnet_plan *plan, uint32_t rail, int output)
{
	char directory[64], log[80], none[80], guid[24];
	char *command[] = { "opensm", "-g",
			    guid,     "-f",
			    log,      "-d2",
			    "-L",     "8",
			    "-F",     *plan->config ? (char *)plan->config : "/dev/null",
			    "-P",     *plan->partitions ? (char *)plan->partitions : none,
			    NULL };

	snprintf(directory, sizeof(directory), MANAGER_DIRECTORY, rail);
	snprintf(log, sizeof(log), "%s/opensm.log", directory);
	snprintf(none, sizeof(none), "%s/partitions.conf", directory);
	snprintf(guid, sizeof(guid), "%#" PRIx64, subnet_guid(1, rail));
	/* A file of settings may name the partitions itself. */
	if (*plan->config && !*plan->partitions)
		command[ARRAY_SIZE(command) - 3] = NULL;
	set_environment(directory);
	setsid();
	supervise_release();
	dup2(sys_open("/dev/null", O_RDONLY), STDIN_FILENO);
	dup2(output, STDOUT_FILENO);
	dup2(output, STDERR_FILENO);
	return host_exec(1, command);
}

/* Returns a descriptor for the log, which also takes what OpenSM prints; or -1. */
static int open_log(uint32_t rail)
{
	char path[80];

	snprintf(path, sizeof(path), MANAGER_DIRECTORY, rail);
	mkdir(path, 0755);
	snprintf(path, sizeof(path), MANAGER_DIRECTORY "/opensm.log", rail);
	return sys_open(path, O_RDWR | O_CREAT | O_APPEND);
}

static bool functions_are_known(uint32_t rail)
{
	struct fabric *fabric = &lab_fabrics[rail];

	for (uint32_t host = 1; host <= lab->hosts; host++)
		for (uint32_t function = 1; function <= lab->vfs; function++)
			if (load_relaxed(&fabric_end_port(fabric, host)->state) ==
				    IBV_PORT_ACTIVE &&
			    !load_relaxed(&fabric->host_tables[host].aliases[function]))
				return false;
	return true;
}

/* The end of the log, as a string. */
static const char *read_log(int log)
{
	static char text[1 << 16];
	off_t size = lseek(log, 0, SEEK_END);
	ssize_t length = pread(log, text, sizeof(text) - 1, MAX(size - (off_t)sizeof(text) + 1, 0));

	text[MAX(length, 0)] = '\0';
	return text;
}

static bool give_up(int log, const char *what)
{
	const char *text = read_log(log);

	log_line("OpenSM %s; with --no-sm the lab starts without it. Its log ends:", what);
	fputs(text + MAX((int)strlen(text) - 1000, 0), stderr);
	return false;
}

/* Its administrator answers only a little after the ports are active, and the log says when. */
static bool await_subnet(uint32_t rail, pid_t manager, int log)
{
	bool is_up = false;
	int status;

	for (nanos began = sys_now(); !supervise_pending(); sys_sleep(MANAGER_LOOK_PERIOD)) {
		const char *text = read_log(log), *typo = strstr(text, "PARSE ERROR");

		/* OpenSM would go on with no partitions at all. */
		if (typo) {
			log_line("OpenSM cannot read the partitions: %.*s",
				 (int)strcspn(typo, "\n"), typo);
			return false;
		}
		is_up = is_up || strstr(text, "SUBNET UP");
		if (is_up && functions_are_known(rail))
			break;
		if (waitpid(manager, &status, WNOHANG) == manager) {
			if (shell_status(status) != EXIT_NOT_FOUND)
				return give_up(log, "has ended");
			log_line(
				"cannot find `opensm`; install the package opensm, or give --no-sm");
			return false;
		}
		if (sys_now() - began > MANAGER_PATIENCE)
			return give_up(log, "has not brought the subnet up in two minutes");
	}
	return true;
}

bool subnet_start_managers(const struct subnet_plan *plan)
{
	bool ok = true;

	for (uint32_t rail = 0; ok && plan->starts_manager && rail < lab->rails; rail++) {
		int log = open_log(rail);
		pid_t manager = log < 0 ? -1 : supervise_fork();

		if (!manager)
			_exit(become_manager(plan, rail, log));
		if (log < 0)
			log_line("cannot make OpenSM's log: %m");
		ok = manager > 0 && await_subnet(rail, manager, log);
		fd_close(log);
	}
	return ok;
}
