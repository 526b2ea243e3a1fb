/* Gathers packets into batches, each of which leaves in one system call. */
#include <netinet/udp.h>
#include <poll.h>

#include "base/limits.h"
#include "base/log.h"
#include "base/sys.h"
#include "link/udp/socket.h"
#include "link/udp/udp.h"
#include "wire/icrc.h"
#include "wire/transport.h"

#define MAX_BATCH_PACKETS BATCH_IDS
#define MAX_BATCH_BYTES (65535 - MAX_NETWORK_SIZE - 14)
#define FULL_SOCKET_WAIT (2 * MILLISECOND)

static void *add_control(struct msghdr *message, int level, int type, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				    .cmsg_level = level,
				    .cmsg_type = type };
	message->msg_controllen += CMSG_SPACE(size);
	return CMSG_DATA(header);
}

static void describe_route(struct msghdr *message, const struct route *route)
{
	uint8_t hop_limit = route->hop_limit ?: DEFAULT_HOP_LIMIT;
	bool ipv4 = gid_is_ipv4(&route->dgid);
	int level = ipv4 ? SOL_IP : SOL_IPV6;

	if (ipv4)
		*(struct in_pktinfo *)add_control(message, level, IP_PKTINFO,
						  sizeof(struct in_pktinfo)) =
			(struct in_pktinfo){ .ipi_ifindex = (int)route->ifindex,
					     .ipi_spec_dst.s_addr = route->sgid.s6_addr32[3] };
	else
		*(struct in6_pktinfo *)add_control(message, level, IPV6_PKTINFO,
						   sizeof(struct in6_pktinfo)) =
			(struct in6_pktinfo){ route->sgid, route->ifindex };
	if (route->traffic_class)
		*(int *)add_control(message, level, ipv4 ? IP_TOS : IPV6_TCLASS, sizeof(int)) =
			route->traffic_class;
	if (hop_limit != DEFAULT_HOP_LIMIT || gid_is_multicast(&route->dgid))
		*(int *)add_control(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, sizeof(int)) =
			hop_limit;
}

/* With a `stride`, the kernel cuts the bytes into packets of that size. Returns 0 or an errno. */
static int transmit(const struct udp_batch *batch, const uint8_t *bytes, uint32_t size,
		    uint32_t stride)
{
	uint64_t control[16] = { 0 };
	union socket_address to;
	struct iovec data = { (void *)bytes, size };
	struct msghdr message = {
		.msg_name = &to,
		.msg_namelen =
			gid_to_socket(&batch->route.dgid, ROCE_UDP_PORT, batch->route.ifindex, &to),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
	};
	int fd = batch->sender->fd;

	describe_route(&message, &batch->route);
	if (stride)
		*(uint16_t *)add_control(&message, SOL_UDP, UDP_SEGMENT, sizeof(uint16_t)) =
			(uint16_t)stride;
	if (likely(sys_sendmsg(fd, &message, 0) >= 0))
		return 0;
	if (errno == EAGAIN && sys_wait(fd, POLLOUT, FULL_SOCKET_WAIT) &&
	    sys_sendmsg(fd, &message, 0) >= 0)
		return 0;
	return errno;
}

static struct envelope envelope_of(const struct udp_batch *batch, uint32_t ip_id)
{
	return (struct envelope){ .source_port = batch->sender->port,
				  .ip_id = (uint16_t)ip_id,
				  .ip_flags = IPV4_DONT_FRAGMENT };
}

/* For a kernel or a card that cannot segment. */
static COLD int transmit_singly(struct udp_batch *batch)
{
	struct envelope envelope = envelope_of(batch, 0);
	int err = 0;

	for (uint32_t at = 0; at < batch->bytes && !err; at += batch->stride) {
		uint32_t size = MIN(batch->stride, batch->bytes - at);

		icrc_seal(batch->buffer + at, size, &batch->route, &envelope);
		err = transmit(batch, batch->buffer + at, size, 0);
	}
	return err;
}

NOINLINE void udp_send_batch(struct udp_link *udp)
{
	struct udp_batch *batch = &udp->batch;
	bool segmented = batch->packets > 1;
	int saved_errno = errno;
	int err = batch->sender->fd < 0 ? EBADF
					: transmit(batch, batch->buffer, batch->bytes,
						   segmented ? batch->stride : 0);

	if (unlikely(err) && segmented &&
	    (err == EIO || err == EMSGSIZE || err == EINVAL || err == ENOPROTOOPT ||
	     err == EOPNOTSUPP)) {
		err = transmit_singly(batch);
		udp->without_gso = !err;
	}
	if (unlikely(err)) {
		count_by(udp->counters, COUNT_XMIT_DISCARDS, batch->packets);
		errno = err;
		if (err == EMSGSIZE)
			complain(
				"packets of %u bytes exceed the MTU of the path to %s; use a smaller path_mtu",
				batch->stride, gid_text(&batch->route.dgid));
		else
			explain("dropped %u packets for %s: %m", batch->packets,
				gid_text(&batch->route.dgid));
	}
	if (lab && !err) {
		lab_note_datagram(&batch->route.dgid, batch->dest_lane_id);
		udp_find_mailbox(udp, &batch->route.sgid);
	}
	errno = saved_errno;
	batch->packets = batch->bytes = 0;
}

static bool joins_batch(const struct udp_link *udp, const struct packet *packet, uint32_t size)
{
	const struct udp_batch *batch = &udp->batch;

	return !udp->without_gso && packet->paired == batch->is_pair &&
	       batch->packets < (batch->is_pair ? 2 : MAX_BATCH_PACKETS) && size <= batch->stride &&
	       batch->bytes == batch->packets * batch->stride &&
	       batch->bytes + size <= MAX_BATCH_BYTES &&
	       batch->dest_lane_id == qpn_lane_id(packet_destination(packet)) &&
	       !memcmp(&batch->route, packet->route, sizeof(batch->route));
}

