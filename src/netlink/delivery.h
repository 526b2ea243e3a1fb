/*
 * Carrying replies to the program's socket, from a second netlink socket that lives as long as that
 * takes. What does not fit in the program's buffer is left to a thread, which sends as the program
 * reads. A connected netlink socket hears only its peer, and that keeps other users out.
 */
#pragma once

#include "netlink/reply.h"

/* Connects a socket to the kernel's address, so that no process can send to it. */
void delivery_shut_out_others(int fd);

/* Sends the reply's messages to `fd`, after any that still wait, and frees them. 0 or an errno. */
int delivery_send(int fd, struct reply *reply);
