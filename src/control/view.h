/* The device as one process sees it: its settings, applied to the host's interfaces. */
#pragma once

#include "base/gid.h"
#include "control/settings.h"

struct gid_entry {
	struct in6_addr gid;
	uint32_t ifindex; /* 0 for an empty entry */
	char ifname[IF_NAMESIZE];
};

struct view {
	char name[NAME_PREFIX_MAX + 1];
	uint8_t active;	   /* not bool: the agent gets this struct from a client */
	uint8_t networked; /* the GIDs' interfaces are open for RoCE */
	uint8_t mtu;	   /* enum ibv_mtu */
	uint64_t guid;
	struct gid_entry gids[MAX_GIDS];
};

/* Returns the index, or -1. */
static inline int view_find_gid(const struct view *view, const struct in6_addr *gid)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (view->gids[i].ifindex && gid_equal(&view->gids[i].gid, gid))
			return i;
	return -1;
}

/* The first GID of the same IP version as `other`, or -1. */
static inline int view_find_family(const struct view *view, const struct in6_addr *other)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (view->gids[i].ifindex && gid_is_ipv4(&view->gids[i].gid) == gid_is_ipv4(other))
			return i;
	return -1;
}
