/*
 * The subnet link: InfiniBand between the hosts of a lab. The sender follows the switches' tables
 * to the host that a packet reaches. UDP then carries it there, on that rail, behind its route.
 */
#pragma once

#include "abi/subnet.h"
#include "link/udp/udp.h"

#define ANY_DEVICE UINT32_MAX

struct subnet_link {
	struct link link;
	struct link_caps caps;
	struct udp_link *udp; /* the carrier, whose sink and counters this link uses */
	uint32_t device;      /* the lane's; the agent takes packets for ANY_DEVICE */
	/* For such an owner, where to count what is dropped at each device. */
	struct counters *(*counters_of)(uint32_t device);
	struct fabric_path path;  /* of the packet that is reserved */
	uint8_t payload[MAX_MTU]; /* of one for a group, or for nobody */
};

void subnet_init(struct subnet_link *subnet, struct udp_link *udp, uint32_t device);

/* Sends a packet, with its payload and both its LIDs, to a host that the caller has found. */
void subnet_hand_over(struct subnet_link *subnet, uint32_t host, const struct packet *packet);
