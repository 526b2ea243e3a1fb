/* A lane's links and sockets: how they are joined to its engine, and cut off from it. */
#pragma once
#include "device/lane.h"

/* Takes over `sockets`. Returns NULL with errno. */
struct lane *lane_new(const struct lane_commons *commons, uint32_t index, uint32_t device,
		      uint32_t slot, struct fd_list *sockets);

/* For an abandoned lane that nobody can reach any more. */
void lane_free(struct lane *lane);

/* The rest need the lock. */

/* Cuts the lane off from all that it shares. */
void lane_abandon(struct lane *lane);

/* While its port is down, a lane drops every packet in both directions. */
void lane_set_down(struct lane *lane, bool down);

/* Takes up the interfaces' present MTUs and MAC addresses. */
void lane_read_interfaces(struct lane *lane);

/* Settles which link a connected QP takes to `dest_qp`, and gets its memory. Returns 0 or an errno.
 */
int lane_choose_link(struct lane *lane, struct route *route, uint32_t dest_qp);

/* Takes over the socket's descriptor. Returns 0 or an errno. */
int lane_add_socket(struct lane *lane, struct lane_socket socket);
void lane_remove_sockets(struct lane *lane, enum socket_kind kind, const struct in6_addr *group);

/* Add and remove a raw packet QP's rule, and with the first and the last, the socket that feeds
 * them. */
int lane_add_rule(struct lane *lane, struct steering_rule *rule);
void lane_remove_rule(struct lane *lane, struct steering_rule *rule);
