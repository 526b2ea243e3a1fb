/* Takes the packets out of a datagram, and makes the checks that a port makes before any QP. */
#include "base/log.h"
#include "link/subnet/carriage.h"
#include "wire/management.h"
#include "wire/transport.h"

static uint32_t lane_of(const uint8_t *carriage)
{
	return qpn_lane_id(get32(carriage + BTH_DEST_QP_WORD) & QPN_MASK);
}

/* The function that a packet is for, or -1. Only a GRH can name a virtual one. */
static int find_device(const struct subnet_link *subnet, const struct route *route)
{
	bool is_lane = subnet->device != ANY_DEVICE;
	int device = route->device;

	if (!(route->flags & ROUTE_NO_GRH) && !lid_is_multicast(route->dlid))
		device = subnet_find_gid(route->device, &route->dgid);
	else if (is_lane && subnet_rail(subnet->device) == route->device)
		device = (int)subnet->device;
	return is_lane && device != (int)subnet->device ? -1 : device;
}

/* The agent tells the subnet manager of it. */
static void note_offence(const struct route *route, const struct packet *packet)
{
	struct offence *offence = &subnet_tables(route->device)->offence;

	store_relaxed(&offence->source_qp, packet->src_qp);
	store_relaxed(&offence->dest_qp, packet->dest_qp);
	store_relaxed(&offence->slid, route->slid);
	store_relaxed(&offence->dlid, route->dlid);
	store_relaxed(&offence->pkey, packet->pkey);
	store_relaxed(&offence->sl, route->sl);
	atomic_add(&offence->count, 1);
}

/* Also gives the route our own P_Key of that partition, for an answer. */
static bool is_in_partition(struct route *route, const struct packet *packet)
{
	int index = subnet_find_pkey(route->device, packet->pkey);

	route->pkey = index < 0 ? packet->pkey : load_relaxed(&subnet_pkeys(route->device)[index]);
	return (index >= 0 && pkey_matches(packet->pkey, route->pkey)) ||
	       packet->dest_qp == QPN_SUBNET || packet->opcode == OPCODE_INQUIRY;
}

static bool take_packet(struct subnet_link *subnet, const uint8_t *bytes, uint32_t size,
			struct route route)
{
	struct udp_link *udp = subnet->udp;
	struct packet packet;
	const char *problem = transport_parse(&packet, bytes, size);
	int device = find_device(subnet, &route);

	if (problem)
		return drop(udp->counters, COUNT_RCV_ERRORS, "dropped a packet from LID %u: %s",
			    route.slid, problem);
	if (device < 0)
		return drop(
			udp->counters, COUNT_FOREIGN,
			"dropped %s from LID %u: QP %#x is not on the port with that GID or LID",
			packet_name(&packet), route.slid, packet.dest_qp);

	struct counters *counters =
		subnet->counters_of ? subnet->counters_of((uint32_t)device) : udp->counters;

	route.device = (uint8_t)device;
	route.link = LINK_SUBNET;
	route.ifindex = FIRST_RAIL_IFINDEX + subnet_rail(route.device);
	route.lmc = load_relaxed(&subnet_port(route.device)->settings.lmc);
	if (packet.opcode == OPCODE_DAMAGED) {
		count(counters, COUNT_RCV_ERRORS);
		return drop(counters, COUNT_BAD_ICRC,
			    "dropped a packet from LID %u: its CRC is wrong", route.slid);
	}
	if (!is_in_partition(&route, &packet)) {
		note_offence(&route, &packet);
		return drop(counters, COUNT_BAD_PKEY,
			    "dropped %s from LID %u: its P_Key is %#x, and this port is %s",
			    packet_name(&packet), route.slid, packet.pkey,
			    subnet_find_pkey(route.device, packet.pkey) < 0
				    ? "not in that partition"
				    : "only a limited member too");
	}
	if (packet.dest_qp > QPN_MANAGEMENT && !(route.flags & ROUTE_LOOPED))
		lab_count(route.ifindex, size);
	packet.route = &route;
	return udp->sink->packet(udp->sink, &packet);
}

void subnet_take_datagram(void *link, const uint8_t *bytes, uint32_t size, uint32_t stride)
{
	struct subnet_link *subnet = link;

	for (const uint8_t *at = bytes; at < bytes + size; at += stride) {
		uint32_t length = (uint32_t)MIN(stride, bytes + size - at);
		struct carriage carriage = { 0 };

		memcpy(&carriage, at, MIN(length, sizeof(carriage)));
		if (length < sizeof(carriage) || *at != OPCODE_CARRIED ||
		    carriage.route.device >= lab->rails) {
			(void)drop(subnet->udp->counters, COUNT_RCV_ERRORS,
				   "dropped a datagram that holds no InfiniBand packet");
		} else if (lane_of(at) == lane_of(bytes)) {
			take_packet(subnet, at + sizeof(carriage),
				    length - (uint32_t)sizeof(carriage), carriage.route);
		} else {
			/* The kernel has merged it with another lane's. */
			memcpy(carriage_reserve(subnet->udp, carriage.route.device, lab_host,
						lane_of(at), length),
			       at, length);
			udp_commit_bytes(subnet->udp, length);
		}
	}
}
