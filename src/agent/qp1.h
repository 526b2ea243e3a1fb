/* QP1: carries management datagrams, to the network or back to this host. */
#pragma once

#include "agent/state.h"
#include "link/link.h"

/* The connection manager's messages go to `take`, and others to the umads. */
void qp1_init(bool (*take)(const struct route *from, const struct cm_message *message));
void qp1_send_bytes(const struct route *route, const uint8_t mad[MAD_SIZE]);
/* The same as a link, for packets from qp1_packet(). */
extern struct link qp1_link;
struct packet qp1_packet(const struct route *route, const uint8_t mad[MAD_SIZE]);

void count_datagram(uint32_t device, enum counter packets, enum counter bytes);

/* Delivers what was sent to this host. That waits until now, so that the cm is never re-entered.
 * Returns whether there was anything. */
bool qp1_loop_back(void);
