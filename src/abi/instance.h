/*
 * An instance is one agent with its programs, in one network namespace. It belongs to a user or to
 * a group, and may have a name. Together these give the names of its abstract sockets.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "base/base.h"

#define INSTANCE_NAME_MAX 32
#define NO_GROUP ((gid_t)-1)
/* Another user may have taken a socket's name, so there are several places to try. */
#define AGENT_NAMES 8

struct instance {
	uid_t user;			  /* its owner, unless it has a group */
	gid_t group;			  /* whose members share it, or NO_GROUP */
	char name[INSTANCE_NAME_MAX + 1]; /* empty for the default one */
};

/* The address of its agent's socket, at one of the places. Returns its size. */
socklen_t instance_address(const struct instance *instance, int place, struct sockaddr_un *address);

/* The reverse, for a name as /proc/net/unix has it. Returns false if it is not an agent's. */
bool instance_of_address(const char *text, struct instance *instance);

/* Whether the other end of a socket is its owner; or for a group's, a member or root. */
bool instance_admits(const struct instance *instance, int socket);

/* Whether the other end of a socket runs as this user. */
bool peer_is_user(int socket, uid_t user);
