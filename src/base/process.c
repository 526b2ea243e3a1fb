/* Reads this process's status and limits. */
#include "base/process.h"

#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"

/* The kernel gives the first user namespace this fixed number. */
#define HOST_USER_NAMESPACE_INODE 0xeffffffd

/* More than the agent can use. */
#define ENOUGH_DESCRIPTORS 65536
#define NICEST 19
/* In the headroom, descriptors weigh most, then the other limits, and then the nice value. */
#define DESCRIPTORS_SHIFT 12
#define UNLIMITED_SHIFT 8

long process_status(const char *field)
{
	char status[8192];

	sys_read_file("/proc/thread-self/status", status, sizeof(status));
	for (const char *at = strstr(status, field); at; at = strstr(at + 1, field))
		if (at > status && at[-1] == '\n' && at[strlen(field)] == ':')
			return strtol(at + strlen(field) + 1, NULL, 10);
	return -1;
}

bool process_main_is_zombie(void)
{
	char status[512];

	sys_read_file("/proc/self/status", status, sizeof(status));
	return strstr(status, "\nState:\tZ");
}

static rlim_t hard_limit(int resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	return limit.rlim_max;
}

uint32_t process_headroom(void)
{
	uint32_t descriptors = (uint32_t)MIN(hard_limit(RLIMIT_NOFILE), ENOUGH_DESCRIPTORS);
	uint32_t unlimited = (hard_limit(RLIMIT_AS) == RLIM_INFINITY) +
			     (hard_limit(RLIMIT_DATA) == RLIM_INFINITY) +
			     (hard_limit(RLIMIT_FSIZE) == RLIM_INFINITY) +
			     (hard_limit(RLIMIT_CPU) == RLIM_INFINITY);
	int nice = getpriority(PRIO_PROCESS, 0);

	return descriptors << DESCRIPTORS_SHIFT | unlimited << UNLIMITED_SHIFT |
	       (uint32_t)(NICEST - MAX(nice, 0));
}

bool process_has_capability(int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

bool process_has_host_capability(int capability)
{
	struct stat namespace;

	return process_has_capability(capability) &&
	       !stat("/proc/thread-self/ns/user", &namespace) &&
	       namespace.st_ino == HOST_USER_NAMESPACE_INODE;
}

struct opener opener_now(void)
{
	return (struct opener){ getpid(), geteuid(), getegid() };
}

int opener_check(const struct opener *opener, const char *what)
{
	if (!wary())
		return 0;

	struct opener now = opener_now();

	if (now.pid != opener->pid)
		return mistake(EACCES, "%s is used in a forked child of the process that opened it",
			       what);
	if (now.user != opener->user || now.group != opener->group)
		return mistake(EACCES, "%s is used after a change of user or group", what);
	return 0;
}
