/* Any Ethernet frame, as raw packet QPs see it: where its headers lie, and what rules match on. */
#pragma once
#include "wire/frame.h"

/* In network order. A field that the frame lacks is 0. It has no padding. */
struct flow_key {
	uint8_t dmac[MAC_SIZE], smac[MAC_SIZE];
	uint16_t ethertype, vlan_tag;		/* the type is the one behind any tag */
	uint8_t source[16], destination[16];	/* an IPv4 address takes the first 4 bytes */
	uint32_t flow_label;			/* IPv6's */
	uint16_t source_port, destination_port; /* TCP's or UDP's */
	uint8_t ip_version, protocol, traffic_class, hop_limit;
	uint8_t ip_flags;  /* IPv4's three flag bits */
	uint8_t has_ports; /* 1 if there is a whole TCP or UDP header */
	uint8_t tagged;	   /* 1 if there is a VLAN tag, which may itself be 0 */
	uint8_t unused;
};

/* Offsets from the frame's start; 0 for a header that is not there, or not whole. */
struct frame_layout {
	/* The IP header, the TCP or UDP header, and what follows that. */
	uint32_t network, transport, payload;
	uint32_t end; /* of the IP packet, as it claims */
};

/* Reads a frame of any size and content into `key` and `layout`. */
void flow_describe(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
		   size_t size);

/* The same for a datagram of IP over InfiniBand, whose header is a type and two spare bytes. */
#define IPOIB_SIZE 4
void flow_describe_ipoib(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
			 size_t size);

/* Whether `key` equals `value` in the bits of `mask`. `value` has no bit outside `mask`. */
bool flow_matches(const struct flow_key *key, const struct flow_key *value,
		  const struct flow_key *mask);
