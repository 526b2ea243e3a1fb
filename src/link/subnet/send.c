/* Follows each packet through the fabric, and gives it to the carrier for wherever it arrives. */
#include "base/log.h"
#include "link/subnet/carriage.h"
#include "wire/transport.h"

static uint32_t carried_size(const struct packet *packet)
{
	return (uint32_t)sizeof(struct carriage) + transport_size(packet);
}

/* Returns where the payload goes. */
static uint8_t *begin_packet(struct subnet_link *subnet, uint32_t host, uint32_t lane_id,
			     const struct packet *packet, uint16_t slid)
{
	struct carriage carriage = { .bth = { OPCODE_CARRIED }, .route = *packet->route };
	uint32_t size = carried_size(packet), rail = subnet_rail(packet->route->device);
	uint8_t *bytes = carriage_reserve(subnet->udp, rail, host, lane_id, size);

	put32(carriage.bth + BTH_DEST_QP_WORD, lane_id << QP_INDEX_BITS);
	carriage.route.slid = slid;
	carriage.route.device = (uint8_t)rail;
	carriage.route.flags &= (uint8_t)~ROUTE_LOOPED;
	carriage.route.flags |= host == lab_host ? ROUTE_LOOPED : 0;
	memcpy(bytes, &carriage, sizeof(carriage));
	transport_build(bytes + sizeof(carriage), packet);
	return bytes + sizeof(carriage) + opcodes[packet->opcode].header_size;
}

static uint16_t source_lid(const struct packet *packet)
{
	return port_source_lid(subnet_port(packet->route->device), packet->route->slid);
}

static uint32_t host_reached(const struct subnet_link *subnet, const struct packet *packet)
{
	uint32_t node = subnet_of(packet->route->device)->ports[subnet->path.last].node;

	return subnet->path.end || node_is_switch(node) ? 0 : node;
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	struct subnet_link *subnet = container_of(link, struct subnet_link, link);

	*buffer = (struct tx_buffer){ subnet->payload };
	if (lid_is_multicast(packet->route->dlid))
		return;
	subnet_path(packet->route, packet->length, &subnet->path);
	if (host_reached(subnet, packet))
		buffer->payload = begin_packet(subnet, host_reached(subnet, packet),
					       qpn_lane_id(packet_destination(packet)), packet,
					       source_lid(packet));
}

static uint32_t counted_size(const struct packet *packet)
{
	return opcodes[packet->opcode].header_size + packet->length;
}

static void copy_to_listeners(struct subnet_link *subnet, uint32_t host,
			      const struct packet *packet)
{
	const struct host_tables *tables = &subnet_of(packet->route->device)->host_tables[host];

	for (uint32_t word = 0; word < ARRAY_SIZE(tables->listeners); word++) {
		for (uint64_t left = load_relaxed(&tables->listeners[word]); left;
		     left &= left - 1) {
			uint32_t lane_id = word * 64 + (uint32_t)__builtin_ctzll(left);

			memcpy(begin_packet(subnet, host, lane_id, packet, source_lid(packet)),
			       subnet->payload, packet->length);
			udp_commit_bytes(subnet->udp, carried_size(packet));
		}
	}
}

/* A card gives its own host's members their copies itself. */
static void send_to_group(struct subnet_link *subnet, const struct packet *packet)
{
	const struct route *route = packet->route;
	struct local_header header = { .dlid = route->dlid,
				       .payload = (uint16_t)packet->length,
				       .sl = route->sl };
	bool reached[FIRST_SWITCH];

	count(subnet->udp->counters, COUNT_MULTICAST_XMIT);
	fabric_flood(subnet_of(route->device), lab_host, &header, counted_size(packet), reached);
	reached[lab_host] = true;
	for (uint32_t host = 1; host <= lab->hosts; host++)
		if (reached[host])
			copy_to_listeners(subnet, host, packet);
}

static COLD void explain_loss(const struct subnet_link *subnet, const struct packet *packet)
{
	const struct fabric *fabric = subnet_of(packet->route->device);
	const struct fabric_port *port = &fabric->ports[subnet->path.last];

	explain("QP %#x: %s for LID %u is lost at port %u of %s: %s", packet->src_qp,
		packet_name(packet), packet->route->dlid, port->number,
		fabric->nodes[port->node].label,
		subnet->path.end ? path_problem(subnet->path.end) : "that LID is a switch's");
}

static void commit(struct link *link, const struct packet *packet)
{
	struct subnet_link *subnet = container_of(link, struct subnet_link, link);

	if (lid_is_multicast(packet->route->dlid)) {
		send_to_group(subnet, packet);
		return;
	}
	if (packet->opcode != OPCODE_INQUIRY)
		path_count(subnet_of(packet->route->device), &subnet->path, counted_size(packet));
	if (host_reached(subnet, packet))
		udp_commit_bytes(subnet->udp, carried_size(packet));
	else if (packet->opcode != OPCODE_INQUIRY)
		explain_loss(subnet, packet);
}

void subnet_hand_over(struct subnet_link *subnet, uint32_t host, const struct packet *packet)
{
	memcpy(begin_packet(subnet, host, qpn_lane_id(packet->dest_qp), packet,
			    packet->route->slid),
	       packet->payload, packet->length);
	udp_commit_bytes(subnet->udp, carried_size(packet));
}

void subnet_init(struct subnet_link *subnet, struct udp_link *udp, uint32_t device)
{
	static const struct link_ops ops = { reserve, commit };

	subnet->caps = udp->caps;
	subnet->caps.pairs = false;
	subnet->link = (struct link){ &ops, &subnet->caps };
	subnet->udp = udp;
	subnet->device = device;
	if (in_subnet()) {
		udp->take_carried = subnet_take_datagram;
		udp->carried_for = subnet;
	}
}
