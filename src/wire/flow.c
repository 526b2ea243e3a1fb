/* Finds the headers of any Ethernet frame, and matches them against a flow rule. */
#include "wire/flow.h"

#include "wire/bytes.h"

#define TCP_MIN_SIZE 20
#define IPV4_OFFSET_MASK 0x1fff
#define IPV4_FLAGS_SHIFT 5
/* An IPv6 header of options takes a multiple of this many bytes. */
#define IPV6_OPTIONS_UNIT 8

/* Each returns where the next header starts, or 0 if the packet has none. */

static uint32_t read_ipv4(struct flow_key *key, struct frame_layout *layout, const uint8_t *ip,
			  uint32_t at, size_t size)
{
	uint32_t length = ipv4_header_size(ip);

	if (length < IPV4_SIZE || at + length > size)
		return 0;
	*layout = (struct frame_layout){ .network = at, .end = at + get16(ip + IPV4_AT_LENGTH) };
	key->ip_version = 4;
	key->traffic_class = ip[IPV4_AT_CLASS];
	key->ip_flags = ip[IPV4_AT_FLAGS] >> IPV4_FLAGS_SHIFT;
	key->hop_limit = ip[IPV4_AT_TTL];
	key->protocol = ip[IPV4_AT_PROTOCOL];
	memcpy(key->source, ip + IPV4_AT_SOURCE, IPV4_ADDRESS_SIZE);
	memcpy(key->destination, ip + IPV4_AT_DESTINATION, IPV4_ADDRESS_SIZE);
	return get16(ip + IPV4_AT_FLAGS) & IPV4_OFFSET_MASK ? 0 : at + length;
}

static uint32_t read_ipv6(struct flow_key *key, struct frame_layout *layout, const uint8_t *ip,
			  uint32_t at, size_t size)
{
	uint32_t length = IPV6_SIZE;

	*layout = (struct frame_layout){ .network = at,
					 .end = at + IPV6_SIZE + get16(ip + IPV6_AT_LENGTH) };
	key->ip_version = 6;
	key->traffic_class = (uint8_t)(get32(ip) >> IPV6_CLASS_SHIFT);
	key->flow_label = htobe32(get32(ip) & IPV6_FLOW_LABEL_MASK);
	key->protocol = ip[IPV6_AT_NEXT_HEADER];
	key->hop_limit = ip[IPV6_AT_HOP_LIMIT];
	memcpy(key->source, ip + IPV6_AT_SOURCE, IPV6_ADDRESS_SIZE);
	memcpy(key->destination, ip + IPV6_AT_DESTINATION, IPV6_ADDRESS_SIZE);
	while ((key->protocol == IPPROTO_HOPOPTS || key->protocol == IPPROTO_DSTOPTS) &&
	       at + length + IPV6_OPTIONS_UNIT <= size) {
		key->protocol = ip[length];
		length += (1U + ip[length + 1]) * IPV6_OPTIONS_UNIT;
	}
	return at + length;
}

static void read_transport(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
			   uint32_t at, size_t size)
{
	uint32_t length = 0;

	if (key->protocol == IPPROTO_UDP)
		length = UDP_SIZE;
	else if (key->protocol == IPPROTO_TCP && at + TCP_MIN_SIZE <= size)
		length = MAX((bytes[at + TCP_AT_HEADER_WORDS] >> 4) * 4U, TCP_MIN_SIZE);
	if (!length || at + length > size)
		return;
	layout->transport = at;
	layout->payload = at + length;
	key->has_ports = 1;
	memcpy(&key->source_port, bytes + at, 2);
	memcpy(&key->destination_port, bytes + at + UDP_AT_DESTINATION, 2);
}

/* The network header starts at `at`. The key has its type already. */
static void read_network(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
			 uint32_t at, size_t size)
{
	uint32_t next = 0;

	if (be16toh(key->ethertype) == ETHER_IPV4 && at + IPV4_SIZE <= size &&
	    ip_version_of(bytes + at) == 4)
		next = read_ipv4(key, layout, bytes + at, at, size);
	else if (be16toh(key->ethertype) == ETHER_IPV6 && at + IPV6_SIZE <= size &&
		 ip_version_of(bytes + at) == 6)
		next = read_ipv6(key, layout, bytes + at, at, size);
	if (next)
		read_transport(key, layout, bytes, next, size);
}

void flow_describe(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
		   size_t size)
{
	uint32_t at = ETHERNET_SIZE;

	memset(key, 0, sizeof(*key));
	*layout = (struct frame_layout){ 0 };
	if (size < ETHERNET_SIZE)
		return;
	memcpy(key->dmac, bytes, MAC_SIZE);
	memcpy(key->smac, bytes + MAC_SIZE, MAC_SIZE);
	if (get16(bytes + ETHERNET_AT_TYPE) == ETHER_TAG && size >= ETHERNET_SIZE + VLAN_SIZE) {
		memcpy(&key->vlan_tag, bytes + ETHERNET_SIZE, 2);
		key->tagged = 1;
		at += VLAN_SIZE;
	}
	memcpy(&key->ethertype, bytes + at - ETHERTYPE_SIZE, 2);
	read_network(key, layout, bytes, at, size);
}

void flow_describe_ipoib(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
			 size_t size)
{
	memset(key, 0, sizeof(*key));
	*layout = (struct frame_layout){ 0 };
	if (size < IPOIB_SIZE)
		return;
	memcpy(&key->ethertype, bytes, ETHERTYPE_SIZE);
	read_network(key, layout, bytes, IPOIB_SIZE, size);
}

bool flow_matches(const struct flow_key *key, const struct flow_key *value,
		  const struct flow_key *mask)
{
	uint8_t differences = 0;

	for (size_t i = 0; i < sizeof(*key); i++)
		differences |= (((const uint8_t *)key)[i] & ((const uint8_t *)mask)[i]) ^
			       ((const uint8_t *)value)[i];
	return !differences;
}
