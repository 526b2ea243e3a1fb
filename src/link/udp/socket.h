/* The UDP sockets of RoCE v2, and their options. Each function returns -1 with errno on failure. */
#pragma once

#include "wire/route.h"

/* One socket of the group that shares the RoCE port of an interface, for IPv4 and IPv6. */
int udp_socket_shared(uint32_t ifindex);

/* Fails with EADDRINUSE if anyone else has the RoCE port there, even in a group that we could join.
 */
int udp_socket_check_free(uint32_t ifindex);

/*
 * Directs each packet by the lane id of its destination QP: to the i-th socket of the group if that
 * is lane ids[i], and to the first if it is none.
 */
int udp_socket_demux(int fd, const uint16_t *lanes, uint32_t count);

/*
 * A card sends to a group of any scope, but IPv6 keeps scopes 0 and 1 on this host, and drops them
 * from the network. So such a group travels under a wider scope, marked by the flag that is
 * reserved.
 */
#define GROUP_WIDENED 0x82

static inline void udp_group_widen(struct in6_addr *gid)
{
	if (unlikely(IN6_IS_ADDR_MULTICAST(gid)) && !(gid->s6_addr[1] & 0x8e))
		gid->s6_addr[1] |= GROUP_WIDENED;
}

static inline void udp_group_restore(struct in6_addr *gid)
{
	if (unlikely(IN6_IS_ADDR_MULTICAST(gid)) && (gid->s6_addr[1] & 0x8e) == GROUP_WIDENED)
		gid->s6_addr[1] &= ~GROUP_WIDENED;
}

/* Receives one multicast group's packets from one interface. */
int udp_socket_group(const struct in6_addr *group, uint32_t ifindex);

/* A deaf socket holds its port or its group, while a packet socket takes the frames. */
int udp_socket_deafen(int fd, bool deaf);

/* Whether a card may merge the packets for this socket's port. It asks any one socket of the group.
 */
void udp_socket_merge(int fd, bool merge);

/* Sends, and receives nothing. */
int udp_socket_sender(bool ipv4, uint16_t *port);

/* The bytes that the kernel will queue on a socket for us. */
uint32_t udp_socket_capacity(int fd);
