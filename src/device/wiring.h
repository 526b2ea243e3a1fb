/* A lane's links and sockets: how they are joined to its engine, and cut off from it. */
#pragma once
#include "device/lane.h"

/* `lane` is zeroed, but for its index, device and descriptors. Takes over `sockets`. Returns 0 or
 * an errno. */
int lane_init(struct lane *lane, struct board *board, uint32_t slot, const struct fd_list *sockets);

/* The rest need the lock. */

/* Cuts the lane off from all that it shares. */
void lane_abandon(struct lane *lane, bool inherited);

/* While its port is down, a lane drops every packet in both directions. */
void lane_set_down(struct lane *lane, bool down);

/* Takes up the interfaces' present MTUs and MAC addresses. */
void lane_read_interfaces(struct lane *lane);

/* Settles which link a connected QP takes to `dest_qp`. */
void lane_choose_link(const struct lane *lane, struct route *route, uint32_t dest_qp);

/* Takes over the socket's descriptor. Returns 0 or an errno. */
int lane_add_socket(struct lane *lane, struct lane_socket socket);
void lane_remove_sockets(struct lane *lane, enum socket_kind kind, const struct in6_addr *group);

/* Add and remove a raw packet QP's rule, and with the first and the last, the socket that feeds
 * them. */
int lane_add_rule(struct lane *lane, struct steering_rule *rule);
void lane_remove_rule(struct lane *lane, struct steering_rule *rule);
