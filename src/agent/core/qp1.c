/* Checks and counts the datagrams of QP1, and hands each to the part that serves its class. */
#include "agent/core/qp1.h"

#include <stdlib.h>

#include "abi/lab_state.h"
#include "agent/core/lanes.h"
#include "agent/core/ports.h"
#include "base/log.h"
#include "wire/inquiry.h"
#include "wire/management.h"

#define BASE_VERSION 1

/* A datagram for this host, on its way. */
struct looped {
	struct list node;
	struct route route;
	uint8_t mad[MAD_SIZE];
};

static struct qp1_receivers receivers;
static struct list looped_back = LIST_INIT(looped_back);
static uint32_t next_psn;

void count_datagram(uint32_t device, enum counter packets, enum counter bytes)
{
	count(device_counters(device), packets);
	count_by(device_counters(device), bytes,
		 opcodes[SERVICE_UD | OP_SEND_ONLY].header_size + MAD_SIZE);
}

struct packet qp1_packet(const struct route *route, const uint8_t mad[MAD_SIZE])
{
	return mad_packet(route, mad, next_psn++);
}

static bool take_mad(const struct route *from, const uint8_t *bytes, size_t size)
{
	struct cm_message message;
	const char *problem = mad_parse(&message, bytes, size);

	if (problem)
		return drop(device_counters(from->device), COUNT_RCV_ERRORS,
			    "QP1: dropped a datagram from %s: %s", gid_text(&from->sgid), problem);
	return receivers.cm(from, &message);
}

/* Speaks for a lane that may be stopped. A question to a lane comes here only if there is none. */
static bool take_inquiry(const struct packet *packet)
{
	struct inquiry inquiry = inquiry_of(packet);
	struct route back = inquiry_route(route_reverse(packet->route));
	struct packet answer = inquiry_packet(&inquiry, &back, inquiry.requester & QPN_MASK);

	if (inquiry.word != INQUIRY_ASK_HOST && inquiry.word != INQUIRY_ASK_LANE)
		return false;

	bool alive = inquiry.word == INQUIRY_ASK_HOST && lane_id_owner(inquiry.lane_id) &&
		     !device_is_down(shared->lanes[inquiry.lane_id].device) &&
		     !device_is_unplugged(shared->lanes[inquiry.lane_id].device);

	inquiry.word = alive ? INQUIRY_ALIVE : INQUIRY_GONE;
	ports_send(&answer, answer.payload);
	return false;
}

static bool take_packet(struct link_sink *sink, const struct packet *packet)
{
	(void)sink;
	if (packet->opcode == OPCODE_INQUIRY && lab)
		return take_inquiry(packet);
	/* Either end of DC may go first. An initiator that cannot connect says so itself. A CNP
	 * comes here for the READ responses of an XRC receive QP, which has no rate. */
	if (packet_traits(packet) & (IS_DC_CONTROL | IS_CNP)) {
		count(device_counters(0), COUNT_FOREIGN);
		return false;
	}

	const struct route *from = packet->route;
	struct counters *counters = device_counters(from->device);
	bool in_a_subnet = from->link == LINK_SUBNET,
	     is_for_qp0 = in_a_subnet && packet->dest_qp == QPN_SUBNET;

	/* An immediate means nothing to QP1, but a card takes such a datagram all the same. */
	if ((packet->dest_qp != QPN_MANAGEMENT && !is_for_qp0) ||
	    !(packet_traits(packet) & HAS_DETH) || gid_is_multicast(&from->dgid))
		return drop(counters, COUNT_FOREIGN, "dropped %s: there is no QP %#x",
			    packet_name(packet), packet->dest_qp);
	/* QP1 takes every P_Key of its port, and a subnet's link has checked for that. */
	if (!in_a_subnet && !pkey_matches(packet->pkey, DEFAULT_PKEY))
		return drop(counters, COUNT_BAD_PKEY, "QP1: dropped a datagram with P_Key %#x",
			    packet->pkey);
	if (is_for_qp0 ? packet->src_qp != QPN_SUBNET : packet->qkey != QKEY_MANAGEMENT)
		return drop(counters, COUNT_BAD_QKEY,
			    "QP%u: dropped a datagram from QP %#x with Q_Key %#x", packet->dest_qp,
			    packet->src_qp, packet->qkey);
	if (packet->length == MAD_SIZE && packet->payload[0] == BASE_VERSION &&
	    (packet->payload[MAD_CLASS] != CLASS_CM || is_for_qp0) && !device_is_down(from->device))
		return receivers.other(packet);
	return take_mad(from, packet->payload, is_for_qp0 ? 0 : packet->length);
}

void qp1_init(struct qp1_receivers takers)
{
	receivers = takers;
	ports_init(take_packet);
}

static void send_packet(const struct packet *packet, const uint8_t mad[MAD_SIZE])
{
	const struct route *route = packet->route;

	if (device_is_down(route->device)) {
		(void)drop(device_counters(route->device), COUNT_XMIT_DISCARDS,
			   "QP1: dropped a datagram for %s: the port is down",
			   gid_text(&route->dgid));
		return;
	}
	count_datagram(route->device, COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);
	if (!link_is_local(route->link)) {
		ports_send(packet, mad);
		return;
	}
	if (packet->opcode == OPCODE_DAMAGED) {
		(void)drop(device_counters(route->device), COUNT_BAD_ICRC,
			   "QP1: dropped a datagram: its ICRC is wrong");
		return;
	}

	/* Without memory it is lost, and sent again like any other. */
	struct looped *looped = malloc(sizeof(*looped));

	if (looped) {
		looped->route = *route;
		memcpy(looped->mad, mad, MAD_SIZE);
		list_append(&looped_back, &looped->node);
	}
}

void qp1_send_bytes(const struct route *route, const uint8_t mad[MAD_SIZE])
{
	struct packet packet = qp1_packet(route, mad);

	/* These pass no filter, which would take them across an Ethernet fabric. */
	if (lab && !lab->infiniband && !lab_fabrics->flat && lab_host_at(&route->sgid) &&
	    lab_host_at(&route->dgid) && !link_is_local(route->link) &&
	    !lab_connects(&route->sgid, &route->dgid))
		explain("QP1: a datagram for %s is lost: no way leads there",
			gid_text(&route->dgid));
	else
		send_packet(&packet, mad);
}

static uint8_t reserved[MAD_SIZE];

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)link;
	(void)packet;
	*buffer = (struct tx_buffer){ reserved };
}

static void commit(struct link *link, const struct packet *packet)
{
	(void)link;
	send_packet(packet, reserved);
}

struct link qp1_link = { &(const struct link_ops){ reserve, commit },
			 &(const struct link_caps){ DELIVERY_BY_ACKS } };

bool qp1_loop_back(void)
{
	bool any = !list_empty(&looped_back);
	while (!list_empty(&looped_back)) {
		struct list batch;

		list_take_all(&batch, &looped_back);
		list_for_each_safe(looped, &batch, struct looped, node) {
			take_mad(&looped->route, looped->mad, MAD_SIZE);
			free(looped);
		}
	}
	return any;
}
