/* Finds the next hop's MAC address in the kernel's neighbour table, or waits for it. */
#include "host/neighbours.h"

#include <net/if.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/rtnetlink.h"

#define NEIGHBOUR_WAIT SECOND
#define DISCARD_PORT 9

/* Only a packet makes the kernel ask, unless one has CAP_NET_ADMIN. */
static void provoke_lookup(const struct in6_addr *address, uint32_t ifindex)
{
	union socket_address to;
	socklen_t size = gid_to_socket(address, DISCARD_PORT, ifindex, &to);
	int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	sys_set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)ifindex);
	sys_sendmsg(fd, &(struct msghdr){ .msg_name = &to, .msg_namelen = size }, MSG_DONTROUTE);
	fd_close(fd);
}

/* A card's first GID is made from its MAC, and RoCE v1 takes it back out without asking IP. */
static bool mac_in_gid(const struct in6_addr *gid, uint8_t mac[MAC_SIZE])
{
	const uint8_t *eui = gid->s6_addr + 8;

	if (!IN6_IS_ADDR_LINKLOCAL(gid) || eui[3] != 0xff || eui[4] != 0xfe)
		return false;
	memcpy(mac, (uint8_t[]){ eui[0] ^ 2, eui[1], eui[2], eui[5], eui[6], eui[7] }, MAC_SIZE);
	return true;
}

static bool has_no_neighbours(uint32_t ifindex)
{
	struct host_link link;

	return !kernel_link(ifindex, &link) &&
	       link.flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK);
}

static int look_up(struct route *route, bool provoke)
{
	struct host_route way;
	int err = kernel_route(&route->dgid, &route->sgid, route->ifindex, &way);

	if (err || way.local)
		return err;
	err = kernel_neighbour(&way.next_hop, route->ifindex, route->peer_mac);
	if (err != ENOENT)
		return err;
	if (has_no_neighbours(route->ifindex))
		return 0;
	if (provoke)
		provoke_lookup(&way.next_hop, route->ifindex);
	return EAGAIN;
}

int route_find_neighbour(struct route *route, bool provoke)
{
	struct host_link own;

	if (route->link == LINK_UDP) {
		/* The socket needs no MAC, so a sandbox that hides the tables does no harm. */
		return look_up(route, provoke) == EAGAIN ? EAGAIN : 0;
	}
	if (route->link != LINK_ETHERNET)
		return 0;

	bool known = route->flags & ROUTE_V1 && mac_in_gid(&route->dgid, route->peer_mac);
	int err = known ? 0 : look_up(route, provoke);

	if (!err && !kernel_link(route->ifindex, &own) &&
	    !memcmp(own.mac, route->peer_mac, MAC_SIZE))
		route->link = LINK_LOCAL;
	return err;
}

int neighbour_is_absent(const struct route *route)
{
	if (route->flags & ROUTE_TAGGED)
		complain(
			"nobody answers for the MAC address of %s; if it is only on the VLAN, add it with `ip neigh add`",
			gid_text(&route->dgid));
	return refuse(ETIMEDOUT,
		      "address refused: neither %s nor a gateway to it answers for its MAC address",
		      gid_text(&route->dgid));
}

int route_await_neighbour(struct route *route)
{
	nanos began = sys_now();
	int err;

	for (bool first = true; (err = route_find_neighbour(route, first)) == EAGAIN;
	     first = false) {
		nanos waited = sys_now() - began;

		/* A little past the kernel's second request, in case that its first was lost. */
		if (waited > NEIGHBOUR_WAIT + NEIGHBOUR_WAIT / 4)
			return neighbour_is_absent(route);
		sys_sleep(neighbour_pause(waited));
	}
	return err;
}
