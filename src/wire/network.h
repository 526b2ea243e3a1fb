/* The headers between Ethernet and the BTH: IPv4 or IPv6 with UDP, or RoCE v1's GRH. */
#pragma once

#include "wire/packet.h"

#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define UDP_SIZE 8
#define MAX_NETWORK_SIZE (IPV6_SIZE + UDP_SIZE)
#define IPV4_DONT_FRAGMENT 0x4000
#define NEXT_HEADER_BTH 0x1b

#define IPV4_ADDRESS_SIZE 4
#define IPV6_ADDRESS_SIZE 16
#define IPV6_CLASS_SHIFT 20
#define IPV6_FLOW_LABEL_MASK 0xfffff

/* Where the fields lie, in bytes from the start of their header. A GRH is laid out as IPv6. */
enum {
	IPV4_AT_CLASS = 1,
	IPV4_AT_LENGTH = 2,
	IPV4_AT_ID = 4,
	IPV4_AT_FLAGS = 6, /* with the fragment's offset */
	IPV4_AT_TTL = 8,
	IPV4_AT_PROTOCOL = 9,
	IPV4_AT_CHECKSUM = 10,
	IPV4_AT_SOURCE = 12,
	IPV4_AT_DESTINATION = 16,

	IPV6_AT_LENGTH = 4,
	IPV6_AT_NEXT_HEADER = 6,
	IPV6_AT_HOP_LIMIT = 7,
	IPV6_AT_SOURCE = 8,
	IPV6_AT_DESTINATION = 24,

	UDP_AT_DESTINATION = 2,
	UDP_AT_LENGTH = 4,
	UDP_AT_CHECKSUM = 6,

	TCP_AT_SEQUENCE = 4,
	TCP_AT_HEADER_WORDS = 12,
	TCP_AT_FLAGS = 13,
	TCP_AT_CHECKSUM = 16,
};

/* The version field of an IP header or a GRH: 4 or 6, if it is one. */
static inline int ip_version_of(const uint8_t *header)
{
	return header[0] >> 4;
}

/* The size in bytes of an IPv4 header, with its options. */
static inline uint32_t ipv4_header_size(const uint8_t *header)
{
	return (header[0] & 0x0f) * 4U;
}

/* What those headers hold besides a route. */
struct envelope {
	bool roce_v1;	       /* a GRH, and none of the fields below */
	uint16_t source_port;  /* UDP's */
	uint16_t ip_id;	       /* IPv4's identification */
	uint16_t ip_flags;     /* IPv4's flags and fragment offset */
	uint16_t udp_checksum; /* 0 for none */
};

/* The size in bytes of the headers between Ethernet and the BTH. */
static inline size_t network_size(const struct route *route, const struct envelope *envelope)
{
	if (envelope->roce_v1)
		return GRH_SIZE;
	return (gid_is_ipv4(&route->dgid) ? IPV4_SIZE : IPV6_SIZE) + UDP_SIZE;
}

/* `carried` is the size from the BTH to the end of the ICRC. Returns network_size(). */
size_t network_build(uint8_t *bytes, const struct route *route, const struct envelope *envelope,
		     size_t carried);

/* Reads what network_build() writes; the caller sets `roce_v1`. Returns NULL, or what is wrong. */
const char *network_parse(struct route *route, struct envelope *envelope, size_t *carried,
			  const uint8_t *bytes, size_t size);

/* The 40 bytes in front of a received datagram. An IPv4 header takes the last 20. */
void network_build_grh(uint8_t grh[GRH_SIZE], const struct route *route, size_t carried);
/* Returns false if the bytes are neither kind of header. */
bool network_parse_grh(struct route *route, const uint8_t grh[GRH_SIZE]);

/* The Internet checksum: add up the parts, each but the last of even size, then fold. */
uint32_t checksum_add(uint32_t sum, const uint8_t *bytes, size_t size);
uint16_t checksum_fold(uint32_t sum);
