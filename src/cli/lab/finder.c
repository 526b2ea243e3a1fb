/* Searches /proc for labs. Nothing is left in any file, so nothing can be stale. */
#include "cli/lab/finder.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"

#define USER_IDS 3 /* the real, the effective and the saved one */

/* What follows the field's name in a process's status; empty if there is none. */
static const char *field_of(const char *status, const char *field)
{
	const char *at = strstr(status, field);

	return at ? at + strlen(field) : "";
}

static bool is_own(int process)
{
	char path[48], status[1024] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d/status", process);
	sys_read_file(path, status, sizeof(status));

	const char *at = field_of(status, "\nUid:");

	for (int i = 0; i < USER_IDS; i++) {
		char *end;

		if (strtoul(at, &end, 10) != geteuid() || end == at)
			return false;
		at = end;
	}
	return true;
}

int process_open_own(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);

	int process = sys_open(path, O_RDONLY | O_DIRECTORY);

	if (process < 0)
		return minus_one_with(ESRCH);
	if (is_own(process))
		return process;
	fd_close(process);
	return minus_one_with(kill(pid, 0) && errno == ESRCH ? ESRCH : EPERM);
}

pid_t process_parent(pid_t pid)
{
	char path[32], status[1024] = "";

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	sys_read_file(path, status, sizeof(status));
	return (pid_t)strtol(field_of(status, "\nPPid:"), NULL, 10);
}

static bool is_own_lab(pid_t pid)
{
	char path[32], name[32] = "";

	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	sys_read_file(path, name, sizeof(name));
	if (strcmp(name, LAB_PROCESS_NAME "\n") != 0)
		return false;

	int process = process_open_own(pid);

	fd_close(process);
	return process >= 0;
}

bool processes_share(pid_t one, pid_t other, const char *kind)
{
	const pid_t pids[] = { one, other };
	struct stat status[ARRAY_SIZE(pids)];
	char path[48];

	for (size_t i = 0; i < ARRAY_SIZE(pids); i++) {
		snprintf(path, sizeof(path), "/proc/%d/ns/%s", pids[i], kind);
		if (stat(path, &status[i]))
			return false;
	}
	return status[0].st_ino == status[1].st_ino;
}

static uint32_t find(bool (*suits)(struct found_lab lab, pid_t pid), pid_t pid,
		     struct found_lab labs[MAX_LABS_FOUND])
{
	DIR *all = opendir("/proc");
	uint32_t count = 0;
	long number;

	for (const struct dirent *entry; all && count < MAX_LABS_FOUND && (entry = readdir(all));) {
		if (!text_read_number(entry->d_name, 2, INT32_MAX, &number) ||
		    !is_own_lab((pid_t)number))
			continue;
		labs[count] = (struct found_lab){ .init = (pid_t)number,
						  .command = process_parent((pid_t)number) };
		/* The processes that it forks have its name too, until they take their own. */
		count += labs[count].command && !is_own_lab(labs[count].command) &&
			 suits(labs[count], pid);
	}
	if (all)
		closedir(all);
	return count;
}

static bool is_beside(struct found_lab lab, pid_t pid)
{
	return processes_share(lab.command, pid, "net");
}

uint32_t labs_find(struct found_lab labs[MAX_LABS_FOUND])
{
	return find(is_beside, getpid(), labs);
}

static bool is_named_by(struct found_lab lab, pid_t pid)
{
	return lab.command == pid || processes_share(lab.init, pid, "pid");
}

/* As by `timeout` or a script. A lab within that lab does not count. */
static bool was_started_by(struct found_lab lab, pid_t pid)
{
	pid_t ancestor = lab.command;

	while (ancestor && ancestor != pid && !is_own_lab(ancestor))
		ancestor = process_parent(ancestor);
	return ancestor == pid;
}

uint32_t labs_find_by_pid(pid_t pid, struct found_lab labs[MAX_LABS_FOUND])
{
	uint32_t count = find(is_named_by, pid, labs);

	return count ? count : find(was_started_by, pid, labs);
}
