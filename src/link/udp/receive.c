/* Takes a datagram from a socket, and checks and hands on each packet in it. */
#include <netinet/udp.h>

#include "abi/lab_paths.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/sys.h"
#include "link/udp/relay.h"
#include "link/udp/socket.h"
#include "wire/bytes.h"
#include "wire/icrc.h"
#include "wire/mad.h"
#include "wire/transport.h"

/* A datagram that is being taken apart. */
struct datagram {
	struct udp_link *udp;
	int fd;			   /* that it came from */
	const uint8_t *next, *end; /* the packets that are left */
	uint32_t stride;	   /* the size of each but the last */
	struct route route;
	struct envelope envelope; /* a guess at that of the next packet */
	struct icrc_flow flow;
	bool is_pair; /* see engine/late_acks.h */
};

/* Fills in the route. Returns the size of the datagram's packets, or 0 if it is a single one. */
static uint32_t read_controls(struct msghdr *message, struct route *route)
{
	uint32_t stride = 0;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(message); header;
	     header = CMSG_NXTHDR(message, header)) {
		const void *data = CMSG_DATA(header);

		switch (header->cmsg_level << 16 | header->cmsg_type) {
		case SOL_IP << 16 | IP_PKTINFO:
			route->dgid = gid_from_ipv4(&((const struct in_pktinfo *)data)->ipi_addr);
			route->ifindex = (uint32_t)((const struct in_pktinfo *)data)->ipi_ifindex;
			break;
		case SOL_IPV6 << 16 | IPV6_PKTINFO:
			route->dgid = ((const struct in6_pktinfo *)data)->ipi6_addr;
			route->ifindex = ((const struct in6_pktinfo *)data)->ipi6_ifindex;
			break;
		case SOL_IP << 16 | IP_TOS:
			route->traffic_class = *(const uint8_t *)data;
			break;
		case SOL_IPV6 << 16 | IPV6_TCLASS:
			route->traffic_class = (uint8_t) * (const int *)data;
			break;
		case SOL_IP << 16 | IP_TTL:
		case SOL_IPV6 << 16 | IPV6_HOPLIMIT:
			route->hop_limit = (uint8_t) * (const int *)data;
			break;
		case SOL_UDP << 16 | UDP_GRO:
			stride = *(const uint32_t *)data;
			break;
		default:
			break;
		}
	}
	return stride;
}

static NOINLINE bool take_multicast(struct udp_link *udp, struct packet packet, struct route route)
{
	udp_group_restore(&route.dgid);
	packet.route = &route;
	return (!lab || lab_delivers_multicast(&packet)) && udp->sink->packet(udp->sink, &packet);
}

/* Whether the next packet can have come in the IPv4 envelope that follows from its ICRC. */
static bool is_credible(struct datagram *from, const struct envelope *envelope)
{
	struct udp_link *udp = from->udp;
	struct id_history *history =
		id_history_of(&udp->histories, &from->route.sgid, envelope->source_port);

	/* A sender on a UDP socket cannot know its id, and assumes this. It takes all 32 bits too.
	 */
	if (likely(!envelope->ip_id && envelope->ip_flags == IPV4_DONT_FRAGMENT)) {
		id_history_add(history, 0, 0);
		return true;
	}

	/* It has seen only the headers of a datagram's first packet. */
	enum testimony testimony =
		from->next == udp->received
			? witness_ask(&udp->witness, &from->route, envelope, from->next)
			: TESTIMONY_NONE;
	nanos now = sys_clock(CLOCK_MONOTONIC_COARSE);

	if (testimony == TESTIMONY_NONE)
		return id_history_believes(history, envelope, now);
	if (testimony == TESTIMONY_TRUE)
		id_history_add(history, envelope->ip_id, now);
	return testimony == TESTIMONY_TRUE;
}

