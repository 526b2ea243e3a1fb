/* The ethernet link: whole frames on packet sockets, for RoCE v1 and v2 and for raw packet QPs. */
#pragma once
#include <linux/if_packet.h>
#include <sys/socket.h>

#include "base/counters.h"
#include "link/link.h"
#include "link/packet/socket.h"
#include "wire/frame.h"

#define ETHERNET_BATCH 32
#define ANY_VLAN (-2)

struct ethernet_interface {
	uint32_t ifindex;
	uint32_t mtu;
	uint8_t mac[MAC_SIZE];
};

struct ethernet_link {
	struct link link;
	struct link frames; /* for raw packet QPs, which use `home` */
	struct link_caps caps;
	struct link_caps frames_caps; /* its segment is the longest frame without a VLAN tag */
	struct link_sink *sink;
	struct counters *counters;
	int fd; /* sends; -1 if packets go nowhere */
	/* No kernel has looked at the address, and a datagram QP would not. */
	bool (*is_own_address)(const struct in6_addr *gid, uint32_t ifindex);
	int vlan; /* RoCE frames of any other are dropped */
	struct ethernet_interface interfaces[MAX_NETDEVS], home;

	/* Frames that leave in one system call. */
	uint32_t count, bytes;
	struct mmsghdr messages[ETHERNET_BATCH];
	struct iovec parts[ETHERNET_BATCH];
	struct sockaddr_ll addresses[ETHERNET_BATCH];
	uint8_t batch[2 * PACKET_BUFFER_SIZE];

	uint8_t whole[MAX_TSO + MAX_TSO_HEADER]; /* a raw packet QP's send */
	uint8_t received[PACKET_BUFFER_SIZE], segment[PACKET_BUFFER_SIZE];
};

/* `ethernet` is zeroed. The owner then sets `fd`, `is_own_address`, the interfaces and `caps`.
 */
void ethernet_init(struct ethernet_link *ethernet, struct link_sink *sink,
		   struct counters *counters, int vlan);

void ethernet_send_batch(struct ethernet_link *ethernet);

static inline void ethernet_flush(struct ethernet_link *ethernet)
{
	if (ethernet->count)
		ethernet_send_batch(ethernet);
}

/* Take one frame from a socket of packet_socket_roce() or packet_socket_frames(). Return how many
 * packets it held. */
unsigned int ethernet_receive_roce(struct ethernet_link *ethernet, int fd);
unsigned int ethernet_receive_frames(struct ethernet_link *ethernet, int fd);
