/* The way to a peer. */
#pragma once
#include "base/base.h"
#include "wire/gid.h"

/* What carries a route's packets. */
enum link_kind {
	LINK_LOCAL,	/* shared memory */
	LINK_EXACT,	/* shared memory with the packets, ACKs and timers of a wire, for faults and
			   capture */
	LINK_NOWHERE,	/* to this host, but not to the port that the peer is at */
	LINK_UDP,	/* RoCE v2 on UDP sockets */
	LINK_ETHERNET,	/* whole RoCE frames on packet sockets, with --raw */
	LINK_MULTICAST, /* a copy for each member on this host, and one for the network */
	LINK_FRAMES,	/* of raw packet QPs */
	LINK_KINDS,
};

enum route_flag {
	ROUTE_V1 = 1 << 0,	       /* a GRH in place of IP and UDP */
	ROUTE_TAGGED = 1 << 1,	       /* frames have a VLAN tag */
	ROUTE_SL_IS_PRIORITY = 1 << 2, /* even if it is 0 */
	ROUTE_INFINIBAND = 1 << 3,     /* the LID is the address */
	ROUTE_NO_GRH = 1 << 4,	       /* on InfiniBand, the program asked for no GRH */
};

#define DEFAULT_HOP_LIMIT 64
#define MAC_SIZE 6
#define VLAN_ID_MASK 0xfff
#define VLAN_PRIORITY_SHIFT 13
#define VLAN_PRIORITY_MASK 7
#define CLASS_PRIORITY_SHIFT 5 /* leaves the top three bits of a traffic class */
#define MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

/* Where a packet goes, or where it came from: `sgid` is always the sender. It has no padding. */
struct route {
	struct in6_addr sgid, dgid;
	uint32_t flow_label;	    /* 20 bits */
	uint32_t ifindex;	    /* 0 if the packet stays on this host */
	uint8_t traffic_class;	    /* the DSCP and the ECN bits */
	uint8_t hop_limit;	    /* or IPv4's time to live */
	uint8_t sl;		    /* the service level */
	uint8_t link;		    /* enum link_kind */
	uint8_t flags;		    /* enum route_flag */
	uint8_t device;		    /* the sender's, if that is on this host */
	uint16_t dlid;		    /* 0 on Ethernet */
	uint16_t vlan;		    /* the id, with ROUTE_TAGGED */
	uint8_t peer_mac[MAC_SIZE]; /* the other end's, whichever way the packet goes */
};

/* Whether packets on this kind of link stay on this host. */
static inline bool link_is_local(uint8_t link)
{
	return link < LINK_UDP;
}

/* A device's address on InfiniBand. */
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
	unsigned int priority = by_sl ? route->sl & VLAN_PRIORITY_MASK
				      : route->traffic_class >> CLASS_PRIORITY_SHIFT;

	return (uint16_t)(priority << VLAN_PRIORITY_SHIFT | route->vlan);
}

/*
 * Stands for a connection's GIDs and RoCE version on shared memory, where a packet has no field for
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
