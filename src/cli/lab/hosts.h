/* A lab's hosts as its own programs know them: by name, and by the way into their namespaces. */
#pragma once
#include <linux/limits.h>

#include "abi/lab_state.h"

/* Hosts are numbered from 1, and rails from 0. */
#define HOST_NAME "node%u"
#define HOST_ADDRESS LAB_NETWORK ".%u.%u" /* with the rail, and then the host */
#define RAIL_SUFFIX "-rail"		  /* between a host's name and a rail's number */
#define RAIL_INTERFACE "eth%u"
#define LAB_BIN LAB_DIRECTORY "/bin" /* has the `urnic` that made the lab */
/* The namespace that has the rails' bridges counts as this host. */
#define SWITCH 0

/* Whether this process is in a lab. If not, says that `what` needs one. */
bool lab_is_here(const char *what);

/* A host by one of its names, its number or an address; or 0 after a line on stderr. */
uint32_t host_named(const char *name);

/* The same without that line, for a name that has no rail in it. */
uint32_t host_find(const char *name);

/* The host that this process is on. */
uint32_t host_here(void);

/* Moves this process. Returns false after a line on stderr. */
bool host_enter_network(uint32_t host);

/* A working directory, which entering another mount namespace leaves. */
struct work_place {
	char path[PATH_MAX]; /* empty if it has none */
	int fd;		     /* for a path that is closed to this user, or is not there */
};

void work_remember(struct work_place *place);
void work_return(const struct work_place *place);

/* Becomes the command, or without one a shell, on that host. Returns only an error's exit status.
 */
int host_exec(uint32_t host, char **command);
