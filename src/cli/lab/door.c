/* Chooses the lab that a command is meant for, enters it, and runs the command there. */
#include "cli/lab/door.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/lab/finder.h"
#include "cli/lab/hosts.h"
#include "cli/lab/mpi.h"
#include "cli/lab/privilege.h"
#include "cli/lab/terminal.h"
#include "cli/options.h"
#include "cli/program.h"
#include "cli/supervise.h"
#include "client/snapshot.h"

/* It is there once the lab is ready. */
#define VARIABLES_FILE LAB_DIRECTORY "/variables"
/* How long the process of --lab may take to become a lab, as after `urnic lab ... &`. */
#define START_PATIENCE (10 * SECOND)
#define LOOK_PERIOD (20 * MILLISECOND)

static bool begins_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* These make the device. The others, for MPI, yield to a visitor's own. */
static bool is_binding(const char *variable)
{
	return begins_with(variable, "URNIC_") || begins_with(variable, "LD_PRELOAD=") ||
	       begins_with(variable, "ASAN_OPTIONS=") || begins_with(variable, "TSAN_OPTIONS=");
}

void door_announce(void)
{
	prctl(PR_SET_NAME, LAB_PROCESS_NAME);
}

bool door_open(void)
{
	FILE *file = fopen(VARIABLES_FILE ".new", "we");

	for (char **variable = environ; file && *variable; variable++)
		if (is_binding(*variable) || mpi_has_variable(*variable))
			fwrite(*variable, strlen(*variable) + 1, 1, file);
	if (file && !fclose(file) && !rename(VARIABLES_FILE ".new", VARIABLES_FILE))
		return true;
	log_line("cannot write the lab's variables: %m");
	return false;
}

static void take_variables(FILE *file)
{
	char *name = NULL;
	size_t size = 0;

	for (const struct setting *setting = all_settings; setting->option; setting++)
		unsetenv(setting->variable);
	unsetenv(FINDINGS_VARIABLE);
	while (getdelim(&name, &size, '\0', file) > 0) {
		bool binding = is_binding(name);
		char *value = name;

		if (strsep(&value, "=") && value)
			setenv(name, value, binding);
	}
	free(name);
	set_joined("PATH", LAB_BIN, ":", getenv("PATH") ?: "/usr/bin:/bin");
}

/* Waits while the lab is being built. Returns NULL with errno. */
static FILE *await_variables(int init)
{
	for (;; sys_sleep(LOOK_PERIOD)) {
		int fd = openat(init, "root" VARIABLES_FILE, O_RDONLY | O_CLOEXEC);

		if (fd >= 0)
			return fdopen(fd, "r");
		if (errno != ENOENT || faccessat(init, "root", F_OK, 0))
			return NULL;
	}
}

static bool join(int init, const char *namespace)
{
	int fd = openat(init, namespace, O_RDONLY | O_CLOEXEC);
	bool ok = fd >= 0 && !setns(fd, 0);

	fd_close(fd);
	return ok;
}

/* In the lab's PID namespace. The command there is the lab's own, so it fits the lab's version. */
static int start_again(int init, char **words, const struct work_place *place)
{
	size_t count = 0;

	if (!join(init, "ns/mnt")) {
		log_line("cannot enter the lab's files: %m");
		return EXIT_OURS;
	}
	work_return(place);
	lab = NULL;
	lab_attach();
	while (words[count])
		count++;

	char **command = lab ? calloc(count + 2, sizeof(*command)) : NULL;

	if (!command)
		return EXIT_OURS;
	command[0] = LAB_BIN "/urnic";
	memcpy(command + 1, words, count * sizeof(*words));

	int status = host_exec(1, command);

	free(command);
	return status;
}

/* `urnic on HOST [--] COMMAND` */
static bool starts_bare_shell(char **words)
{
	return text_is(words[0], "on") && words[1] &&
	       terminal_is_for(words + 2 + (words[2] && text_is(words[2], "--")));
}

/* Returns a wait status. Only a child can be in the lab's PID namespace, so this process stays. */
static int run_inside(struct found_lab found, char **words)
{
	struct work_place place;

	work_remember(&place);

	int init = process_open_own(found.init);
	FILE *variables = init < 0 ? NULL : await_variables(init);

	if (variables) {
		take_variables(variables);
		fclose(variables);
	}
	if (!variables || !privilege_join(init) || !join(init, "ns/pid")) {
		if (errno == ENOENT || errno == ESRCH)
			log_line("the lab of pid %d has ended", found.command);
		else
			log_line("cannot enter the lab of pid %d: %m", found.command);
		return W_EXITCODE(EXIT_OURS, 0);
	}

	int terminal = terminal_open();
	pid_t child = supervise_fork();

	if (!child) {
		if (starts_bare_shell(words))
			terminal_take(terminal);
		supervise_release();
		_exit(start_again(init, words, &place));
	}

	int status = child < 0 ? W_EXITCODE(EXIT_OURS, 0) : supervise(child);

	terminal_take_back(terminal);
	return status;
}

static bool is_option(const char *word, const char *option)
{
	return !strncasecmp(word, option, strlen(option)) &&
	       (word[strlen(option)] == '=' || text_is(word, option));
}