static bool has_right_icrc(struct datagram *from, uint32_t size)
{
	struct envelope envelope = from->envelope;
	bool first = from->next == from->udp->received, ipv4 = gid_is_ipv4(&from->route.dgid);

	if (unlikely(!icrc_check_blind(&from->flow, from->next, size, &from->route, &envelope))) {
		if (first && ipv4)
			witness_forget(&from->udp->witness, &from->route, envelope.source_port,
				       from->next);
		return false;
	}
	/* Within a datagram, the ids count up. */
	if (!ipv4 || (!first && envelope.ip_id == from->envelope.ip_id &&
		      envelope.ip_flags == from->envelope.ip_flags))
		return true;
	if (unlikely(!is_credible(from, &envelope)))
		return false;
	from->envelope = envelope;
	return true;
}

/*
 * The network has cut a pair in two. The answer waits for the next packet, which should be its ACK.
 * If that is lost, the peer's retry ends the wait.
 */
static COLD bool keep_order(struct udp_link *udp, const struct packet *packet, bool leads_ack)
{
	struct early_answer *early = &udp->early;
	bool is_its_ack = packet->opcode == OP_ACK && packet->ack_request;

	if (is_its_ack)
		udp->sink->packet(udp->sink, packet);
	if (early->waits)
		udp->sink->packet(udp->sink, &early->packet);
	early->waits = leads_ack && packet->length <= sizeof(early->payload);
	if (!early->waits)
		return !is_its_ack && udp->sink->packet(udp->sink, packet);
	early->route = *packet->route;
	early->packet = *packet;
	early->packet.route = &early->route;
	early->packet.payload = memcpy(early->payload, packet->payload, packet->length);
	return false;
}

/* Returns what the sink does. */
static bool take_packet(struct datagram *from, struct packet *packet)
{
	struct udp_link *udp = from->udp;
	const struct route *route = &from->route;
	const uint8_t *bytes = from->next;
	uint32_t size = (uint32_t)MIN(from->stride, from->end - bytes);
	const char *problem = transport_parse(packet, bytes, size);

	if (unlikely(problem))
		return drop(udp->counters, COUNT_RCV_ERRORS, "dropped a packet from %s: %s",
			    gid_text(&route->sgid), problem);
	if (unlikely(!has_right_icrc(from, size)))
		return drop(udp->counters, COUNT_BAD_ICRC, "dropped %s from %s: its ICRC is wrong",
			    packet_name(packet), gid_text(&route->sgid));
	if (unlikely(!route->hop_limit))
		return drop(udp->counters, COUNT_RCV_ERRORS, "dropped %s from %s: its TTL is 0",
			    packet_name(packet), gid_text(&route->sgid));
	/* The kernel chose this socket by the datagram's first packet. */
	if (unlikely(qpn_lane_id(packet_destination(packet)) !=
		     qpn_lane_id(transport_destination(udp->received)))) {
		udp_relay(udp, from->fd, bytes, size, route);
		return false;
	}
	if (unlikely(packet->dest_qp == QPN_MULTICAST))
		return take_multicast(udp, *packet, *route);
	packet->route = route;
	packet->paired = from->is_pair;

	bool leads_ack =
		bytes[BTH_PSN_WORD] & BTH_LEADS_ACK && !from->is_pair && udp->has_seen_pair;

	if (unlikely(leads_ack || udp->early.waits))
		return keep_order(udp, packet, leads_ack);
	return udp->sink->packet(udp->sink, packet);
}

static void move_on(struct datagram *from)
{
	from->next += from->stride;
	from->envelope.ip_id++;
}

/* Copies out the next packet's payload, if that packet is sound and continues the one before it. */
static bool merge_next(struct datagram *from, uint8_t *to, uint32_t length)
{
	const uint8_t *bytes = from->next, *before = bytes - from->stride;

	if (from->end - bytes < from->stride || memcmp(bytes, before, BTH_PSN_WORD) != 0 ||
	    get32(bytes + BTH_PSN_WORD) != transport_psn_after(before, 1))
		return false;

	uint32_t crc = icrc_begin(&from->flow, bytes, from->stride, BTH_SIZE, &from->route,
				  &from->envelope);

	return crc_extend(crc, bytes + BTH_SIZE, length, to) == icrc_of(bytes, from->stride);
}

/*
 * After a MIDDLE packet that its QP has accepted, hands on those that continue it as a few long
 * ones. Each has its own ICRC checked first.
 */