static const struct udp_sender *choose_sender(const struct udp_link *udp, bool ipv4,
					      uint32_t dest_lane_id)
{
	static const struct udp_sender none = { -1 };

	return udp->senders ? &udp->senders->of[ipv4][(dest_lane_id + udp->own_lane_id) % UDP_FLOWS]
			    : &none;
}

static void begin_batch(struct udp_link *udp, const struct packet *packet, uint32_t size)
{
	struct udp_batch *batch = &udp->batch;

	batch->route = *packet->route;
	udp_group_widen(&batch->route.dgid);
	batch->dest_lane_id = qpn_lane_id(packet_destination(packet));
	batch->stride = size;
	batch->is_pair = packet->paired;
	batch->flow.size = 0;
	batch->sender = choose_sender(udp, gid_is_ipv4(&batch->route.dgid), batch->dest_lane_id);
}

static void reserve(struct link *link, const struct packet *packet, struct tx_buffer *buffer)
{
	struct udp_link *udp = container_of(link, struct udp_link, link);
	struct udp_batch *batch = &udp->batch;
	uint32_t size = transport_size(packet);

	if (batch->packets && !joins_batch(udp, packet, size))
		udp_send_batch(udp);
	if (!batch->packets)
		begin_batch(udp, packet, size);
	struct envelope envelope = envelope_of(batch, batch->packets);
	uint8_t *bytes = batch->buffer + batch->bytes;
	uint32_t headers = opcodes[packet->opcode].header_size;

	transport_build(bytes, packet);
	batch->crc = (struct running_crc){
		icrc_begin(&batch->flow, bytes, size, headers, &batch->route, &envelope), headers
	};
	*buffer = (struct tx_buffer){ bytes + headers, .crc = &batch->crc };
}

uint8_t *udp_reserve_bytes(struct udp_link *udp, const struct route *route, uint32_t lane_id,
			   uint32_t size)
{
	struct packet model = { .route = route, .dest_qp = lane_id << QP_INDEX_BITS };

	if (udp->batch.packets && !joins_batch(udp, &model, size))
		udp_send_batch(udp);
	if (!udp->batch.packets)
		begin_batch(udp, &model, size);
	return udp->batch.buffer + udp->batch.bytes;
}

static void commit(struct link *link, const struct packet *packet)
{
	struct udp_batch *batch = &container_of(link, struct udp_link, link)->batch;
	uint8_t *bytes = batch->buffer + batch->bytes;
	uint32_t size = transport_size(packet);

	icrc_finish(bytes, size, batch->crc.length, batch->crc.value);
	batch->packets++;
	batch->bytes += size;
}

static FLATTEN uint32_t repeat(struct link *link, const uint8_t *from, uint32_t most)
{
	struct udp_link *udp = container_of(link, struct udp_link, link);
	struct udp_batch *batch = &udp->batch;
	uint32_t size = batch->stride, length = size - BTH_SIZE - ICRC_SIZE;

	/* The model must be as long as the batch's first packet, which may have more headers. */
	if (udp->without_gso || batch->bytes != batch->packets * size)
		return 0;

	uint8_t *model = batch->buffer + batch->bytes - size, *bytes = model;
	uint32_t count = MIN(most, MIN(MAX_BATCH_PACKETS, MAX_BATCH_BYTES / size) - batch->packets);

	for (uint32_t i = 0; i < count; i++, from += length) {
		struct envelope envelope = envelope_of(batch, batch->packets + i);

		bytes += size;
		memcpy(bytes, model, BTH_PSN_WORD);
		put32(bytes + BTH_PSN_WORD, transport_psn_after(model, i + 1));

		uint32_t crc =
			icrc_begin(&batch->flow, bytes, size, BTH_SIZE, &batch->route, &envelope);

		icrc_finish(bytes, size, BTH_SIZE + length,
			    crc_extend(crc, from, length, bytes + BTH_SIZE));
	}
	batch->packets += count;
	batch->bytes += count * size;
	return count;
}

static void damage(struct link *link)
{
	struct udp_batch *batch = &container_of(link, struct udp_link, link)->batch;

	batch->buffer[batch->bytes - 1] ^= 1;
}

void udp_init(struct udp_link *udp, struct link_sink *sink, struct counters *counters,
	      uint32_t capacity)
{
	static const struct link_ops ops = { reserve, commit, .repeat = repeat, .damage = damage };

	udp->caps = network_caps(capacity);
	udp->caps.pairs = true;
	udp->link = (struct link){ &ops, &udp->caps };
	udp->sink = sink;
	udp->witness.fd = -1;
	udp->counters = counters;
}

void udp_senders_init(struct udp_senders *senders)
{
	senders->ready = true;
	for (int i = 0; i < 2 * UDP_FLOWS; i++)
		senders->of[i % 2][i / 2].fd = -1;
}

int udp_senders_open(struct udp_senders *senders, bool ipv4)
{
	for (struct udp_sender *sender = senders->of[ipv4]; sender < senders->of[ipv4] + UDP_FLOWS;
	     sender++)
		if (sender->fd < 0 && !fd_keep(&sender->fd, udp_socket_sender(ipv4, &sender->port)))
			return errno;
	return 0;
}

void udp_senders_close(struct udp_senders *senders)
{
	for (int i = 0; senders->ready && i < 2 * UDP_FLOWS; i++)
		fd_drop(&senders->of[i % 2][i / 2].fd);
}
