/* What the kernel says of this process. */
#pragma once
#include <sys/types.h>

#include "base/base.h"

/* A number in /proc/thread-self/status, such as "Threads"; or -1. */
long process_status(const char *field);

/* Whether the main thread has ended, with all its destructors, while others go on. */
bool process_main_is_zombie(void);

/*
 * How good a parent this process would be for the agent, which inherits its hard limits and its
 * nice value. More is better.
 */
uint32_t process_headroom(void);

/* Whether this thread has a capability, such as CAP_NET_RAW, in its own user namespace. */
bool process_has_capability(int capability);
/* The same on the host, where root of a user namespace has none. */
bool process_has_host_capability(int capability);

/* Who has opened a device file. Linux takes commands on it from nobody else. */
struct opener {
	pid_t pid;
	uid_t user;
	gid_t group;
};

struct opener opener_now(void);
/* With --strict, EACCES for anybody else. `what` is the file, as in "a context". */
int opener_check(const struct opener *opener, const char *what);
