/* Turns a source GID and a destination into a route, with the checks that Linux makes. */
#include "host/routes.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/rtnetlink.h"
#include "host/vlan.h"
#include "wire/packet.h"

uint32_t route_default_interface(void)
{
	/*
	 * An address for documentation, which no site has a route of its own for. Nothing is sent.
	 */
	struct in6_addr far = gid_from_ipv4((uint8_t[]){ 203, 0, 113, 1 });
	struct host_route route;

	return kernel_route(&far, NULL, 0, &route) ? 0 : route.ifindex;
}

bool route_is_local(const struct port_info *info, const struct in6_addr *gid, uint32_t ifindex)
{
	struct host_route route;

	if (gid_is_loopback(gid) || port_info_find_gid(info, gid) >= 0)
		return true;
	return !kernel_route(gid, NULL, IN6_IS_ADDR_LINKLOCAL(gid) ? ifindex : 0, &route) &&
	       route.local;
}

static int resolve_infiniband(const struct port_info *info, struct route *route)
{
	bool to_group = lid_is_multicast(route->dlid);

	route->flags |= ROUTE_INFINIBAND;
	route->link = to_group ? LINK_MULTICAST : LINK_LOCAL;
	if (to_group != (!(route->flags & ROUTE_NO_GRH) && gid_is_multicast(&route->dgid)))
		return refuse(
			EINVAL,
			"address refused: a group needs both a multicast LID and a multicast GID; dlid is %#x",
			route->dlid);
	if (in_subnet())
		route->link = LINK_SUBNET;
	else if (route->flags & ROUTE_NO_GRH)
		route->dgid = port_info_infiniband_gid(info, route->dlid - 1U);
	return 0;
}

static uint8_t default_hop_limit(const struct gid_entry *source)
{
	char path[64] = "/proc/sys/net/ipv4/ip_default_ttl", text[8];

	if (!gid_is_ipv4(&source->gid))
		snprintf(path, sizeof(path), "/proc/sys/net/ipv6/conf/%s/hop_limit",
			 source->ifname);
	sys_read_file(path, text, sizeof(text));
	return (uint8_t)strtol(text, NULL, 10) ?: DEFAULT_HOP_LIMIT;
}

/* Linux takes the hop limit from the route, whatever the program gave: the pingpongs give 1. */
static int resolve_outward(const struct gid_entry *source, struct route *route)
{
	struct host_route way = { 0 };

	if (route->flags & ROUTE_V1 && IN6_IS_ADDR_LINKLOCAL(&route->dgid))
		return 0;

	int err = kernel_route(&route->dgid, &route->sgid, route->ifindex, &way);

	route->hop_limit = way.hop_limit ?: default_hop_limit(source);
	if (err == ENETUNREACH || err == EHOSTUNREACH)
		return refuse(err, "address refused: there is no route from %s to %s",
			      gid_text(&route->sgid), gid_text(&route->dgid));
	return 0;
}

static void resolve_group(const struct port_info *info, const struct gid_entry *source,
			  struct route *route)
{
	route->link = LINK_MULTICAST;
	/* Members on this host get it anyway, and loopback would give them a second copy. */
	if (gid_is_loopback(&source->gid) || (route->flags & ROUTE_V1 && !info->raw))
		route->ifindex = 0;
	if (route->flags & ROUTE_V1 || gid_is_ipv4(&source->gid) == gid_is_ipv4(&route->dgid))
		return;
	/* An IP header has two addresses of one version, so the group borrows another GID. */
	for (const struct gid_entry *other = info->gids; other < info->gids + MAX_GIDS; other++) {
		if (route->ifindex && other->ifindex == route->ifindex &&
		    gid_is_ipv4(&other->gid) == gid_is_ipv4(&route->dgid)) {
			route->sgid = other->gid;
			return;
		}
	}
	route->ifindex = 0;
}

int route_resolve(const struct port_info *info, unsigned int gid_index, struct route *route)
{
	if (gid_index >= MAX_GIDS || !info->gids[gid_index].ifindex)
		return refuse(gid_index < MAX_GIDS ? ENODATA : EINVAL,
			      "address refused: there is no GID at sgid_index %u", gid_index);

	const struct gid_entry *source = &info->gids[gid_index];
	/* RoCE v1 has no IP header, and needs none to find a link-local GID. */
	bool same_family =
		gid_is_ipv4(&source->gid) == gid_is_ipv4(&route->dgid) ||
		(source->type == IBV_GID_TYPE_ROCE_V1 && IN6_IS_ADDR_LINKLOCAL(&route->dgid));

	route->sgid = source->gid;
	route->ifindex = info->networked ? source->ifindex : 0;
	route->device = info->device;
	if (source->type != IBV_GID_TYPE_ROCE_V2)
		route->flags |= ROUTE_V1;
	if (info->infiniband)
		return resolve_infiniband(info, route);
	route->dlid = route->slid = 0;
	route->hop_limit = route->hop_limit ?: DEFAULT_HOP_LIMIT;
	if (info->vlan >= 0) {
		route->flags |= ROUTE_TAGGED;
		route->vlan = (uint16_t)info->vlan;
	}
	if (!route->sl)
		vlan_map_apply(info, route);
	if (info->ecn && !(route->flags & ROUTE_V1))
		route->traffic_class = (route->traffic_class & ~ECN_MASK) | ECN_CAPABLE;
	if (gid_is_wildcard(&route->dgid))
		return refuse(EINVAL, "address refused: its dgid is empty");
	if (gid_is_multicast(&route->dgid)) {
		resolve_group(info, source, route);
		return 0;
	}
	if (!same_family)
		return refuse(EINVAL,
			      "address refused: GID %u is %s, of another IP version than %s",
			      gid_index, gid_text(&source->gid), gid_text(&route->dgid));

	/* With --netdev lo, the user wants to see real packets there. */
	bool over_loopback =
		info->networked && gid_is_loopback(&source->gid) && gid_is_loopback(&route->dgid);

	if (!over_loopback && route_is_local(info, &route->dgid, source->ifindex)) {
		route->link = LINK_LOCAL;
		route->ifindex = 0;
		route->hop_limit = DEFAULT_HOP_LIMIT;
		return 0;
	}
	if (!info->networked) {
		complain(
			"%s is another host, and the device is closed to the network; run with --netdev IF",
			gid_text(&route->dgid));
		return ENETUNREACH;
	}
	if (route->flags & ROUTE_V1 && !info->raw) {
		complain(
			"GID %u is for RoCE v1, which reaches another host only with --raw, and never through a router; `ibv_devinfo -v` shows those for v2",
			gid_index);
		return ENETUNREACH;
	}
	route->link = info->raw ? LINK_ETHERNET : LINK_UDP;
	return resolve_outward(source, route);
}
