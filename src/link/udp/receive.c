/* Takes a datagram from a socket, and checks and hands on each packet in it. */
#include <netinet/udp.h>

#include "base/limits.h"
#include "base/log.h"
#include "base/sys.h"
#include "link/udp/relay.h"
#include "link/udp/socket.h"
#include "wire/bytes.h"
#include "wire/icrc.h"
#include "wire/transport.h"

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
	return udp->sink->packet(udp->sink, &packet);
}

static bool take_packet(struct udp_link *udp, int fd, const uint8_t *bytes, uint32_t size,
			const struct route *route, struct envelope *envelope,
			struct icrc_flow *flow)
{
	struct packet packet;
	const char *problem = transport_parse(&packet, bytes, size);

	if (unlikely(problem))
		return drop(udp->counters, COUNT_RCV_ERRORS, "dropped a packet from %s: %s",
			    gid_text(&route->sgid), problem);
	if (unlikely(!icrc_check_blind(flow, bytes, size, route, envelope)))
		return drop(udp->counters, COUNT_BAD_ICRC, "dropped %s from %s: its ICRC is wrong",
			    packet_name(&packet), gid_text(&route->sgid));
	/* The kernel chose this socket by the datagram's first packet. */
	if (unlikely(qpn_lane_id(packet.dest_qp) !=
		     qpn_lane_id(get32(udp->received + BTH_DEST_QP_WORD) & QPN_MASK))) {
		udp_relay(udp, fd, bytes, size, route);
		return false;
	}
	if (unlikely(packet.dest_qp == QPN_MULTICAST))
		return take_multicast(udp, packet, *route);
	packet.route = route;
	return udp->sink->packet(udp->sink, &packet);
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

	if (unlikely(size && udp->received[0] == OPCODE_RELAYED)) {
		udp_take_relayed(udp, udp->received, (uint32_t)size);
		return 1;
	}

	struct route route = { .sgid = gid_from_socket(&from), .link = LINK_UDP };
	struct envelope envelope = { .source_port = ntohs(from.v4.sin_port),
				     .ip_flags = IPV4_DONT_FRAGMENT };
	uint32_t stride = read_controls(&message, &route) ?: (uint32_t)size;
	struct icrc_flow flow = { 0 };
	unsigned int packets = 0;
	uint32_t at = 0;

	do {
		take_packet(udp, fd, udp->received + at, MIN(stride, (uint32_t)size - at), &route,
			    &envelope, &flow);
		envelope.ip_id++;
		packets++;
		at += stride;
	} while (at < size);
	return packets;
}
