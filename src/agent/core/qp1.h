/* QP1: carries management datagrams, to the network or back to this host. */
#pragma once

#include "agent/core/client.h"
#include "link/link.h"

/* Who takes what arrives. Each returns false if it drops the datagram. */
struct qp1_receivers {
	bool (*cm)(const struct route *from, const struct cm_message *message);
	bool (*other)(const struct packet *packet); /* from the network; in a subnet also for QP0 */
};

void qp1_init(struct qp1_receivers takers);

/* Sends a datagram. It may be lost, as on any network. */
void qp1_send_bytes(const struct route *route, const uint8_t mad[MAD_SIZE]);
/* The same as a link, for packets from qp1_packet(). */
extern struct link qp1_link;
struct packet qp1_packet(const struct route *route, const uint8_t mad[MAD_SIZE]);

/* Adds one datagram to two of the device's counters. */
void count_datagram(uint32_t device, enum counter packets, enum counter bytes);

/* Delivers what was sent to this host. That waits until now, so that the cm is never re-entered.
 * Returns whether there was anything. */
bool qp1_loop_back(void);
