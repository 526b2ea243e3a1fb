/* The UDP sockets of RoCE v2, and their options. Each function returns -1 with errno on failure. */
#pragma once

#include "base/route.h"

/* One socket of the group that shares the RoCE port of an interface, for IPv4 and IPv6. */
int udp_socket_shared(uint32_t ifindex);

/* Fails with EADDRINUSE if anyone else has the RoCE port there, even in a group that we could join.
 */
int udp_socket_check_free(uint32_t ifindex);

/*
 * Steers each packet by the slot of its destination QP: to the i-th socket of the group if that is
 * slots[i], and to the first if it is none.
 */
int udp_socket_steer(int fd, const uint16_t *slots, uint32_t count);

/* Receives one multicast group's packets from one interface. */
int udp_socket_group(const struct in6_addr *group, uint32_t ifindex);

/* A deaf socket holds its port or its group, while a packet socket takes the frames. */
int udp_socket_deafen(int fd, bool deaf);

/* Sends, and receives nothing. */
int udp_socket_sender(bool ipv4, uint16_t *port);

/* The bytes that the kernel will queue on a socket for us. */
uint32_t udp_socket_capacity(int fd);
