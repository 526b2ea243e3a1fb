/* Kills a host's processes, and sees to it that no peer ever hears of that from the host. */
#include "cli/lab/crash.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/lab/cables.h"
#include "cli/lab/finder.h"
#include "cli/lab/hosts.h"
#include "cli/lab/network.h"
#include "cli/survey.h"

#define DEATH_PATIENCE (30 * SECOND)

struct crash {
	uint32_t host;
	pid_t agent;
	const struct snapshot *snapshot;
};

static bool has_device(const struct crash *crash, pid_t pid)
{
	for (uint32_t i = 0; i < crash->snapshot->process_count; i++)
		if (crash->snapshot->processes[i].facts.pid == pid)
			return true;
	return false;
}

static bool is_above(pid_t pid, pid_t descendant)
{
	while (descendant > 1 && descendant != pid)
		descendant = process_parent(descendant);
	return descendant == pid;
}

/* The lab must go on, and so must the script that has asked for this. */
static bool is_spared(const struct crash *crash, pid_t pid)
{
	if (has_device(crash, pid))
		return false;
	return pid == lab->keepers[crash->host] || pid == load_relaxed(&lab->command) ||
	       is_above(pid, crash->agent) || is_above(pid, getpid());
}

/* Returns how many were still there. A command such as `urnic stat` visits networks, but no name.
 */
static uint32_t kill_all(const struct crash *crash)
{
	DIR *all = opendir("/proc");
	uint32_t count = 0;
	long pid;

	for (const struct dirent *entry; all && (entry = readdir(all));)
		if (text_read_number(entry->d_name, 2, INT32_MAX, &pid) &&
		    processes_share((pid_t)pid, lab->keepers[crash->host], "uts") &&
		    !is_spared(crash, (pid_t)pid))
			count += !kill((pid_t)pid, SIGKILL);
	if (all)
		closedir(all);
	/* These may have a name of their own, as in a container. */
	for (uint32_t i = 0; i < crash->snapshot->process_count; i++) {
		pid = crash->snapshot->processes[i].facts.pid;
		if (pid > 1 && processes_share((pid_t)pid, lab->keepers[crash->host], "net"))
			count += !kill((pid_t)pid, SIGKILL);
	}
	return count;
}

static bool end_programs(uint32_t host, const struct snapshot *snapshot)
{
	struct ucred agent = { 0 };
	int err = snapshot_ask(&(struct message){ .type = MESSAGE_MUTE });

	if (err && err != ECONNRESET) {
		log_line("cannot reach the agent of " HOST_NAME ": %s", host, strerror(err));
		return false;
	}
	getsockopt(snapshot->socket, SOL_SOCKET, SO_PEERCRED, &agent,
		   &(socklen_t){ sizeof(agent) });

	const struct crash crash = { .host = host, .agent = agent.pid, .snapshot = snapshot };

	for (nanos began = sys_now(); kill_all(&crash); sys_sleep(MILLISECOND)) {
		if (sys_now() - began > DEATH_PATIENCE) {
			log_line("some processes of " HOST_NAME " do not end", host);
			return false;
		}
	}
	return true;
}

bool host_crash(uint32_t host)
{
	struct survey survey = { 0 };

	for_each_rail(fabric, ALL_RAILS)
		cable_plug(fabric, fabric_port(fabric, host, 1), false);

	bool ok = host_enter_network(SWITCH) && network_follow(false);

	store_relaxed(&lab->crashed[host], ok);
	ok = ok && survey_take(&survey, host) && end_programs(host, &survey.hosts->snapshot);
	survey_free(&survey);
	return ok;
}
