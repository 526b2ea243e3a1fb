/* The udp link: RoCE v2 on plain UDP sockets. */
#pragma once

#include "abi/lab_state.h"
#include "base/counters.h"
#include "link/link.h"
#include "link/udp/witness.h"
#include "wire/icrc.h"
#include "wire/ip_ids.h"

#define UDP_BUFFER_SIZE 65536
/* The most payload that received packets are merged into. It stays in the first cache. */
#define UDP_MERGED_SIZE 16384
/* Lanes get different flows, as far as these go, so that few packets need link/udp/relay.h. */
#define UDP_FLOWS 8

struct udp_sender {
	int fd;	       /* -1 until it is opened */
	uint16_t port; /* its source port, which the ICRC covers */
};

/* All that a process sends from. Its lanes share them, so that they do not grow in number. */
struct udp_senders {
	bool ready;			    /* false while zeroed */
	struct udp_sender of[2][UDP_FLOWS]; /* IPv6, IPv4 */
};

void udp_senders_init(struct udp_senders *senders);

/* Opens those of one IP version, unless they are open. Returns 0 or an errno. */
int udp_senders_open(struct udp_senders *senders, bool ipv4);
void udp_senders_close(struct udp_senders *senders);

/* Packets that leave in one system call: for one lane of one host, and all but the last of one
 * size. */
struct udp_batch {
	struct route route;
	uint32_t dest_lane_id; /* the receiving kernel picks one socket for a whole batch */
	const struct udp_sender *sender;
	struct icrc_flow flow;
	struct running_crc crc; /* of the packet that is reserved */
	uint32_t packets, bytes;
	uint32_t stride; /* the size of each packet but the last */
	bool is_pair;	 /* its packets are `paired` */
	uint8_t buffer[UDP_BUFFER_SIZE] OWN_LINE;
};

/* An answer that has come without the ACK that was behind it: see engine/late_acks.h. */
struct early_answer {
	bool waits;
	struct packet packet;
	struct route route;
	uint8_t payload[MAX_MTU];
};

struct udp_link {
	struct link link;
	struct link_caps caps;
	struct link_sink *sink;
	struct counters *counters;
	uint64_t relay_key;   /* a secret of this host's; set by the owner */
	uint32_t own_lane_id; /* set by the owner; it spreads a process's lanes over the sockets */
	bool without_gso;     /* the kernel or the card has refused to cut a batch */
	bool merges; /* the sink takes a packet that stands for several; set by the owner */
	const struct udp_senders *senders; /* set by the owner; NULL once packets go nowhere */
	uint32_t datagrams;		   /* counts those that it has received */
	const uint32_t *mailbox; /* ours in a lab, once a packet has shown which host this is */
	bool has_seen_pair;	 /* until then no peer sends an answer ahead of its ACK */
	/* In an InfiniBand lab, takes every datagram in this link's place. Otherwise NULL. */
	void (*take_carried)(void *link, const uint8_t *bytes, uint32_t size, uint32_t stride);
	void *carried_for;
	struct early_answer early;
	struct udp_batch batch;
	uint8_t received[UDP_BUFFER_SIZE] OWN_LINE;
	uint8_t merged[UDP_MERGED_SIZE];
	struct id_histories histories;
	struct witness witness; /* the owner opens and closes it */
};

/* `udp` is zeroed. `capacity` is that of our sockets, and so presumably of the peer's. */
void udp_init(struct udp_link *udp, struct link_sink *sink, struct counters *counters,
	      uint32_t capacity);
void udp_send_batch(struct udp_link *udp);

/* For link/subnet: a place in the batch for bytes that are no RoCE packet, and their commit. */
uint8_t *udp_reserve_bytes(struct udp_link *udp, const struct route *route, uint32_t lane_id,
			   uint32_t size);

static inline void udp_commit_bytes(struct udp_link *udp, uint32_t size)
{
	udp->batch.packets++;
	udp->batch.bytes += size;
}

/* Sends what has been committed. */
static inline void udp_flush(struct udp_link *udp)
{
	if (udp->batch.packets)
		udp_send_batch(udp);
}

static inline void udp_find_mailbox(struct udp_link *udp, const struct in6_addr *own_address)
{
	if (unlikely(lab) && !udp->mailbox)
		udp->mailbox = lab_mailbox(own_address, udp->own_lane_id);
}

/* Takes one datagram, which may hold many packets, from a socket. Returns how many. */
unsigned int udp_receive(struct udp_link *udp, int fd);
