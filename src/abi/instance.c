/* Names an instance's sockets, and says who belongs to it. */
#include "abi/instance.h"

#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sys.h"

#define STEM "urnic/"
#define GROUP_MARK "g"

/* It is urnic/USER/PLACE or urnic/gGROUP/PLACE, and then /NAME if the instance has one. */
socklen_t instance_address(const struct instance *instance, int place, struct sockaddr_un *address)
{
	bool is_shared = instance->group != NO_GROUP;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };

	int length =
		snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, STEM "%s%u/%d%s%s",
			 is_shared ? GROUP_MARK : "", is_shared ? instance->group : instance->user,
			 place, *instance->name ? "/" : "", instance->name);

	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool instance_of_address(const char *text, struct instance *instance)
{
	if (strncmp(text, "@" STEM, strlen("@" STEM)) != 0)
		return false;
	text += strlen("@" STEM);

	bool is_shared = *text == *GROUP_MARK;
	char *rest;
	uint32_t owner = (uint32_t)strtoul(text + is_shared, &rest, 10);

	if (*rest != '/' || strtoul(rest + 1, &rest, 10) >= AGENT_NAMES)
		return false;
	*instance = (struct instance){ is_shared ? 0 : owner, is_shared ? owner : NO_GROUP };
	rest += *rest == '/';
	memcpy(instance->name, rest, MIN(strcspn(rest, "\n"), INSTANCE_NAME_MAX));
	return true;
}

static bool read_peer(int socket, struct ucred *peer)
{
	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){ sizeof(*peer) });
}

bool peer_is_user(int socket, uid_t user)
{
	struct ucred peer;

	return read_peer(socket, &peer) && peer.uid == user;
}

static bool peer_has_supplementary_group(int socket, gid_t group)
{
	const size_t room = NGROUPS_MAX * sizeof(gid_t);
	gid_t *groups = sys_pages(room);
	socklen_t size = room;
	bool found = false;

	if (groups && !getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		for (size_t i = 0; i < size / sizeof(gid_t); i++)
			found |= groups[i] == group;
	sys_unmap(groups, room);
	return found;
}

bool instance_admits(const struct instance *instance, int socket)
{
	struct ucred peer;

	if (instance->group == NO_GROUP)
		return peer_is_user(socket, instance->user);
	return read_peer(socket, &peer) && (!peer.uid || peer.gid == instance->group ||
					    peer_has_supplementary_group(socket, instance->group));
}
