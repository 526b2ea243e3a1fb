/* Takes frames from a packet socket, and undoes what the kernel has merged. */
#include "abi/lab_paths.h"
#include "base/log.h"
#include "link/packet/ethernet.h"
#include "wire/mad.h"
#include "wire/offload.h"

typedef void frame_taker(struct ethernet_link *ethernet, const uint8_t *bytes, uint32_t size,
			 uint32_t ifindex);

static bool on_our_vlan(const struct ethernet_link *ethernet, const struct route *route)
{
	/* Id 0 only carries a priority. */
	return ethernet->vlan == ANY_VLAN || route->vlan == MAX(ethernet->vlan, 0);
}

static void take_roce(struct ethernet_link *ethernet, const uint8_t *bytes, uint32_t size,
		      uint32_t ifindex)
{
	struct packet packet;
	struct frame frame;
	struct route route;
	const char *problem = frame_parse(&frame, &route, &packet, bytes, size);

	if (unlikely(problem)) {
		(void)drop(ethernet->counters,
			   problem == frame_bad_icrc ? COUNT_BAD_ICRC : COUNT_RCV_ERRORS,
			   "dropped a frame of %u bytes: %s", size, problem);
	} else if (unlikely(!route.hop_limit) && !(route.flags & ROUTE_V1)) {
		(void)drop(ethernet->counters, COUNT_RCV_ERRORS, "dropped %s from %s: its TTL is 0",
			   packet_name(&packet), gid_text(&route.sgid));
	} else if (unlikely(!on_our_vlan(ethernet, &route)) && packet.opcode != OPCODE_INQUIRY) {
		(void)drop(ethernet->counters, COUNT_FOREIGN,
			   "dropped %s from %s: it is on VLAN %u, and we are on %d (see --vlan)",
			   packet_name(&packet), gid_text(&route.sgid), route.vlan,
			   MAX(ethernet->vlan, 0));
	} else if (packet_traits(&packet) & HAS_DETH && !gid_is_multicast(&route.dgid) &&
		   !ethernet->is_own_address(&route.dgid, ifindex)) {
		(void)drop(ethernet->counters, COUNT_FOREIGN,
			   "dropped a datagram for %s, which is not our address",
			   gid_text(&route.dgid));
	} else if (!lab || !gid_is_multicast(&route.dgid) || lab_delivers_multicast(&packet)) {
		route.link = LINK_ETHERNET;
		route.ifindex = ifindex;
		if (packet.dest_qp != QPN_MANAGEMENT)
			lab_count(ifindex, size);
		ethernet->sink->packet(ethernet->sink, &packet);
	}
}

static void take_raw(struct ethernet_link *ethernet, const uint8_t *bytes, uint32_t size,
		     uint32_t ifindex)
{
	(void)ifindex;
	ethernet->sink->frame(
		ethernet->sink,
		&(struct packet){ .payload = bytes, .length = size, .opcode = OPCODE_RAW });
}

/* Hands on what a wire would have carried, where the kernel has taken a short cut. */
static unsigned int receive(struct ethernet_link *ethernet, int fd, frame_taker *take)
{
	struct received_frame frame;
	unsigned int taken = 0;

	if (!packet_socket_receive(fd, ethernet->received, &frame))
		return 0;

	uint32_t headers = frame.segment_size ? offload_header_size(frame.bytes, frame.size) : 0;

	for (uint32_t offset = 0; headers && headers + offset < frame.size;
	     offset += frame.segment_size, taken++)
		take(ethernet, ethernet->segment,
		     (uint32_t)offload_segment(ethernet->segment, frame.bytes, frame.size, offset,
					       frame.segment_size),
		     frame.ifindex);
	if (taken)
		return taken;
	if (frame.lacks_checksum)
		offload_checksum(frame.bytes, frame.size);
	take(ethernet, frame.bytes, frame.size, frame.ifindex);
	return 1;
}

unsigned int ethernet_receive_roce(struct ethernet_link *ethernet, int fd)
{
	return receive(ethernet, fd, take_roce);
}

unsigned int ethernet_receive_frames(struct ethernet_link *ethernet, int fd)
{
	return receive(ethernet, fd, take_raw);
}
