/* Sends management datagrams on their way: to this host, over the network, or through a subnet. */
#pragma once

#include "agent/core/client.h"
#include "wire/management.h"

struct datagram {
	struct route route;
	uint32_t peer_qp; /* the one that it is for, or that it has come from */
	uint32_t qkey;
	uint8_t device; /* at which it has arrived */
	uint8_t bytes[MAD_SIZE];
};

/* It may be lost, as on any network. */
void post_send(const struct datagram *datagram);

/* Turns a datagram that has arrived into one for its sender. Its bytes stay. */
void post_turn(struct datagram *datagram);

/* Takes one that was sent to this host. They wait, so that no sender is re-entered. */
bool post_take_local(struct datagram *datagram);

/* In a subnet, sends one in the name of a switch. */
void post_from_switch(uint32_t node, const struct datagram *datagram);

/* Writes a subnet's datagram to the capture, if there is one. `flags` is an enum capture_flag. */
void post_record(const struct datagram *datagram, unsigned int flags);
