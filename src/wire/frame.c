#include "wire/frame.h"

#include "wire/bytes.h"
#include "wire/icrc.h"
#include "wire/transport.h"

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
		put16(bytes + 12, ETHER_TAG);
		put16(bytes + 14, frame->vlan_tag);
	}
	put16(network - 2, ethertype(frame, packet->route));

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
	*frame = (struct frame){ .tagged = get16(bytes + 12) == ETHER_TAG };
	memcpy(frame->dmac, bytes, MAC_SIZE);
	memcpy(frame->smac, bytes + MAC_SIZE, MAC_SIZE);
	if (frame->tagged)
		frame->vlan_tag = get16(bytes + 14);

	const uint8_t *network = bytes + ethernet_size(frame);
	uint16_t type = get16(network - 2);

	frame->envelope.roce_v1 = type == ETHER_ROCE_V1;
	const char *problem = network_parse(route, &frame->envelope, &carried, network,
					    size - ethernet_size(frame));
	if (problem)
		return problem;
	if (type != ethertype(frame, route))
		return "its EtherType does not fit its contents";

	const uint8_t *transport = bytes + frame_overhead(frame, route);

	problem = transport_parse(packet, transport, carried);
	if (problem)
		return problem;
	packet->route = route;
	return icrc_check(transport, carried, route, &frame->envelope) ? NULL : frame_bad_icrc;
}
