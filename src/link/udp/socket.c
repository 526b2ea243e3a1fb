/* Opens the UDP sockets that send, that receive on the RoCE port, and that join groups. */
#include "link/udp/socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/udp.h>

#include "base/limits.h"
#include "base/sys.h"
#include "link/demux.h"

#define BUFFER_SIZE (4 << 20)
#define SOURCE_PORT_MIN 0xc000
#define BIND_TRIES 64

static int open_socket(int family)
{
	return fd_private(socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

static int give_up(int fd)
{
	fd_close(fd);
	return -1;
}

static int bind_port(int fd, int family, uint16_t port)
{
	union socket_address any = { .v6 = { .sin6_family = (sa_family_t)family,
					     .sin6_port = htons(port) } };

	return bind(fd, &any.any, family == AF_INET ? sizeof(any.v4) : sizeof(any.v6));
}

static int bind_interface(int fd, uint32_t ifindex)
{
	char name[IF_NAMESIZE];

	if (!if_indextoname(ifindex, name))
		return -1;
	return setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, (socklen_t)strlen(name));
}

/* An option that the kernel lacks costs speed or a header field, and is done without. */
static void prepare_to_receive(int fd, int family)
{
	sys_set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_SIZE);
	sys_set_option(fd, SOL_UDP, UDP_GRO, 1);
	sys_set_option(fd, SOL_IP, IP_PKTINFO, 1);
	sys_set_option(fd, SOL_IP, IP_RECVTOS, 1);
	sys_set_option(fd, SOL_IP, IP_RECVTTL, 1);
	sys_set_option(fd, SOL_IP, IP_MULTICAST_ALL, 0);
	if (family == AF_INET)
		return;
	sys_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 0);
	sys_set_option(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
	sys_set_option(fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
	sys_set_option(fd, SOL_IPV6, IPV6_RECVHOPLIMIT, 1);
	sys_set_option(fd, SOL_IPV6, IPV6_MULTICAST_ALL, 0);
	/* Cards and Soft-RoCE send no UDP checksum. */
	sys_set_option(fd, SOL_UDP, UDP_NO_CHECK6_RX, 1);
}

static int open_port(uint32_t ifindex, bool shared)
{
	int family = AF_INET6;
	int fd = open_socket(family);

	if (fd < 0 && errno == EAFNOSUPPORT)
		fd = open_socket(family = AF_INET);
	if (fd < 0)
		return -1;
	prepare_to_receive(fd, family);
	if (sys_set_option(fd, SOL_SOCKET, SO_REUSEPORT, shared) || bind_interface(fd, ifindex) ||
	    bind_port(fd, family, ROCE_UDP_PORT))
		return give_up(fd);
	return fd;
}

int udp_socket_shared(uint32_t ifindex)
{
	return open_port(ifindex, true);
}

int udp_socket_check_free(uint32_t ifindex)
{
	int fd = open_port(ifindex, false);

	fd_close(fd);
	return fd < 0 ? -1 : 0;
}

int udp_socket_demux(int fd, const uint16_t *lanes, uint32_t count)
{
	struct sock_filter code[2 * (MAX_NETWORK_LANES + 1) + 4 + XRC_DEMUX_STEPS] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, BTH_DEST_QP_WORD),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, QPN_MASK),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, QP_INDEX_BITS),
		XRC_DEMUX(BPF_ABS),
	};
	struct sock_fprog program = { .len = 3 + XRC_DEMUX_STEPS, .filter = code };

	for (uint32_t i = 0; i < count; i++) {
		if (!lanes[i])
			continue;
		code[program.len++] =
			(struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, lanes[i], 0, 1);
		code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, i);
	}
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof(program));
}

int udp_socket_group(const struct in6_addr *group, uint32_t ifindex)
{
	union socket_address address;
	struct in6_addr wide = *group;

	udp_group_widen(&wide);

	socklen_t size = gid_to_socket(&wide, ROCE_UDP_PORT, ifindex, &address);
	int family = address.any.sa_family;
	struct group_req request = { .gr_interface = ifindex };
	int fd = open_socket(family);

	if (fd < 0)
		return -1;
	memcpy(&request.gr_group, &address, size);
	prepare_to_receive(fd, family);
	if (sys_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) || bind_interface(fd, ifindex) ||
	    bind(fd, &address.any, size) ||
	    setsockopt(fd, family == AF_INET ? SOL_IP : SOL_IPV6, MCAST_JOIN_GROUP, &request,
		       sizeof(request)))
		return give_up(fd);
	return fd;
}

void udp_socket_merge(int fd, bool merge)
{
	sys_set_option(fd, SOL_UDP, UDP_GRO, merge);
}

int udp_socket_deafen(int fd, bool deaf)
{
	struct sock_filter drop_all = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { 1, &drop_all };

	/* Or a card would merge the frames before the packet socket saw them. */
	udp_socket_merge(fd, !deaf);
	if (deaf)
		return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
	sys_set_option(fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
	return 0;
}

int udp_socket_sender(bool ipv4, uint16_t *port)
{
	int family = ipv4 ? AF_INET : AF_INET6;
	int fd = open_socket(family);

	if (fd < 0)
		return -1;
	udp_socket_deafen(fd, true);
	sys_set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_SIZE);
	/* The ICRC covers IPv4's id. Unconnected and with DF set, the socket numbers each batch
	 * from 0. */
	if (ipv4) {
		sys_set_option(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
		sys_set_option(fd, SOL_IP, IP_MULTICAST_LOOP, 0);
		sys_set_option(fd, SOL_IP, IP_TTL, DEFAULT_HOP_LIMIT);
	} else {
		sys_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 1);
		sys_set_option(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
		sys_set_option(fd, SOL_IPV6, IPV6_MULTICAST_LOOP, 0);
		sys_set_option(fd, SOL_IPV6, IPV6_UNICAST_HOPS, DEFAULT_HOP_LIMIT);
	}
	for (int try = 0; try < BIND_TRIES; try++) {
		*port = (uint16_t)(SOURCE_PORT_MIN | sys_random());
		if (!bind_port(fd, family, *port))
			return fd;
	}
	return give_up(fd);
}

uint32_t udp_socket_capacity(int fd)
{
	int bytes = 0;
	socklen_t size = sizeof(bytes);

	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &size);
	return (uint32_t)bytes;
}
