/* Builds frames in a batch, which leaves in one system call. */
#include <errno.h>
#include <poll.h>

#include "base/log.h"
#include "base/sys.h"
#include "link/packet/ethernet.h"
#include "wire/bytes.h"
#include "wire/offload.h"

#define FULL_SOCKET_WAIT (2 * MILLISECOND)

static COLD void discard(struct ethernet_link *ethernet, uint32_t size)
{
	count(ethernet->counters, COUNT_XMIT_DISCARDS);
	if (errno == EMSGSIZE)
		complain("a frame of %u bytes exceeds the interface's MTU", size);
	else
		explain("dropped a frame of %u bytes: %m", size);
}

NOINLINE void ethernet_send_batch(struct ethernet_link *ethernet)
{
	int saved_errno = errno;
	bool waited = false;

	for (uint32_t done = 0; done < ethernet->count;) {
		long sent = syscall(SYS_sendmmsg, ethernet->fd, ethernet->messages + done,
				    ethernet->count - done, MSG_NOSIGNAL);

		if (sent > 0) {
			done += (uint32_t)sent;
		} else if (errno == EAGAIN && !waited) {
			sys_wait(ethernet->fd, POLLOUT, FULL_SOCKET_WAIT);
			waited = true;
		} else {
			discard(ethernet, (uint32_t)ethernet->parts[done++].iov_len);
		}
	}
	ethernet->count = ethernet->bytes = 0;
	errno = saved_errno;
}

static uint8_t *place_frame(struct ethernet_link *ethernet, size_t size)
{
	if (ethernet->count == ETHERNET_BATCH || ethernet->bytes + size > sizeof(ethernet->batch))
		ethernet_send_batch(ethernet);
	return ethernet->batch + ethernet->bytes;
}

/* Adds the frame that was built at place_frame(). */
static void add_frame(struct ethernet_link *ethernet, size_t size, uint32_t ifindex,
		      uint16_t protocol)
{
	uint32_t i = ethernet->count++;

	ethernet->addresses[i] = (struct sockaddr_ll){ AF_PACKET, htons(protocol), (int)ifindex };
	ethernet->parts[i] = (struct iovec){ ethernet->batch + ethernet->bytes, size };
	ethernet->messages[i].msg_hdr =
		(struct msghdr){ &ethernet->addresses[i], sizeof(struct sockaddr_ll),
				 &ethernet->parts[i], 1 };
	ethernet->bytes += (uint32_t)size;
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	uint8_t *bytes =
		place_frame(container_of(link, struct ethernet_link, link), MAX_FRAME_SIZE);
	struct frame frame = frame_for(packet);

	*buffer = (struct tx_buffer){ bytes + frame_overhead(&frame, packet->route) +
				      opcodes[packet->opcode].header_size };
}

static void commit(struct link *link, const struct packet *packet)
{
	struct ethernet_link *ethernet = container_of(link, struct ethernet_link, link);
	uint8_t *bytes = ethernet->batch + ethernet->bytes;
	struct frame frame = frame_for(packet);
	struct packet placed = *packet;

	for (int i = 0; i < MAX_NETDEVS; i++)
		if (ethernet->interfaces[i].ifindex == packet->route->ifindex)
			memcpy(frame.smac, ethernet->interfaces[i].mac, MAC_SIZE);
	placed.payload =
		bytes + frame_overhead(&frame, packet->route) + opcodes[packet->opcode].header_size;

	size_t size = frame_build(bytes, &frame, &placed);

	add_frame(ethernet, size, packet->route->ifindex, get16(bytes + 12));
}

static void reserve_raw(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	(void)packet;
	*buffer = (struct tx_buffer){ container_of(link, struct ethernet_link, frames)->whole };
}

static void add_raw(struct ethernet_link *ethernet, size_t size)
{
	bool own = !memcmp(ethernet->whole, ethernet->home.mac, MAC_SIZE);

	add_frame(ethernet, size, own ? LOOPBACK_IFINDEX : ethernet->home.ifindex, PROTOCOL_RAW_QP);
}

static void commit_raw(struct link *link, const struct packet *packet)
{
	struct ethernet_link *ethernet = container_of(link, struct ethernet_link, frames);
	uint32_t headers = packet->mss ? offload_header_size(ethernet->whole, packet->length) : 0;

	if (!headers) {
		uint8_t *bytes = memcpy(place_frame(ethernet, packet->length), ethernet->whole,
					packet->length);

		if (packet->checksum)
			offload_checksum(bytes, packet->length);
		add_raw(ethernet, packet->length);
		return;
	}
	for (uint32_t offset = 0; !offset || headers + offset < packet->length;
	     offset += packet->mss)
		add_raw(ethernet,
			offload_segment(place_frame(ethernet, headers + packet->mss),
					ethernet->whole, packet->length, offset, packet->mss));
}

static void damage(struct link *link)
{
	struct ethernet_link *ethernet = container_of(link, struct ethernet_link, link);

	ethernet->batch[ethernet->bytes - 1] ^= 1;
}

static void damage_raw(struct link *link)
{
	damage(&container_of(link, struct ethernet_link, frames)->link);
}

void ethernet_init(struct ethernet_link *ethernet, struct link_sink *sink,
		   struct counters *counters, int vlan)
{
	static const struct link_ops ops = { reserve, commit, .damage = damage };
	static const struct link_ops raw_ops = { reserve_raw, commit_raw, .damage = damage_raw };

	ethernet->caps = ethernet->frames_caps = network_caps(0);
	ethernet->link = (struct link){ &ops, &ethernet->caps };
	ethernet->frames = (struct link){ &raw_ops, &ethernet->frames_caps };
	ethernet->sink = sink;
	ethernet->counters = counters;
	ethernet->vlan = vlan;
	ethernet->fd = -1;
}
