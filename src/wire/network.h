/* The headers between Ethernet and the BTH: IPv4 or IPv6 with UDP, or RoCE v1's GRH. */
#pragma once

#include "wire/packet.h"

#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define UDP_SIZE 8
#define MAX_NETWORK_SIZE (IPV6_SIZE + UDP_SIZE)
#define IPV4_DONT_FRAGMENT 0x4000
#define NEXT_HEADER_BTH 0x1b

/* What those headers hold besides a route. */
struct envelope {
	bool roce_v1;
	uint16_t source_port;
	uint16_t ip_id;
	uint16_t ip_flags;
	uint16_t udp_checksum;
};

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
