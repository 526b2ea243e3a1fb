#include "wire/flow.h"

#include "wire/bytes.h"

#define TCP_MIN_SIZE 20
#define IPV4_OFFSET_MASK 0x1fff

/* Each returns where the next header starts, or 0 if the packet has none. */

static uint32_t read_ipv4(struct flow_key *key, struct frame_layout *layout, const uint8_t *ip,
			  uint32_t at, size_t size)
{
	uint32_t length = (ip[0] & 15) * 4U;

	if (length < IPV4_SIZE || at + length > size)
		return 0;
	*layout = (struct frame_layout){ .network = at, .end = at + get16(ip + 2) };
	key->ip_version = 4;
	key->traffic_class = ip[1];
	key->ip_flags = ip[6] >> 5;
	key->hop_limit = ip[8];
	key->protocol = ip[9];
	memcpy(key->source, ip + 12, 4);
	memcpy(key->destination, ip + 16, 4);
	return get16(ip + 6) & IPV4_OFFSET_MASK ? 0 : at + length;
}

static uint32_t read_ipv6(struct flow_key *key, struct frame_layout *layout, const uint8_t *ip,
			  uint32_t at, size_t size)
{
	uint32_t length = IPV6_SIZE;

	*layout = (struct frame_layout){ .network = at, .end = at + IPV6_SIZE + get16(ip + 4) };
	key->ip_version = 6;
	key->traffic_class = (uint8_t)(get32(ip) >> 20);
	key->flow_label = htobe32(get32(ip) & 0xfffff);
	key->protocol = ip[6];
	key->hop_limit = ip[7];
	memcpy(key->source, ip + 8, 16);
	memcpy(key->destination, ip + 24, 16);
	while ((key->protocol == IPPROTO_HOPOPTS || key->protocol == IPPROTO_DSTOPTS) &&
	       at + length + 8 <= size) {
		key->protocol = ip[length];
		length += 8 + ip[length + 1] * 8U;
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
		length = MAX((bytes[at + 12] >> 4) * 4U, TCP_MIN_SIZE);
	if (!length || at + length > size)
		return;
	layout->transport = at;
	layout->payload = at + length;
	key->has_ports = 1;
	memcpy(&key->source_port, bytes + at, 2);
	memcpy(&key->destination_port, bytes + at + 2, 2);
}

void flow_describe(struct flow_key *key, struct frame_layout *layout, const uint8_t *bytes,
		   size_t size)
{
	uint32_t at = ETHERNET_SIZE, next = 0;

	memset(key, 0, sizeof(*key));
	*layout = (struct frame_layout){ 0 };
	if (size < ETHERNET_SIZE)
		return;
	memcpy(key->dmac, bytes, MAC_SIZE);
	memcpy(key->smac, bytes + MAC_SIZE, MAC_SIZE);
	if (get16(bytes + 12) == ETHER_TAG && size >= ETHERNET_SIZE + VLAN_SIZE) {
		memcpy(&key->vlan_tag, bytes + ETHERNET_SIZE, 2);
		key->tagged = 1;
		at += VLAN_SIZE;
	}
	memcpy(&key->ethertype, bytes + at - 2, 2);
	if (get16(bytes + at - 2) == ETHER_IPV4 && at + IPV4_SIZE <= size && bytes[at] >> 4 == 4)
		next = read_ipv4(key, layout, bytes + at, at, size);
	else if (get16(bytes + at - 2) == ETHER_IPV6 && at + IPV6_SIZE <= size &&
		 bytes[at] >> 4 == 6)
		next = read_ipv6(key, layout, bytes + at, at, size);
	if (next)
		read_transport(key, layout, bytes, next, size);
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
