/* Builds and parses the IPv4, IPv6, UDP and GRH headers, and computes Internet checksums. */
#include "wire/network.h"

#include "wire/bytes.h"

#define IPV4_NO_OPTIONS 0x45
#define IPV4_FRAGMENT_MASK 0x3fff

uint32_t checksum_add(uint32_t sum, const uint8_t *bytes, size_t size)
{
	for (size_t at = 0; at + 1 < size; at += 2)
		sum += get16(bytes + at);
	if (size % 2)
		sum += (uint32_t)bytes[size - 1] << 8;
	return (sum & 0xffff) + (sum >> 16);
}

uint16_t checksum_fold(uint32_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

static void build_ipv4(uint8_t *at, const struct route *route, const struct envelope *envelope,
		       size_t payload)
{
	at[0] = IPV4_NO_OPTIONS;
	at[IPV4_AT_CLASS] = route->traffic_class;
	put16(at + IPV4_AT_LENGTH, (uint32_t)(IPV4_SIZE + payload));
	put16(at + IPV4_AT_ID, envelope->ip_id);
	put16(at + IPV4_AT_FLAGS, envelope->ip_flags);
	at[IPV4_AT_TTL] = route->hop_limit;
	at[IPV4_AT_PROTOCOL] = IPPROTO_UDP;
	put16(at + IPV4_AT_CHECKSUM, 0);
	memcpy(at + IPV4_AT_SOURCE, &route->sgid.s6_addr[GID_AT_IPV4], IPV4_ADDRESS_SIZE);
	memcpy(at + IPV4_AT_DESTINATION, &route->dgid.s6_addr[GID_AT_IPV4], IPV4_ADDRESS_SIZE);
	put16(at + IPV4_AT_CHECKSUM, checksum_fold(checksum_add(0, at, IPV4_SIZE)));
}

static void build_ipv6(uint8_t *at, const struct route *route, uint8_t next_header, size_t payload)
{
	put32(at, 6U << 28 | (uint32_t)route->traffic_class << IPV6_CLASS_SHIFT |
			  (route->flow_label & IPV6_FLOW_LABEL_MASK));
	put16(at + IPV6_AT_LENGTH, (uint32_t)payload);
	at[IPV6_AT_NEXT_HEADER] = next_header;
	at[IPV6_AT_HOP_LIMIT] = route->hop_limit;
	memcpy(at + IPV6_AT_SOURCE, &route->sgid, IPV6_ADDRESS_SIZE);
	memcpy(at + IPV6_AT_DESTINATION, &route->dgid, IPV6_ADDRESS_SIZE);
}

size_t network_build(uint8_t *bytes, const struct route *route, const struct envelope *envelope,
		     size_t carried)
{
	size_t size = network_size(route, envelope);
	uint8_t *udp = bytes + size - UDP_SIZE;

	if (envelope->roce_v1) {
		build_ipv6(bytes, route, NEXT_HEADER_BTH, carried);
		return size;
	}
	if (gid_is_ipv4(&route->dgid))
		build_ipv4(bytes, route, envelope, UDP_SIZE + carried);
	else
		build_ipv6(bytes, route, IPPROTO_UDP, UDP_SIZE + carried);
	put16(udp, envelope->source_port);
	put16(udp + UDP_AT_DESTINATION, ROCE_UDP_PORT);
	put16(udp + UDP_AT_LENGTH, (uint32_t)(UDP_SIZE + carried));
	put16(udp + UDP_AT_CHECKSUM, envelope->udp_checksum);
	return size;
}

static bool is_ipv4_header(const uint8_t *at)
{
	return at[0] == IPV4_NO_OPTIONS && !checksum_fold(checksum_add(0, at, IPV4_SIZE));
}

static void parse_ipv4(struct route *route, const uint8_t *at)
{
	*route = (struct route){
		.traffic_class = at[IPV4_AT_CLASS],
		.hop_limit = at[IPV4_AT_TTL],
		.sgid = gid_from_ipv4(at + IPV4_AT_SOURCE),
		.dgid = gid_from_ipv4(at + IPV4_AT_DESTINATION),
	};
}

static void parse_ipv6(struct route *route, const uint8_t *at)
{
	*route = (struct route){
		.traffic_class = (uint8_t)(get32(at) >> IPV6_CLASS_SHIFT),
		.flow_label = get32(at) & IPV6_FLOW_LABEL_MASK,
		.hop_limit = at[IPV6_AT_HOP_LIMIT],
		.sgid = gid_from_bytes(at + IPV6_AT_SOURCE),
		.dgid = gid_from_bytes(at + IPV6_AT_DESTINATION),
	};
}

static const char *parse_udp(struct envelope *envelope, size_t *carried, const uint8_t *at,
			     size_t size)
{
	if (size < UDP_SIZE || get16(at + UDP_AT_LENGTH) != size)
		return "its UDP length is wrong";
	if (get16(at + UDP_AT_DESTINATION) != ROCE_UDP_PORT)
		return "it is not for the RoCE port";
	envelope->source_port = get16(at);
	envelope->udp_checksum = get16(at + UDP_AT_CHECKSUM);
	*carried = size - UDP_SIZE;
	return NULL;
}

const char *network_parse(struct route *route, struct envelope *envelope, size_t *carried,
			  const uint8_t *bytes, size_t size)
{
	if (!envelope->roce_v1 && size >= IPV4_SIZE && ip_version_of(bytes) == 4) {
		size_t total = get16(bytes + IPV4_AT_LENGTH);

		if (!is_ipv4_header(bytes) || total < IPV4_SIZE || total > size)
			return "its IPv4 header is damaged or has options";
		envelope->ip_id = get16(bytes + IPV4_AT_ID);
		envelope->ip_flags = get16(bytes + IPV4_AT_FLAGS);
		if (bytes[IPV4_AT_PROTOCOL] != IPPROTO_UDP ||
		    envelope->ip_flags & IPV4_FRAGMENT_MASK)
			return "it is a fragment, or not UDP";
		parse_ipv4(route, bytes);
		return parse_udp(envelope, carried, bytes + IPV4_SIZE, total - IPV4_SIZE);
	}

	if (size < IPV6_SIZE || ip_version_of(bytes) != 6 ||
	    get16(bytes + IPV6_AT_LENGTH) > size - IPV6_SIZE)
		return "its network header is damaged";
	if (bytes[IPV6_AT_NEXT_HEADER] != (envelope->roce_v1 ? NEXT_HEADER_BTH : IPPROTO_UDP))
		return "it carries another protocol";
	parse_ipv6(route, bytes);
	*carried = get16(bytes + IPV6_AT_LENGTH);
	if (envelope->roce_v1)
		return NULL;
	if (gid_is_ipv4(&route->dgid) || gid_is_ipv4(&route->sgid))
		return "it has an IPv4 address in an IPv6 header";
	return parse_udp(envelope, carried, bytes + IPV6_SIZE, *carried);
}

void network_build_grh(uint8_t grh[GRH_SIZE], const struct route *route, size_t carried)
{
	static const struct envelope plain = { .ip_flags = IPV4_DONT_FRAGMENT };

	if (route->flags & ROUTE_V1) {
		build_ipv6(grh, route, NEXT_HEADER_BTH, carried);
	} else if (gid_is_ipv4(&route->dgid)) {
		memset(grh, 0, GRH_SIZE - IPV4_SIZE);
		build_ipv4(grh + GRH_SIZE - IPV4_SIZE, route, &plain, UDP_SIZE + carried);
	} else {
		build_ipv6(grh, route, IPPROTO_UDP, UDP_SIZE + carried);
	}
}

bool network_parse_grh(struct route *route, const uint8_t grh[GRH_SIZE])
{
	const uint8_t *ipv4 = grh + GRH_SIZE - IPV4_SIZE;

	if (ip_version_of(grh) == 6)
		parse_ipv6(route, grh);
	else if (is_ipv4_header(ipv4))
		parse_ipv4(route, ipv4);
	else
		return false;
	if (ip_version_of(grh) == 6 && grh[IPV6_AT_NEXT_HEADER] == NEXT_HEADER_BTH)
		route->flags = ROUTE_V1;
	return true;
}
