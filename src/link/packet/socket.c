/* Opens packet sockets, with the filters that pass only our frames. */
#include "link/packet/socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>

#include "base/sys.h"
#include "link/demux.h"
#include "wire/bytes.h"
#include "wire/frame.h"

#define BUFFER_SIZE (4 << 20)

/* The jumps skip that many steps. */
#define IF_EQUAL(value, yes, no) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, yes, no)
#define SET_X(value) BPF_STMT(BPF_LDX | BPF_IMM, value)
#define SKIP(steps) BPF_STMT(BPF_JMP | BPF_JA, steps)
#define ACCEPT BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)

int packet_socket_sender(void)
{
	int fd = fd_private(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (fd >= 0)
		sys_set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_SIZE);
	return fd;
}

/* Only a socket for every protocol is told of VLAN tags. It is bound last, once it has its filter.
 */
static int open_receiver(uint32_t ifindex, struct sock_filter *code, size_t length)
{
	struct sockaddr_ll address = { AF_PACKET, htons(ETH_P_ALL), (int)ifindex };
	struct sock_fprog filter = { (unsigned short)length, code };
	int fd = packet_socket_sender();

	if (fd < 0)
		return -1;
	sys_set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_SIZE);
	if (!sys_set_option(fd, SOL_PACKET, PACKET_AUXDATA, 1) &&
	    !sys_set_option(fd, SOL_PACKET, PACKET_VNET_HDR, 1) &&
	    !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) &&
	    !bind(fd, (const void *)&address, sizeof(address)))
		return fd;
	fd_close(fd);
	return -1;
}

int packet_socket_roce(uint32_t ifindex, uint32_t lane_id)
{
	/* The kernel has taken the tag out by now. X is where the BTH starts. */
	/* clang-format off */
	struct sock_filter code[] = {
		LOAD_FACT(PKTTYPE),
		IF_EQUAL(PACKET_HOST, 2, 0),
		IF_EQUAL(PACKET_MULTICAST, 1, 0),
		REFUSE,
		LOAD(H, 12),
		IF_EQUAL(ETHER_ROCE_V1, 0, 2),
		SET_X(ETHERNET_SIZE + GRH_SIZE),
		SKIP(12),
		IF_EQUAL(ETHER_IPV4, 0, 4),
		LOAD(H, ETHERNET_SIZE + IPV4_SIZE + 2),
		SET_X(ETHERNET_SIZE + IPV4_SIZE + UDP_SIZE),
		IF_EQUAL(ROCE_UDP_PORT, 0, 14),
		SKIP(5),
		IF_EQUAL(ETHER_IPV6, 0, 12),
		LOAD(H, ETHERNET_SIZE + IPV6_SIZE + 2),
		SET_X(ETHERNET_SIZE + IPV6_SIZE + UDP_SIZE),
		IF_EQUAL(ROCE_UDP_PORT, 0, 9),
		SKIP(2),
		/* A TCP stream to that port must not fill the socket. */
		LOAD(B, ETHERNET_SIZE + 9),
		IF_EQUAL(IPPROTO_UDP, 0, 6),
		BPF_STMT(BPF_LD | BPF_W | BPF_IND, 4),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		IF_EQUAL(QPN_MULTICAST, lane_id ? 2 : 3, 0),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS),
		SKIP(2),
		ACCEPT,
		REFUSE,
		XRC_DEMUX(BPF_IND),
		IF_EQUAL(lane_id, 0, 1),
		ACCEPT,
		REFUSE,
	};
	/* clang-format on */

	return open_receiver(ifindex, code, ARRAY_SIZE(code));
}

int packet_socket_frames(uint32_t ifindex, const uint8_t mac[MAC_SIZE])
{
	/* A frame for the interface's own address is sent on loopback, and so stays off the wire.
	 */
	/* clang-format off */
	struct sock_filter code[] = {
		LOAD_FACT(IFINDEX),
		IF_EQUAL(ifindex, 0, 2),
		LOAD_FACT(PKTTYPE),
		IF_EQUAL(PACKET_OUTGOING, 7, 9),
		IF_EQUAL(LOOPBACK_IFINDEX, 0, 9),
		LOAD(W, 0),
		IF_EQUAL(get32(mac), 0, 7),
		LOAD(H, 4),
		IF_EQUAL(get16(mac + 4), 0, 5),
		LOAD_FACT(PKTTYPE),
		IF_EQUAL(PACKET_OUTGOING, 0, 3),
		LOAD_FACT(PROTOCOL),
		IF_EQUAL(PROTOCOL_RAW_QP, 0, 1),
		ACCEPT,
		REFUSE,
	};
	/* clang-format on */
	struct packet_mreq everything = { (int)ifindex, PACKET_MR_PROMISC };
	int fd = open_receiver(0, code, ARRAY_SIZE(code));

	/* A rule may name any address. */
	if (fd >= 0)
		setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &everything, sizeof(everything));
	return fd;
}

static void put_tag_back(struct msghdr *message, struct received_frame *frame)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(message);
	const struct tpacket_auxdata *facts = header ? (const void *)CMSG_DATA(header) : NULL;

	if (!facts || !(facts->tp_status & TP_STATUS_VLAN_VALID))
		return;
	frame->bytes = memmove(frame->bytes - VLAN_SIZE, frame->bytes, 2 * (size_t)MAC_SIZE);
	frame->size += VLAN_SIZE;
	put16(frame->bytes + 12, facts->tp_vlan_tpid ?: ETHER_TAG);
	put16(frame->bytes + 14, facts->tp_vlan_tci);
}

bool packet_socket_receive(int fd, uint8_t buffer[PACKET_BUFFER_SIZE], struct received_frame *frame)
{
	struct virtio_net_hdr offloads;
	struct sockaddr_ll from;
	uint64_t control[8];
	struct iovec parts[] = { { &offloads, sizeof(offloads) },
				 { buffer + VLAN_SIZE, PACKET_BUFFER_SIZE - VLAN_SIZE } };
	struct msghdr message = { &from,   sizeof(from),    parts, ARRAY_SIZE(parts),
				  control, sizeof(control), 0 };
	int saved_errno = errno;
	ssize_t size = sys_recvmsg(fd, &message, MSG_DONTWAIT);

	errno = saved_errno;
	if (size < (ssize_t)sizeof(offloads) + ETHERNET_SIZE)
		return false;
	*frame = (struct received_frame){ buffer + VLAN_SIZE, (uint32_t)(size - sizeof(offloads)),
					  (uint32_t)from.sll_ifindex,
					  offloads.gso_type ? offloads.gso_size : 0,
					  offloads.flags & VIRTIO_NET_HDR_F_NEEDS_CSUM };
	put_tag_back(&message, frame);
	return true;
}
