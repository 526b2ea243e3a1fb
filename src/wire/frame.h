/* Whole Ethernet frames. */
#pragma once

#include "base/limits.h"
#include "wire/network.h"

#define ETHERNET_SIZE 14
#define ETHERNET_AT_TYPE 12 /* or the VLAN tag, and then the type follows that */
#define ETHERTYPE_SIZE 2
#define VLAN_SIZE 4
#define ETHER_IPV4 0x0800
#define ETHER_IPV6 0x86dd
#define ETHER_TAG 0x8100
#define ETHER_ROCE_V1 0x8915
#define MAX_FRAME_SIZE \
	(ETHERNET_SIZE + VLAN_SIZE + MAX_NETWORK_SIZE + MAX_HEADER_SIZE + MAX_MTU + ICRC_SIZE)

/* What a frame holds around its packet. */
struct frame {
	/* The destination's and the source's addresses. */
	uint8_t dmac[MAC_SIZE], smac[MAC_SIZE];
	bool tagged;		  /* it has a VLAN tag */
	uint16_t vlan_tag;	  /* priority and id */
	struct envelope envelope; /* the rest of its network headers */
};

/* The frame that a packet's route calls for, but for its source address. */
struct frame frame_for(const struct packet *packet);

/* The Ethernet address of a multicast group. */
void frame_group_mac(uint8_t mac[MAC_SIZE], const struct in6_addr *group);

/* Where the BTH starts, in bytes from the start of the frame. */
size_t frame_overhead(const struct frame *frame, const struct route *route);

/* Returns the frame's size. The payload may already be in its place. */
size_t frame_build(uint8_t *bytes, const struct frame *frame, const struct packet *packet);

/* Checks the ICRC too. Returns NULL, or what is wrong. */
const char *frame_parse(struct frame *frame, struct route *route, struct packet *packet,
			const uint8_t *bytes, size_t size);

/* What frame_parse() returns when the ICRC is all that is wrong. */
extern const char frame_bad_icrc[];
