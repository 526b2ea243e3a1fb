#include "agent/qp1.h"

#include <stdlib.h>

#include "agent/ports.h"
#include "base/log.h"

struct looped {
	struct list node;
	struct route route;
	uint8_t mad[MAD_SIZE];
};

static struct cm *receiver;
static struct udp_link *udp;
static struct list looped_back = LIST_INIT(looped_back);
static uint32_t next_psn;

static void count_traffic(enum counter packets, enum counter bytes)
{
	count(agent_counters(), packets);
	count_by(agent_counters(), bytes,
		 opcodes[SERVICE_UD | OP_SEND_ONLY].header_size + MAD_SIZE);
}

static bool take_mad(const struct route *from, const uint8_t *bytes, size_t size)
{
	struct cm_message message;
	const char *problem = mad_parse(&message, bytes, size);

	if (problem)
		return drop(agent_counters(), COUNT_RCV_ERRORS,
			    "QP1: dropped a datagram from %s: %s", gid_text(&from->sgid), problem);
	count_traffic(COUNT_RCV_PACKETS, COUNT_RCV_BYTES);
	receiver->now = sys_now();
	return cm_receive(receiver, from, &message) ||
	       drop(agent_counters(), COUNT_FOREIGN,
		    "QP1: dropped a message from %s: it is for no connection",
		    gid_text(&from->sgid));
}

static bool take_packet(struct link_sink *sink, const struct packet *packet)
{
	(void)sink;
	if (packet->dest_qp != QPN_MANAGEMENT || packet->opcode != (SERVICE_UD | OP_SEND_ONLY) ||
	    gid_is_multicast(&packet->route->dgid))
		return drop(agent_counters(), COUNT_FOREIGN, "dropped %s: there is no QP %#x",
			    packet_name(packet), packet->dest_qp);
	if (!pkey_matches(packet->pkey))
		return drop(agent_counters(), COUNT_BAD_PKEY,
			    "QP1: dropped a datagram with P_Key %#x", packet->pkey);
	if (packet->qkey != QKEY_MANAGEMENT)
		return drop(agent_counters(), COUNT_BAD_QKEY,
			    "QP1: dropped a datagram with Q_Key %#x", packet->qkey);
	return take_mad(packet->route, packet->payload, packet->length);
}

void qp1_init(struct cm *cm)
{
	receiver = cm;
	udp = ports_init(take_packet);
}

static void send_to_network(const struct route *route, const struct cm_message *message)
{
	struct packet packet = {
		.route = route,
		.length = MAD_SIZE,
		.opcode = SERVICE_UD | OP_SEND_ONLY,
		.migrated = true,
		.pkey = DEFAULT_PKEY,
		.dest_qp = QPN_MANAGEMENT,
		.psn = next_psn++ & PSN_MASK,
		.src_qp = QPN_MANAGEMENT,
		.qkey = QKEY_MANAGEMENT,
	};
	struct room room;

	udp->link.reserve(&udp->link, &packet, &room);
	mad_build(room.payload, message);
	udp->link.commit(&udp->link, &packet);
	udp_flush(udp);
}

void qp1_send(const struct route *route, const struct cm_message *message)
{
	count_traffic(COUNT_XMIT_PACKETS, COUNT_XMIT_BYTES);
	if (route->link == LINK_UDP) {
		send_to_network(route, message);
		return;
	}

	/* Without memory it is lost, and sent again like any other. */
	struct looped *looped = malloc(sizeof(*looped));
	if (looped) {
		looped->route = *route;
		mad_build(looped->mad, message);
		list_append(&looped_back, &looped->node);
	}
}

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
