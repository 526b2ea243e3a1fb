/* The udp link: RoCE v2 on plain UDP sockets. */
#pragma once

#include "base/counters.h"
#include "wire/icrc.h"
#include "wire/link.h"

#define UDP_BUFFER_SIZE 65536
/* Lanes get different flows, as far as these go, so that few packets need link/udp_relay.h. */
#define UDP_FLOWS 8

struct udp_sender {
	int fd;
	uint16_t port;
	uint8_t hop_limit; /* as set on the socket, which spares each call a control message */
};

/* Packets that leave in one system call: for one lane of one host, and all but the last of one
 * size. */
struct udp_batch {
	struct route route;
	uint32_t dest_slot;
	struct udp_sender *sender;
	struct icrc_flow flow;
	uint32_t packets, bytes, stride;
	uint8_t buffer[UDP_BUFFER_SIZE] OWN_LINE;
};

struct udp_link {
	struct link link;
	struct link_sink *sink;
	struct counters *counters;
	uint64_t relay_key; /* a secret of this host's; set by the owner */
	bool closed;
	bool without_gso;
	struct udp_sender senders[2][UDP_FLOWS]; /* IPv6, IPv4; opened at first use */
	struct udp_batch batch;
	uint8_t received[UDP_BUFFER_SIZE] OWN_LINE;
};

/* `udp` is zeroed. `capacity` is that of our sockets, and so presumably of the peer's. */
void udp_init(struct udp_link *udp, struct link_sink *sink, struct counters *counters,
	      uint32_t capacity);
/* Later packets go nowhere. `close_sockets` is false in a forked child, which has none. */
void udp_close(struct udp_link *udp, struct counters *counters, bool close_sockets);

/* The socket for packets to this address and lane. Its `fd` is -1 if it cannot be opened. */
struct udp_sender *udp_sender_for(struct udp_link *udp, const struct in6_addr *to, uint32_t slot);

void udp_send_batch(struct udp_link *udp);

static inline void udp_flush(struct udp_link *udp)
{
	if (udp->batch.packets)
		udp_send_batch(udp);
}

/* Takes one datagram, which may hold many packets, from a socket. Returns how many. */
unsigned int udp_receive(struct udp_link *udp, int fd);
