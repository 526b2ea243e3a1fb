/* Finds a lab's hosts and enters them. */
#include "cli/lab/hosts.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/text.h"
#include "cli/program.h"

#define NAMESPACE_PATH "/proc/%d/ns/%s"

bool lab_is_here(const char *what)
{
	lab_attach();
	if (!lab)
		log_line(
			"%s needs a lab, and none is running; start one with `urnic lab --hosts 2`",
			what);
	return lab;
}

uint32_t host_find(const char *name)
{
	uint8_t ipv4[4];
	long number;

	if (inet_pton(AF_INET, name, ipv4) == 1) {
		struct in6_addr gid = gid_from_ipv4(ipv4);

		return lab_host_at(&gid);
	}
	if (!strncasecmp(name, "node", strlen("node")))
		name += strlen("node");
	return text_read_number(name, 1, lab->hosts, &number) ? (uint32_t)number : 0;
}

uint32_t host_named(const char *name)
{
	const char *rail = strcasestr(name, RAIL_SUFFIX);
	char host[64];
	long number;

	if (!rail || !text_read_number(rail + strlen(RAIL_SUFFIX), 0, lab->rails - 1, &number))
		rail = strchr(name, '\0');
	snprintf(host, sizeof(host), "%.*s", (int)(rail - name), name);
	number = host_find(text_trim(host));
	if (number)
		return (uint32_t)number;
	log_line("there is no host '%.60s'; this lab has node1 to " HOST_NAME, name, lab->hosts);
	return 0;
}

static ino_t network_of(pid_t pid)
{
	char path[64];
	struct stat status;

	snprintf(path, sizeof(path), NAMESPACE_PATH, pid, "net");
	return stat(path, &status) ? 0 : status.st_ino;
}

uint32_t host_here(void)
{
	ino_t own = network_of(getpid());
	uint32_t host = lab->hosts;

	while (host > 1 && network_of(lab->keepers[host]) != own)
		host--;
	return host;
}

static bool enter(uint32_t host, const char *kind)
{
	char path[64];

	snprintf(path, sizeof(path), NAMESPACE_PATH, lab->keepers[host], kind);

	int fd = sys_open(path, O_RDONLY);
	bool ok = fd >= 0 && !setns(fd, 0);

	if (!ok)
		log_line("cannot reach another host of the lab: %m; %s",
			 errno == ENOENT ? "its urnic-host process has been killed"
					 : "this process has lost the lab's capabilities");
	fd_close(fd);
	return ok;
}

bool host_enter_network(uint32_t host)
{
	return enter(host, "net");
}

void work_remember(struct work_place *place)
{
	place->fd = sys_open(".", O_PATH);
	if (!getcwd(place->path, sizeof(place->path)))
		*place->path = '\0';
}

void work_return(const struct work_place *place)
{
	if (chdir(place->path) && fchdir(place->fd))
		log_line("cannot keep the working directory, so it is now /");
}

static bool host_enter(uint32_t host)
{
	struct work_place place;

	work_remember(&place);

	bool ok = enter(host, "net") && enter(host, "ipc") && enter(host, "uts") &&
		  enter(host, "mnt");

	if (ok)
		work_return(&place);
	fd_close(place.fd);
	return ok;
}

int host_exec(uint32_t host, char **command)
{
	char *shell[] = { *(getenv("SHELL") ?: "") ? getenv("SHELL") : "/bin/sh", NULL };

	/* Even a program that takes no preload can read the device's files here. */
	return host_enter(host) ? program_exec_any(*command ? command : shell) : EXIT_OURS;
}
