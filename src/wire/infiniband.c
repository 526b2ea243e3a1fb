/* Puts the local route header before a packet, and the two CRCs behind it. */
#include "wire/infiniband.h"

#include "base/crc.h"
#include "wire/icrc.h"

#define LRH_SIZE 8
#define NEXT_IS_BTH 2
#define NEXT_IS_GRH 3
#define MANAGEMENT_LANE_BITS 0xf0
#define BTH_AT_VARIANT 4
/* x^16 + x^12 + x^3 + x + 1, reflected. */
#define VCRC_POLYNOMIAL 0xd008

/* Without a GRH it covers the LRH too. Switches may change the lane, so that counts as all ones. */
static void seal_local(uint8_t *bytes, size_t size)
{
	uint8_t masked[LRH_SIZE + BTH_SIZE];

	memcpy(masked, bytes, sizeof(masked));
	masked[0] |= MANAGEMENT_LANE_BITS;
	masked[LRH_SIZE + BTH_AT_VARIANT] = UINT8_MAX;
	icrc_finish(bytes + LRH_SIZE, size, BTH_SIZE, crc_extend(0, masked, sizeof(masked), NULL));
}

static void put_vcrc(uint8_t *bytes, size_t size)
{
	uint32_t crc = UINT16_MAX;

	for (size_t i = 0; i < size; i++) {
		crc ^= bytes[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? VCRC_POLYNOMIAL : 0);
	}
	bytes[size] = (uint8_t)~crc;
	bytes[size + 1] = (uint8_t)(~crc >> 8);
}

size_t infiniband_build(uint8_t *bytes, const struct packet *packet)
{
	const struct route *route = packet->route;
	bool is_global = !(route->flags & ROUTE_NO_GRH);
	size_t size = transport_size(packet), headers = LRH_SIZE + (is_global ? GRH_SIZE : 0);
	uint8_t *bth = bytes + headers;

	bytes[0] = packet_traits(packet) & HAS_DETH && !packet->dest_qp ? MANAGEMENT_LANE_BITS : 0;
	bytes[1] = (uint8_t)(route->sl << 4 | (is_global ? NEXT_IS_GRH : NEXT_IS_BTH));
	put16(bytes + 2, route->dlid);
	put16(bytes + 4, (uint32_t)(headers + size) / 4);
	put16(bytes + 6, route->slid);
	transport_build(bth, packet);
	memcpy(bth + opcodes[packet->opcode].header_size, packet->payload, packet->length);
	if (is_global) {
		network_build_grh(bytes + LRH_SIZE, route, size);
		icrc_seal(bth, size, route, &(struct envelope){ .roce_v1 = true });
	} else {
		seal_local(bytes, size);
	}
	put_vcrc(bytes, headers + size);
	return headers + size + VCRC_SIZE;
}
