/* Reads this process's status and limits. */
#include "base/process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/sys.h"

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