static FLATTEN void take_run(struct datagram *from, struct packet packet)
{
	struct udp_link *udp = from->udp;
	uint32_t length = packet.length, count = 1;

	if (length < MIN_MTU || length & (length - 1) ||
	    from->stride != BTH_SIZE + length + ICRC_SIZE)
		return;
	packet.mtu_shift = (uint8_t)__builtin_ctz(length);
	packet.payload = udp->merged;
	packet.ack_request = false;
	do {
		packet.psn = (packet.psn + count) & PSN_MASK;
		packet.length = 0;
		for (count = 0; packet.length < UDP_MERGED_SIZE &&
				merge_next(from, udp->merged + packet.length, length);
		     count++) {
			packet.length += length;
			move_on(from);
		}
		if (!count)
			return;
		/* The sink counts one. */
		count_by(udp->counters, COUNT_RCV_PACKETS, count - 1);
		count_by(udp->counters, COUNT_RCV_BYTES, (uint64_t)(count - 1) * BTH_SIZE);
	} while (udp->sink->packet(udp->sink, &packet));
}

static void take_packets(struct datagram *from)
{
	do {
		struct packet packet;
		bool accepted = take_packet(from, &packet);

		move_on(from);
		/* Each congestion mark is counted, so marked packets go one by one. */
		if (accepted && packet_is_middle(&packet) && from->udp->merges &&
		    !packet_is_congested(&packet))
			take_run(from, packet);
	} while (from->next < from->end);
}

/* Whether it is an ACK behind an answer, or behind a copy of itself. */
static bool is_pair(const struct datagram *from)
{
	const size_t ack_size = BTH_SIZE + AETH_SIZE + ICRC_SIZE;

	if ((size_t)(from->end - from->next) != from->stride + ack_size || from->stride < ack_size)
		return false;

	const uint8_t *second = from->next + from->stride;

	return second[0] == OP_ACK && !(second[BTH_SIZE] & AETH_KIND_MASK) &&
	       (second[BTH_PSN_WORD] & BTH_ACK_REQUEST ||
		!memcmp(from->next, second, BTH_SIZE + AETH_SIZE));
}

/* The ACK comes first, as it would have from a card. */
static void take_pair(struct datagram *from)
{
	struct packet packet;

	from->is_pair = true;
	from->udp->has_seen_pair = true;

	struct datagram second = *from;

	move_on(&second);
	take_packet(&second, &packet);
	take_packet(from, &packet);
}

unsigned int udp_receive(struct udp_link *udp, int fd)
{
	uint64_t control[24];
	union socket_address from;
	struct iovec data = { udp->received, sizeof(udp->received) };
	struct msghdr message = { &from, sizeof(from), &data, 1, control, sizeof(control), 0 };
	int saved_errno = errno;
	ssize_t size = sys_recvmsg(fd, &message, MSG_DONTWAIT);

	errno = saved_errno;
	if (size < 0)
		return 0;
	udp->datagrams++;
	if (unlikely(size && udp->received[0] == OPCODE_RELAYED)) {
		udp_take_relayed(udp, udp->received, (uint32_t)size);
		return 1;
	}

	struct datagram datagram = {
		udp,
		fd,
		udp->received,
		udp->received + size,
		.route = { .sgid = gid_from_socket(&from),
			   .hop_limit = DEFAULT_HOP_LIMIT,
			   .link = LINK_UDP },
		.envelope = { .source_port = ntohs(from.v4.sin_port),
			      .ip_flags = IPV4_DONT_FRAGMENT },
	};

	datagram.stride = read_controls(&message, &datagram.route) ?: (uint32_t)size;
	udp_find_mailbox(udp, &datagram.route.dgid);
	/* A connection that was only asked for, on QP1, has carried nothing. */
	if (unlikely(lab) && !udp->take_carried &&
	    transport_destination(udp->received) != QPN_MANAGEMENT)
		lab_count(datagram.route.ifindex, (uint64_t)size);
	if (unlikely(udp->take_carried))
		udp->take_carried(udp->carried_for, udp->received, (uint32_t)size, datagram.stride);
	else if (is_pair(&datagram))
		take_pair(&datagram);
	else
		take_packets(&datagram);
	return size > datagram.stride ? ((uint32_t)size - 1) / datagram.stride + 1 : 1;
}
