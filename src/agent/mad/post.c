/* Finds where each datagram goes. In a subnet this agent also answers for the switches. */
#include "agent/mad/post.h"

#include <stdlib.h>

#include "abi/subnet.h"
#include "agent/core/lanes.h"
#include "agent/core/ports.h"
#include "agent/core/qp1.h"
#include "base/log.h"
#include "fabric/directed.h"
#include "fabric/switch_agent.h"
#include "link/filter/capture.h"

#define DATAGRAM_BYTES (opcodes[SERVICE_UD | OP_SEND_ONLY].header_size + MAD_SIZE)

struct local_datagram {
	struct list node;
	struct datagram datagram;
};

static struct list local = LIST_INIT(local);

/* Without memory it is lost, and sent again like any other. */
static void keep_for(uint32_t device, const struct datagram *datagram)
{
	struct local_datagram *kept = malloc(sizeof(*kept));

	if (!kept)
		return;
	kept->datagram = *datagram;
	kept->datagram.device = (uint8_t)device;
	list_append(&local, &kept->node);
}

bool post_take_local(struct datagram *datagram)
{
	if (list_empty(&local))
		return false;

	struct local_datagram *kept = list_first(&local, struct local_datagram, node);

	*datagram = kept->datagram;
	list_remove(&kept->node);
	free(kept);
	return true;
}

void post_turn(struct datagram *datagram)
{
	datagram->route = route_reverse(&datagram->route);
	datagram->route.device = datagram->device;
	datagram->route.hop_limit = 0;
	datagram->qkey = QKEY_MANAGEMENT;
}

static bool has_infiniband_device(int device)
{
	list_for_each(client, &clients, struct client, node)
		if (client->hello.infiniband && device >= 0 && device < client->hello.devices)
			return !device_is_unplugged((uint32_t)device);
	return false;
}

/* The device that a datagram for this host reaches, or -1. There is no switch to go through. */
static int find_target(const struct datagram *datagram)
{
	const struct route *route = &datagram->route;
	int by_lid = route->dlid - device_lid(0);

	if (datagram->bytes[MAD_CLASS] == CLASS_SUBNET_DIRECTED)
		return datagram->bytes[MAD_HOP_COUNT] ? -1 : route->device;
	if (!(route->flags & ROUTE_INFINIBAND))
		return route->device;
	return has_infiniband_device(by_lid) ? by_lid : -1;
}

static void send_on_host(const struct datagram *datagram)
{
	uint32_t device = datagram->route.device;
	int target = find_target(datagram);

	if (target < 0 || (target != (int)device &&
			   (device_is_down(device) || device_is_down((uint32_t)target)))) {
		(void)drop(device_counters(device), COUNT_XMIT_DISCARDS,
			   "dropped a management datagram for LID %u: no active port lies that way",
			   datagram->route.dlid);
		return;
	}
	count_datagram(device, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);
	keep_for((uint32_t)target, datagram);
}

static struct packet packet_of(const struct datagram *datagram)
{
	struct packet packet = qp1_packet(&datagram->route, datagram->bytes);

	packet.src_qp = class_is_subnet(datagram->bytes[MAD_CLASS]) ? QPN_SUBNET : QPN_MANAGEMENT;
	packet.dest_qp = datagram->peer_qp & QPN_MASK;
	if (packet.src_qp == QPN_SUBNET) {
		packet.qkey = 0;
		packet.pkey = DEFAULT_PKEY;
	} else if (!(datagram->qkey & QKEY_FROM_QP)) {
		packet.qkey = datagram->qkey;
	}
	return packet;
}

void post_record(const struct datagram *datagram, unsigned int flags)
{
	struct packet packet = packet_of(datagram);

	if (flags & CAPTURE_IN) {
		packet.dest_qp = packet.src_qp;
		packet.src_qp = datagram->peer_qp;
	}
	list_for_each(client, &clients, struct client, node) {
		if (client->capture) {
			capture_packet(client->capture, &packet, flags, "");
			return;
		}
	}
}

/* Returns the port of a switch at which it arrives, or else 0. */
static uint16_t carry(uint32_t from, struct datagram *datagram)
{
	struct fabric *fabric = subnet_of(datagram->route.device);
	struct fabric_path path;

	post_record(datagram, CAPTURE_OUT | CAPTURE_ADDRESSED);
	fabric_direct(fabric, from, &datagram->route, datagram->bytes, &path);
	path_count(fabric, &path, DATAGRAM_BYTES);

	const struct fabric_port *port = &fabric->ports[path.last];
	struct packet packet = packet_of(datagram);

	if (path.end)
		explain("a management datagram of class %#x for LID %u is lost at port %u of %s: %s",
			datagram->bytes[MAD_CLASS], datagram->route.dlid, port->number,
			fabric->nodes[port->node].label, path_problem(path.end));
	else if (node_is_switch(port->node))
		return path.last;
	else if (port->node == lab_host && packet.dest_qp == QPN_SUBNET)
		keep_for(datagram->route.device, datagram);
	else
		ports_hand_over(port->node, &packet);
	return 0;
}

void post_from_switch(uint32_t node, const struct datagram *datagram)
{
	struct datagram sent = *datagram;

	carry(node, &sent);
}

static void send_in_subnet(struct datagram request)
{
	struct route *route = &request.route;
	struct fabric *fabric = subnet_of(route->device);
	bool has_no_lids =
		request.bytes[MAD_CLASS] == CLASS_SUBNET_DIRECTED && route->dlid == PERMISSIVE_LID;

	route->slid = has_no_lids ? PERMISSIVE_LID
				  : port_source_lid(subnet_port(route->device), route->slid);
	count_datagram(route->device, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);

	uint16_t entry = carry(lab_host, &request);
	struct datagram response = request;

	if (!entry ||
	    !switch_answer(fabric, entry, &response.route.pkey, response.bytes, sys_now()))
		return;
	response.device = route->device;
	post_turn(&response);
	carry(fabric->ports[entry].node, &response);
	switch_finish(fabric, entry, request.bytes, response.bytes);
}

void post_send(const struct datagram *datagram)
{
	if (datagram->route.link == LINK_SUBNET)
		send_in_subnet(*datagram);
	else if (link_is_local(datagram->route.link))
		send_on_host(datagram);
	else
		qp1_send_bytes(&datagram->route, datagram->bytes);
}
