/* Builds and parses whole RoCE frames: Ethernet, then the network and transport headers. */
#include "wire/frame.h"

#include "wire/bytes.h"
#include "wire/icrc.h"
#include "wire/transport.h"

/*
 * A group's MAC is a prefix, and then the last 23 bits of its IPv4 address, or 32 of its IPv6 one.
 */
#define IPV4_GROUP_MAC_PREFIX 0x01005e00
#define IPV6_GROUP_MAC_PREFIX 0x3333
/* RoCE v2 takes its UDP source ports from the dynamic range. */
#define FIRST_SOURCE_PORT 0xc000
#define SOURCE_PORT_BITS 14

const char frame_bad_icrc[] = "its ICRC is wrong";

static size_t ethernet_size(const struct frame *frame)
{
	return ETHERNET_SIZE + (frame->tagged ? VLAN_SIZE : 0);
}

static uint16_t ethertype(const struct frame *frame, const struct route *route)
{
	if (frame->envelope.roce_v1)
		return ETHER_ROCE_V1;
	return gid_is_ipv4(&route->dgid) ? ETHER_IPV4 : ETHER_IPV6;
}

void frame_group_mac(uint8_t mac[MAC_SIZE], const struct in6_addr *group)
{
	memcpy(mac + 2, group->s6_addr + GID_AT_IPV4, 4);
	if (gid_is_ipv4(group))
		put32(mac, IPV4_GROUP_MAC_PREFIX | (mac[3] & 0x7f));
	else
		put16(mac, IPV6_GROUP_MAC_PREFIX);
}

struct frame frame_for(const struct packet *packet)
{
	const struct route *route = packet->route;
	/* One source port for each pair of QPs, so that switches keep its packets on one path. */
	uint32_t entropy = route->flow_label ?: packet->src_qp ^ packet_destination(packet);
	struct frame frame = {
		.tagged = route->flags & ROUTE_TAGGED,
		.vlan_tag = route_vlan_tag(route),
		.envelope = { .roce_v1 = route->flags & ROUTE_V1,
			      .source_port = (uint16_t)(FIRST_SOURCE_PORT |
							(entropy ^ entropy >> SOURCE_PORT_BITS)),
			      .ip_flags = IPV4_DONT_FRAGMENT }
	};

	if (gid_is_multicast(&route->dgid))
		frame_group_mac(frame.dmac, &route->dgid);
	else
		memcpy(frame.dmac, route->peer_mac, MAC_SIZE);
	return frame;
}

size_t frame_overhead(const struct frame *frame, const struct route *route)
{
	return ethernet_size(frame) + network_size(route, &frame->envelope);
}

size_t frame_build(uint8_t *bytes, const struct frame *frame, const struct packet *packet)
{
	size_t carried = transport_size(packet);
	uint8_t *network = bytes + ethernet_size(frame);

	memcpy(bytes, frame->dmac, MAC_SIZE);
	memcpy(bytes + MAC_SIZE, frame->smac, MAC_SIZE);
	if (frame->tagged) {
		put16(bytes + ETHERNET_AT_TYPE, ETHER_TAG);
		put16(bytes + ETHERNET_SIZE, frame->vlan_tag);
	}
	put16(network - ETHERTYPE_SIZE, ethertype(frame, packet->route));

	uint8_t *transport =
		network + network_build(network, packet->route, &frame->envelope, carried);
	uint8_t *payload = transport + opcodes[packet->opcode].header_size;

	transport_build(transport, packet);
	if (packet->length && packet->payload != payload)
		memcpy(payload, packet->payload, packet->length);
	icrc_seal(transport, carried, packet->route, &frame->envelope);
	return (size_t)(transport - bytes) + carried;
}

const char *frame_parse(struct frame *frame, struct route *route, struct packet *packet,
			const uint8_t *bytes, size_t size)
{
	size_t carried;

	if (size < ETHERNET_SIZE + VLAN_SIZE)
		return "it is shorter than an Ethernet header";
	*frame = (struct frame){ .tagged = get16(bytes + ETHERNET_AT_TYPE) == ETHER_TAG };
	memcpy(frame->dmac, bytes, MAC_SIZE);
	memcpy(frame->smac, bytes + MAC_SIZE, MAC_SIZE);
	if (frame->tagged)
		frame->vlan_tag = get16(bytes + ETHERNET_SIZE);

	const uint8_t *network = bytes + ethernet_size(frame);
	uint16_t type = get16(network - ETHERTYPE_SIZE);

	frame->envelope.roce_v1 = type == ETHER_ROCE_V1;
	const char *problem = network_parse(route, &frame->envelope, &carried, network,
					    size - ethernet_size(frame));
	if (problem)
		return problem;
	if (type != ethertype(frame, route))
		return "its EtherType does not fit its contents";

	route->flags = (frame->envelope.roce_v1 ? ROUTE_V1 : 0) |
		       (frame->tagged ? ROUTE_TAGGED | ROUTE_SL_IS_PRIORITY : 0);
	route->vlan = frame->vlan_tag & VLAN_ID_MASK;
	route->sl = frame->vlan_tag >> VLAN_PRIORITY_SHIFT;
	memcpy(route->peer_mac, frame->smac, MAC_SIZE);

	const uint8_t *transport = bytes + frame_overhead(frame, route);

	problem = transport_parse(packet, transport, carried);
	if (problem)
		return problem;
	packet->route = route;
	return icrc_check(transport, carried, route, &frame->envelope) ? NULL : frame_bad_icrc;
}
