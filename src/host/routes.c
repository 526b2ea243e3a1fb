#include "host/routes.h"

#include <linux/rtnetlink.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/interfaces.h"

#define NEIGHBOUR_WAIT (1500 * MILLISECOND)
#define DISCARD_PORT 9

#define USABLE_NEIGHBOUR \
	(NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY)

/* A request, and then its reply. Both kinds of body have the same size. */
union netlink_message {
	struct {
		struct nlmsghdr header;
		union {
			struct rtmsg route;
			struct ndmsg neighbour;
		};
	};
	char bytes[1024];
};

_Static_assert(sizeof(struct rtmsg) == sizeof(struct ndmsg), "attributes start at one offset");

static void begin(union netlink_message *message, uint16_t type)
{
	memset(message, 0, sizeof(*message));
	message->header = (struct nlmsghdr){ .nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg)),
					     .nlmsg_type = type,
					     .nlmsg_flags = NLM_F_REQUEST };
}

static void add_attribute(union netlink_message *message, uint16_t type, const void *data,
			  size_t size)
{
	struct rtattr *attribute = (void *)(message->bytes + message->header.nlmsg_len);

	*attribute = (struct rtattr){ (uint16_t)RTA_LENGTH(size), type };
	memcpy(RTA_DATA(attribute), data, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

/* Returns the address's family. */
static uint8_t add_address(union netlink_message *message, uint16_t type,
			   const struct in6_addr *gid)
{
	size_t size = gid_is_ipv4(gid) ? 4 : 16;

	add_attribute(message, type, gid->s6_addr + 16 - size, size);
	return size == 4 ? AF_INET : AF_INET6;
}

static int ask_kernel(union netlink_message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t size = fd < 0 || sys_write(fd, message, message->header.nlmsg_len) < 0
			       ? -1
			       : sys_read(fd, message, sizeof(*message));

	fd_close(fd);
	if (size < 0)
		return errno;
	if ((size_t)size < message->header.nlmsg_len)
		return EMSGSIZE;
	if (message->header.nlmsg_type == NLMSG_ERROR)
		return -((const struct nlmsgerr *)NLMSG_DATA(&message->header))->error;
	return 0;
}

static const struct rtattr *find_attribute(const union netlink_message *message, uint16_t type)
{
	const struct rtattr *attribute = RTM_RTA(&message->route);

	for (int left = (int)RTM_PAYLOAD(&message->header); RTA_OK(attribute, left);
	     attribute = RTA_NEXT(attribute, left))
		if (attribute->rta_type == type)
			return attribute;
	return NULL;
}

static struct in6_addr address_or(const struct rtattr *attribute, const struct in6_addr *otherwise)
{
	if (!attribute)
		return *otherwise;
	return RTA_PAYLOAD(attribute) == 4 ? gid_from_ipv4(RTA_DATA(attribute))
					   : gid_from_bytes(RTA_DATA(attribute));
}

int route_lookup(const struct in6_addr *destination, uint32_t ifindex, struct host_route *route)
{
	union netlink_message message;

	begin(&message, RTM_GETROUTE);
	message.route.rtm_family = add_address(&message, RTA_DST, destination);
	message.route.rtm_dst_len = gid_is_ipv4(destination) ? 32 : 128;
	if (ifindex)
		add_attribute(&message, RTA_OIF, &ifindex, sizeof(ifindex));

	int err = ask_kernel(&message);
	if (err)
		return err;

	const struct rtattr *interface = find_attribute(&message, RTA_OIF);

	route->local = message.route.rtm_type == RTN_LOCAL;
	route->ifindex = interface ? *(const uint32_t *)RTA_DATA(interface) : 0;
	route->source = address_or(find_attribute(&message, RTA_PREFSRC), &in6addr_any);
	route->next_hop = address_or(find_attribute(&message, RTA_GATEWAY), destination);
	return 0;
}

uint32_t route_default_interface(void)
{
	/* An address for documentation, which no site has a route of its own for. Nothing is sent.
	 */
	struct in6_addr far = gid_from_ipv4((uint8_t[]){ 203, 0, 113, 1 });
	struct host_route route;

	return route_lookup(&far, 0, &route) ? 0 : route.ifindex;
}

static bool neighbour_lookup(const struct in6_addr *address, uint32_t ifindex, uint8_t mac[6])
{
	union netlink_message message;

	begin(&message, RTM_GETNEIGH);
	message.neighbour.ndm_family = add_address(&message, NDA_DST, address);
	message.neighbour.ndm_ifindex = (int)ifindex;
	if (ask_kernel(&message) || !(message.neighbour.ndm_state & USABLE_NEIGHBOUR))
		return false;

	const struct rtattr *found = find_attribute(&message, NDA_LLADDR);
	if (!found || RTA_PAYLOAD(found) != 6)
		return false;
	memcpy(mac, RTA_DATA(found), 6);
	return true;
}

/* Only a packet makes the kernel ask, unless one has CAP_NET_ADMIN. */
static void provoke_lookup(const struct in6_addr *address, uint32_t ifindex)
{
	union socket_address to;
	socklen_t size = gid_to_socket(address, DISCARD_PORT, ifindex, &to);
	int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	sys_set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)ifindex);
	sys_sendmsg(fd, &(struct msghdr){ .msg_name = &to, .msg_namelen = size }, 0);
	fd_close(fd);
}

