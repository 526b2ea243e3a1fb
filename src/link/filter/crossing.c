/* Tells the shaper what kind of packet it has, and counts that at the switches. */
#include "link/filter/crossing.h"

#include "fabric/ecmp.h"
#include "fabric/shaper.h"
#include "wire/mad.h"

/* Ethernet, IPv4, UDP, the BTH and the ICRC. */
#define ROCE_HEADER_BYTES 58
/* The LRH, the BTH and the two CRCs. */
#define INFINIBAND_HEADER_BYTES 26

/* At this rate, the most packets that a QP sends between two requests for an ACK take 9 ms. */
#define SLOW_RATE 500000000

static uint64_t flow_of(const struct packet *packet)
{
	return lab_flow(packet->route, packet->src_qp, packet->dest_qp);
}

/* A GRH has no ECN bits that a switch would heed. */
static uint8_t class_of(const struct route *route)
{
	if (lab->infiniband)
		return 0;
	return route->traffic_class & (route->flags & ROUTE_V1 ? ~ECN_MASK : UINT8_MAX);
}

nanos crossing_pushback(const struct packet *packet, nanos now)
{
	struct fabric_path path;

	/* ACKs, CNPs and the connection manager's messages only get in line. */
	if (!packet->length || packet->src_qp == QPN_MANAGEMENT || packet->opcode == OPCODE_CNP)
		return 0;

	const struct fabric *fabric =
		lab_walk(packet->route, flow_of(packet), packet->length, &path);

	return fabric ? shaper_pushback(fabric, &path, class_of(packet->route), now) : 0;
}

uint64_t crossing_rate(const struct packet *packet)
{
	struct fabric_path path;
	const struct fabric *fabric = lab_walk(packet->route, flow_of(packet), 0, &path);

	return fabric ? shaper_rate(fabric, &path) : 0;
}

static bool needs_ack(const struct packet *packet, uint64_t rate)
{
	uint8_t service = packet->opcode & SERVICE_MASK;

	return rate && rate < SLOW_RATE &&
	       (service == SERVICE_RC || service == SERVICE_XRC || service == SERVICE_DC) &&
	       !(packet_traits(packet) & (IS_RESPONSE | IS_READ | IS_CNP));
}

static void count_at_switches(struct fabric *fabric, const struct fabric_path *path,
			      const struct packet *packet)
{
	uint32_t bytes = opcodes[packet->opcode].header_size + packet->length;

	/* The subnet link counts what it is given. */
	if (fabric->flat || (fabric->infiniband && !path->end))
		return;
	if (!path->end && gid_is_multicast(&packet->route->dgid))
		ecmp_flood(fabric, fabric->ports[path->hops[0]].node, flow_of(packet), bytes);
	else
		path_count(fabric, path, bytes);
}

struct crossing crossing_make(const struct packet *packet, nanos now, uint64_t *random)
{
	struct fabric_path path;
	struct fabric *fabric = lab_walk(packet->route, flow_of(packet), packet->length, &path);

	/* The subnet link drops it, or a flat rail's bridge. */
	if (!fabric || (path.end && (fabric->infiniband || fabric->flat)))
		return (struct crossing){ 0 };

	uint64_t rate = shaper_rate(fabric, &path);
	struct cargo cargo = { .bytes = packet->length + (fabric->infiniband
								  ? INFINIBAND_HEADER_BYTES
								  : ROCE_HEADER_BYTES),
			       .traffic_class = class_of(packet->route),
			       .express = packet->opcode == OPCODE_CNP };
	struct passage passage =
		path.end ? (struct passage){ 0 } : shaper_cross(fabric, &path, cargo, now, random);

	count_at_switches(fabric, &path, packet);
	return (struct crossing){ .arrival = passage.arrival,
				  .marked = passage.marked,
				  .needs_ack = needs_ack(packet, rate),
				  .end = path.end,
				  .fabric = fabric,
				  .port = path.last };
}
