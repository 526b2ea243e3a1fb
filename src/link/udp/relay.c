/* Passes on a packet that the kernel gave to the wrong lane, and takes one that was. */
#include "link/udp/relay.h"

#include "base/log.h"
#include "base/sys.h"
#include "wire/transport.h"

struct wrapper {
	uint8_t bth[8]; /* as far as the destination QP, for the demux filter */
	uint64_t key;	/* or anyone could forge a packet's source address */
	struct route route;
};

void udp_relay(struct udp_link *udp, int fd, const uint8_t *bytes, uint32_t size,
	       const struct route *route)
{
	struct wrapper wrapper = { .key = udp->relay_key, .route = *route };
	struct iovec parts[] = { { &wrapper, sizeof(wrapper) }, { (void *)bytes, size } };
	union socket_address to;
	struct msghdr message = { &to,
				  gid_to_socket(&route->dgid, ROCE_UDP_PORT, route->ifindex, &to),
				  parts, ARRAY_SIZE(parts) };
	int saved_errno = errno;

	memcpy(wrapper.bth, bytes, sizeof(wrapper.bth));
	wrapper.bth[0] = OPCODE_RELAYED;
	put32(wrapper.bth + BTH_DEST_QP_WORD, transport_destination(bytes));
	if (sys_sendmsg(fd, &message, 0) < 0)
		(void)drop(
			udp->counters, COUNT_RCV_ERRORS,
			"dropped a packet from %s that came with another process's; is lo up? %m",
			gid_text(&route->sgid));
	else if (lab)
		lab_note_datagram(&route->dgid, qpn_lane_id(transport_destination(bytes)));
	errno = saved_errno;
}

void udp_take_relayed(struct udp_link *udp, const uint8_t *bytes, uint32_t size)
{
	struct wrapper wrapper = { .key = ~udp->relay_key };
	struct packet packet;

	if (size >= sizeof(wrapper))
		memcpy(&wrapper, bytes, sizeof(wrapper));
	if (wrapper.key != udp->relay_key ||
	    transport_parse(&packet, bytes + sizeof(wrapper), size - sizeof(wrapper))) {
		(void)drop(udp->counters, COUNT_RCV_ERRORS, "dropped a packet with opcode %#x",
			   OPCODE_RELAYED);
		return;
	}
	packet.route = &wrapper.route;
	udp->sink->packet(udp->sink, &packet);
}