int neighbour_resolve(const struct in6_addr *destination, uint32_t ifindex, uint8_t mac[MAC_SIZE])
{
	struct host_route way;
	int err = route_lookup(destination, ifindex, &way);

	if (err)
		return refuse(err, "address refused: there is no route to %s",
			      gid_text(destination));
	for (nanos began = sys_now(), nap = 0; !neighbour_lookup(&way.next_hop, ifindex, mac);
	     sys_sleep(nap)) {
		if (sys_now() - began > NEIGHBOUR_WAIT) {
			complain(
				"%s does not answer for its MAC address; if it is only on the VLAN, add it with `ip neigh add`",
				gid_text(&way.next_hop));
			return EHOSTUNREACH;
		}
		if (!nap)
			provoke_lookup(&way.next_hop, ifindex);
		nap = MIN(2 * nap + 100 * MICROSECOND, 50 * MILLISECOND);
	}
	return 0;
}

bool route_is_local(const struct view *view, const struct in6_addr *gid, uint32_t ifindex)
{
	struct host_route route;

	if (gid_is_loopback(gid) || view_find_gid(view, gid) >= 0)
		return true;
	return !route_lookup(gid, IN6_IS_ADDR_LINKLOCAL(gid) ? ifindex : 0, &route) && route.local;
}

static int resolve_infiniband(const struct view *view, struct route *route)
{
	bool to_group = route->dlid >= MULTICAST_LID && route->dlid != PERMISSIVE_LID;

	route->flags |= ROUTE_INFINIBAND;
	route->link = to_group ? LINK_MULTICAST : LINK_LOCAL;
	if (to_group != (!(route->flags & ROUTE_NO_GRH) && gid_is_multicast(&route->dgid)))
		return refuse(
			EINVAL,
			"address refused: a group needs both a multicast LID and a multicast GID; dlid is %#x",
			route->dlid);
	if (route->flags & ROUTE_NO_GRH)
		route->dgid = infiniband_gid(
			device_guid(device_guid(view->guid, view->device), route->dlid - 1U));
	return 0;
}

static int resolve_ethernet(const struct gid_entry *source, struct route *route)
{
	uint8_t own[MAC_SIZE];
	int err = neighbour_resolve(&route->dgid, route->ifindex, route->peer_mac);
	bool loops_back = !err && interface_mac(source->ifname, own) &&
			  !memcmp(own, route->peer_mac, MAC_SIZE);

	route->link = loops_back ? LINK_LOCAL : LINK_ETHERNET;
	return err;
}

int route_resolve(const struct view *view, unsigned int gid_index, struct route *route)
{
	if (gid_index >= MAX_GIDS || !view->gids[gid_index].ifindex)
		return refuse(gid_index < MAX_GIDS ? ENODATA : EINVAL,
			      "address refused: there is no GID at sgid_index %u", gid_index);

	const struct gid_entry *source = &view->gids[gid_index];
	bool same_family = gid_is_ipv4(&source->gid) == gid_is_ipv4(&route->dgid);

	route->sgid = source->gid;
	route->ifindex = view->networked ? source->ifindex : 0;
	route->device = view->device;
	if (source->type != IBV_GID_TYPE_ROCE_V2)
		route->flags |= ROUTE_V1;
	if (view->infiniband)
		return resolve_infiniband(view, route);
	route->dlid = 0;
	route->hop_limit = route->hop_limit ?: DEFAULT_HOP_LIMIT;
	if (view->vlan >= 0) {
		route->flags |= ROUTE_TAGGED;
		route->vlan = (uint16_t)view->vlan;
	}
	if (gid_is_wildcard(&route->dgid))
		return refuse(EINVAL, "address refused: its dgid is empty");
	if (gid_is_multicast(&route->dgid)) {
		route->link = LINK_MULTICAST;
		/* Members on this host get it anyway, and loopback would give them a second copy.
		 */
		if (!same_family || gid_is_loopback(&source->gid))
			route->ifindex = 0;
		return 0;
	}
	if (!same_family)
		return refuse(EINVAL,
			      "address refused: GID %u is %s, of another IP version than %s",
			      gid_index, gid_text(&source->gid), gid_text(&route->dgid));

	/* With --netdev lo, the user wants to see real packets there. */
	bool over_loopback =
		view->networked && gid_is_loopback(&source->gid) && gid_is_loopback(&route->dgid);

	if (!over_loopback && route_is_local(view, &route->dgid, source->ifindex)) {
		route->link = LINK_LOCAL;
		route->ifindex = 0;
		return 0;
	}
	if (!view->networked) {
		complain(
			"%s is another host, and the device is closed to the network; run with --netdev IF",
			gid_text(&route->dgid));
		return ENETUNREACH;
	}
	if (view->raw)
		return resolve_ethernet(source, route);
	route->link = LINK_UDP;
	return 0;
}