/* Returns the value, or NULL without the option. After `on HOST`, the words are the command's. */
static const char *take_lab_option(char **words)
{
	bool is_on = text_is(words[0], "on");
	char **at = words + 1;

	for (; *at && !is_option(*at, "--lab"); at++)
		if (is_on && at > words + 1)
			return NULL;
	if (!*at)
		return NULL;

	const char *joined = strchr(*at, '='), *value = joined ? joined + 1 : at[1];

	for (char **rest = at + (joined || !value ? 1 : 2); (*at++ = *rest++);)
		;
	return value ? value : "";
}

static bool has_option(char **words, const char *option)
{
	while (*words && !is_option(*words, option))
		words++;
	return *words;
}

/* Whether this command belongs to a job, or names an instance. */
static bool means_instance(char **words)
{
	return strstr(getenv("LD_PRELOAD") ?: "", "liburnic") ||
	       *(getenv("URNIC_INSTANCE") ?: "") || *(getenv("URNIC_GROUP") ?: "") ||
	       has_option(words, "--instance") || has_option(words, "--group");
}

/* In a child, since the settings can be read only once, and the command has yet to choose them. */
static bool instance_has_programs(void)
{
	pid_t child = fork();
	int status = 0;

	if (!child) {
		struct snapshot snapshot;

		_exit(options_pick((char *[]){ NULL }, NULL) && snapshot_take(&snapshot) &&
		      snapshot_list_ids(&snapshot) &&
		      (snapshot.process_count || snapshot.id_count));
	}
	return child > 0 && waitpid(child, &status, 0) == child && status;
}

static void list_labs(const char *preface, const struct found_lab *labs, uint32_t count)
{
	char pids[MAX_LABS_FOUND * 16] = "";

	for (uint32_t i = 0; i < count; i++)
		snprintf(strchr(pids, '\0'), 16, "%s%d", i ? ", " : "", labs[i].command);
	log_line("%s; choose with --lab PID, where PID is %s%s", preface,
		 count > 1 ? "one of " : "", pids);
}

/* Returns how many labs the pid stands for; 0 after a line on stderr. */
static uint32_t find_named(pid_t pid, struct found_lab labs[MAX_LABS_FOUND])
{
	for (nanos began = sys_now();; sys_sleep(LOOK_PERIOD)) {
		uint32_t count = labs_find_by_pid(pid, labs);

		if (count)
			return count;

		int process = process_open_own(pid);
		/* One that its parent has yet to collect has no directory. */
		bool is_gone = process < 0 ? errno == ESRCH
					   : faccessat(process, "cwd", F_OK, 0) && errno == ENOENT;

		fd_close(process);
		if (is_gone)
			log_line("--lab: there is no process %d; its lab may have ended", pid);
		else if (process < 0)
			log_line(
				"--lab: process %d is another user's, and a lab admits only its own",
				pid);
		else if (sys_now() - began > START_PATIENCE)
			log_line("--lab: process %d is no `urnic lab`, and has started none", pid);
		else
			continue;
		return 0;
	}
}

static bool is_inside(void)
{
	lab_attach();
	return lab;
}

/* Returns how many labs a command without --lab may be meant for. */
static uint32_t find_unnamed(char **words, bool needs_lab, struct found_lab labs[MAX_LABS_FOUND])
{
	/* A listener may yet come in either place, so `wait` looks in both by itself. */
	if (is_inside() || (!needs_lab && (means_instance(words) || text_is(*words, "wait"))))
		return 0;

	uint32_t count = labs_find(labs);

	if (!count || needs_lab || !instance_has_programs())
		return count;
	if (isatty(STDERR_FILENO))
		list_labs("this is for the programs outside any lab, but a lab runs too", labs,
			  count);
	return 0;
}

int door_follow(char **words, bool needs_lab)
{
	struct found_lab labs[MAX_LABS_FOUND];
	const char *named = take_lab_option(words);
	long pid = 0;

	if (named && !text_read_number(named, 1, INT32_MAX, &pid)) {
		log_line("--lab cannot be '%.60s': give the pid of `urnic lab`", named);
		return EXIT_USAGE;
	}

	uint32_t count =
		named ? find_named((pid_t)pid, labs)
		      : find_unnamed(words, needs_lab || has_option(words, "--host"), labs);

	if (!count)
		return named ? EXIT_OURS : 0;
	if (count == 1 && (text_is(*words, "why") || text_is(*words, "stat")) &&
	    !has_option(words, "--json"))
		log_line(
			"these pids hold only inside the lab; use one there, as in `urnic on --lab %d node1 -- kill PID`",
			labs->command);
	if (count == 1)
		end_like(run_inside(*labs, words));
	list_labs("several labs are running", labs, count);
	return EXIT_USAGE;
}

static uint32_t find_unless_instance_is_meant(struct found_lab labs[MAX_LABS_FOUND])
{
	return is_inside() || means_instance((char *[]){ NULL }) ? 0 : labs_find(labs);
}

bool door_try(char **words)
{
	struct found_lab labs[MAX_LABS_FOUND];
	int status;

	if (find_unless_instance_is_meant(labs) != 1)
		return false;

	pid_t child = fork();

	if (!child) {
		dup2(sys_open("/dev/null", O_WRONLY), STDERR_FILENO);
		_exit(shell_status(run_inside(*labs, words)));
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

void door_hint(void)
{
	struct found_lab labs[MAX_LABS_FOUND];
	uint32_t count = find_unless_instance_is_meant(labs);

	if (count > 1)
		list_labs("several labs are running, so none was looked at", labs, count);
}
