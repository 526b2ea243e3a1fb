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
	LINK_SUBNET,	/* InfiniBand between the hosts of a lab */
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
	ROUTE_LOOPED = 1 << 5,	       /* in a subnet, the packet has come from this host */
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
	uint32_t flow_label;   /* 20 bits */
	uint32_t ifindex;      /* 0 if the packet stays on this host */
	uint8_t traffic_class; /* the DSCP and the ECN bits */
	uint8_t hop_limit;     /* or IPv4's time to live */
	uint8_t sl;	       /* the service level */
	uint8_t link;	       /* enum link_kind */
	uint8_t flags;	       /* enum route_flag */
	uint8_t device;	       /* the sender's, if that is on this host; in a subnet, always ours */
	uint16_t dlid;	       /* 0 on Ethernet */
	uint16_t vlan;	       /* the id, with ROUTE_TAGGED */
	union {
		uint8_t peer_mac[MAC_SIZE]; /* the other end's, whichever way the packet goes */
		struct {		    /* in a subnet */
			uint16_t slid;	    /* a sender needs to set only its path bits */
			uint16_t pkey;	    /* ours, for a management datagram */
			uint8_t lmc; /* how many path bits a LID has, on a route that has come in */
			uint8_t reserved;
		};
	};
};

/* Whether packets on this kind of link stay on this host. */
static inline bool link_is_local(uint8_t link)
{
	return link < LINK_UDP;
}

static inline bool lid_is_multicast(uint16_t lid)
{
	return lid >= MULTICAST_LID && lid != PERMISSIVE_LID;
}

static inline bool route_is_multicast(const struct route *route)
{
	return route->link == LINK_MULTICAST || lid_is_multicast(route->dlid);
}

/* A port has a range of LIDs, and their low bits choose among the paths to it. */
static inline uint8_t lid_path_bits(uint16_t lid, uint8_t lmc)
{
	return (uint8_t)(lid & ((1U << (lmc & 7)) - 1));
}

/* A device's address on InfiniBand without a subnet. */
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

/* The LID that a packet has come from; 0 on Ethernet. */
static inline uint16_t route_source_lid(const struct route *from)
{
	if (from->link == LINK_SUBNET)
		return from->slid;
	return from->flags & ROUTE_INFINIBAND ? device_lid(from->device) : 0;
}

/* The way back to whoever sent a packet. */
static inline struct route route_reverse(const struct route *from)
{
	struct route back = *from;

	back.sgid = from->dgid;
	back.dgid = from->sgid;
	if (from->link == LINK_SUBNET) {
		back.dlid = from->slid;
		back.slid = from->dlid;
	} else if (from->flags & ROUTE_INFINIBAND) {
		back.dlid = device_lid(from->device);
		back.device = (uint8_t)(from->dlid - 1);
	}
	return back;
}
