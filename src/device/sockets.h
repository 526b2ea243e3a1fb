/* The sockets that a lane receives from. All of these need its lock. */
#pragma once

#include "device/lane_state.h"

/* Takes over the socket's descriptor, and may renumber it. Returns 0 or an errno. */
int lane_add_socket(struct lane *lane, struct lane_socket socket);
/* Closes those of this kind and group. */
void lane_remove_sockets(struct lane *lane, enum socket_kind kind, const struct in6_addr *group);
void lane_close_sockets(struct lane *lane);

/* An epoll_ctl() on the progress thread's set. Returns 0 or an errno. */
int lane_epoll_socket(const struct lane *lane, int operation, int fd);
