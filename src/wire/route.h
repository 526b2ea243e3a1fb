/* The way to a peer. */
#pragma once
#include "base/base.h"
#include "wire/gid.h"

enum link_kind {
	LINK_LOCAL,
	LINK_EXACT,   /* shared memory with the packets, ACKs and timers of a wire, for faults and
			 capture */
	LINK_NOWHERE, /* to this host, but not to the port that the peer is at */
	LINK_UDP,
	LINK_ETHERNET,
	LINK_MULTICAST,
	LINK_FRAMES, /* of raw packet QPs */
	LINK_KINDS,
};

enum route_flag {
	ROUTE_V1 = 1 << 0, /* a GRH in place of IP and UDP */
	ROUTE_TAGGED = 1 << 1,
	ROUTE_SL_IS_PRIORITY = 1 << 2, /* even if it is 0 */
	ROUTE_INFINIBAND = 1 << 3,
	ROUTE_NO_GRH = 1 << 4,
};

#define DEFAULT_HOP_LIMIT 64
#define MAC_SIZE 6
#define VLAN_ID_MASK 0xfff
#define VLAN_PRIORITY_SHIFT 13
#define MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

/* Where a packet goes, or where it came from: `sgid` is always the sender. It has no padding. */
struct route {
	struct in6_addr sgid, dgid;
	uint32_t flow_label;
	uint32_t ifindex; /* 0 if the packet stays on this host */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t sl;
	uint8_t link;	/* enum link_kind */
	uint8_t flags;	/* enum route_flag */
	uint8_t device; /* the sender's, if that is on this host */
	uint16_t dlid;	/* 0 on Ethernet */
	uint16_t vlan;
	uint8_t peer_mac[MAC_SIZE]; /* the other end's, whichever way the packet goes */
};

static inline bool link_is_local(uint8_t link)
{
	return link < LINK_UDP;
}

static inline uint16_t device_lid(uint32_t device)
{
	return (uint16_t)(device + 1);
}

/* 0 if the frames have no tag. */
static inline uint16_t route_vlan_tag(const struct route *route)
{
	if (likely(!(route->flags & ROUTE_TAGGED)))
		return 0;

	bool by_sl = route->sl || route->flags & ROUTE_SL_IS_PRIORITY;

	return (uint16_t)((by_sl ? route->sl & 7 : route->traffic_class >> 5)
				  << VLAN_PRIORITY_SHIFT |
			  route->vlan);
}

/*
 * Stands for a connection's GIDs and RoCE version on shared memory, where a packet has no room for
 * them. Both ends must have the same sum. 0 matches any: InfiniBand goes by LIDs, and a loopback
 * address that the GID table lacks means "this host, from whichever GID".
 */
static inline uint16_t route_path_sum(const struct route *route)
{
	uint64_t words[4], sum = route->flags & ROUTE_V1;

	if (route->flags & ROUTE_INFINIBAND ||
	    gid_is_loopback(&route->dgid) != gid_is_loopback(&route->sgid))
		return 0;
	memcpy(words, &route->sgid, sizeof(route->sgid));
	memcpy(words + 2, &route->dgid, sizeof(route->dgid));
	for (int i = 0; i < 4; i += 2) {
		uint64_t seed = next_random(&words[i]) ^ words[i + 1];

		sum += next_random(&seed);
	}
	return (uint16_t)(sum % UINT16_MAX + 1);
}

/* The way back to whoever sent a packet. */
static inline struct route route_reverse(const struct route *from)
{
	struct route back = *from;

	back.sgid = from->dgid;
	back.dgid = from->sgid;
	if (from->flags & ROUTE_INFINIBAND) {
		back.dlid = device_lid(from->device);
		back.device = (uint8_t)(from->dlid - 1);
	}
	return back;
}
