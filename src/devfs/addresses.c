/* Gives an id its port, its GID and its route, from the addresses that the program names. */
#include "devfs/addresses.h"

#include <linux/capability.h>

#include "abi/lab_state.h"
#include "base/process.h"
#include "base/sys.h"
#include "client/files.h"
#include "client/plugs.h"
#include "devfs/resolver.h"
#include "devfs/route_attributes.h"
#include "devfs/subnet.h"
#include "host/interfaces.h"
#include "host/routes.h"
#include "host/rtnetlink.h"

#define FIRST_UNPRIVILEGED_PORT 1024

static int read_endpoint(const union socket_address *address, struct ip_endpoint *endpoint,
			 uint32_t *scope)
{
	/* librdmacm tries this family at every start, so --explain says nothing of it. */
	if (address->any.sa_family == AF_IB)
		return EAFNOSUPPORT;
	if (address->any.sa_family != AF_INET && address->any.sa_family != AF_INET6)
		return refuse(EINVAL, "rdma_cm: address family %d is not supported",
			      address->any.sa_family);
	*endpoint = (struct ip_endpoint){ gid_from_socket(address), ntohs(address->v4.sin_port) };
	*scope = IN6_IS_ADDR_LINKLOCAL(&endpoint->address) ? address->v6.sin6_scope_id : 0;
	return 0;
}

/* The control thread would hear of a new address a moment too late. */
static void read_addresses(struct port_info *info)
{
	port_info_follow(info, files_read_port(0).interface_changes);
}

/* For an address of this host. Linux takes only one that a device has, on the scope's interface. */
static int check_on_device(const struct port_info *info, const struct in6_addr *address,
			   uint32_t scope)
{
	/* A card's table is longer than ours. */
	if (!wary() || info->infiniband || gid_is_loopback(address) ||
	    info->gids[port_info_gids_each(info) - 1].ifindex)
		return 0;
	for (const struct gid_entry *entry = info->gids; entry < info->gids + MAX_GIDS; entry++)
		if (entry->ifindex && gid_equal(&entry->gid, address) &&
		    (!scope || entry->ifindex == scope))
			return 0;
	return mistake(ENODEV, "rdma_cm: no device has the address %s%s", gid_text(address),
		       scope ? " on the interface of its scope" : "");
}

/* An address that the table lacks, such as loopback, borrows a GID: on this host any will do. */
static int local_gid_index(const struct port_info *info, const struct in6_addr *address)
{
	int index = port_info_find_gid(info, address);

	if (index < 0)
		index = port_info_find_family(info, address);
	for (int i = 0; index < 0 && i < MAX_GIDS; i++)
		if (info->gids[i].ifindex)
			index = i;
	return index;
}

/* Gives the id the GID at `index`, or its twin of this type, and with it a device. */
static void take_gid(struct cm_id *id, struct port_info *info, int index, enum ibv_gid_type type)
{
	index = port_info_retype(info, index, type);
	id->route.device = port_info_device_of(info, index);
	id->gid_index = port_info_own_index(info, index);
	port_info_select(info, id->route.device);
	id->route.sgid = info->gids[id->gid_index].gid;
}

static enum ibv_gid_type own_type(void)
{
	return settings_get()->cm_roce == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

static int check_plugged(const struct port_info *info, int index)
{
	uint32_t device = port_info_device_of(info, index);

	return plugs_has(device)
		       ? 0
		       : refuse(ENODEV, "rdma_cm: the device that has the address %s is unplugged",
				gid_text(&info->gids[index].gid));
}

static int route_from(struct cm_id *id, struct port_info *info, int index, enum ibv_gid_type type)
{
	if (check_plugged(info, port_info_retype(info, index, type)))
		return ENODEV;
	take_gid(id, info, index, type);
	return route_resolve(info, (unsigned int)id->gid_index, &id->route);
}

static int check_privilege(uint16_t port)
{
	if (!port || port >= FIRST_UNPRIVILEGED_PORT ||
	    process_has_capability(CAP_NET_BIND_SERVICE))
		return 0;
	if (geteuid())
		return EACCES;
	/* A lab has taken root's capabilities, which a real host would not. */
	return lab ? 0
		   : mistake(EACCES, "rdma_cm: port %u needs CAP_NET_BIND_SERVICE, even for root",
			     port);
}

static bool binds_v6_only(void)
{
	char text[4];

	return sys_read_file("/proc/sys/net/ipv6/bindv6only", text, sizeof(text)) > 0 &&
	       text[0] == '1';
}

void id_note_conflict(uint16_t port)
{
	(void)mistake(
		0,
		"rdma_cm: another id has port %u, and to Linux a loopback address is a wildcard, and IPv6 covers IPv4 without AFONLY",
		port);
}

static int take_port(struct cm_id *id, const struct ip_endpoint *endpoint,
		     const struct ip_endpoint *peer)
{
	struct message message = { .cm = { .address = id->source, .peer = *peer } };

	message.cm.address.endpoint = *endpoint;
	if (!id->one_family_set)
		message.cm.address.one_family = gid_is_ipv4(&endpoint->address) || binds_v6_only();

	int err = check_privilege(endpoint->port) ?: id_call(id, CM_COMMAND_BIND, &message);

	if (message.cm.linux_error && (!err || strict))
		id_note_conflict(endpoint->port);
	if (err)
		return refuse(err, "rdma_cm: bind to %s port %u refused: %s",
			      gid_text(&endpoint->address), endpoint->port, strerrordesc_np(err));
	id->source = message.cm.address;
	id->state = ID_BOUND;
	id_set_handle(id, message.cm.handle);
	return 0;
}

static int bind_in_subnet(struct cm_id *id, const struct ip_endpoint *endpoint,
			  const struct ip_endpoint *peer)
{
	int err = subnet_bind(id, &endpoint->address) ?: take_port(id, endpoint, peer);

	if (err)
		id->gid_index = -1;
	id_use_gid(id);
	return err;
}

static int bind_for(struct cm_id *id, const union socket_address *address,
		    const struct ip_endpoint *peer)
{
	struct ip_endpoint endpoint;
	struct port_info info;
	uint32_t scope;
	int err = read_endpoint(address, &endpoint, &scope);

	if (err)
		return err;
	if (id->state != ID_IDLE)
		return refuse(EINVAL, "rdma_cm: bind refused: the id is bound already");
	if (IN6_IS_ADDR_LINKLOCAL(&endpoint.address) && !scope)
		return refuse(EINVAL,
			      "rdma_cm: bind refused: the link-local address %s needs a scope",
			      gid_text(&endpoint.address));
	id->scope = scope;
	if (gid_is_wildcard(&endpoint.address))
		return take_port(id, &endpoint, peer);

	read_addresses(&info);
	if (!route_is_local(&info, &endpoint.address, id->scope))
		return refuse(EADDRNOTAVAIL,
			      "rdma_cm: bind refused: %s is not an address of this host",
			      gid_text(&endpoint.address));

	/* As in the kernel, it names no device. libfabric would offer it to other hosts. */
	if (gid_is_loopback(&endpoint.address) && port_info_find_gid(&info, &endpoint.address) < 0)
		return take_port(id, &endpoint, peer);

	if (in_subnet())
		return bind_in_subnet(id, &endpoint, peer);

	int index = local_gid_index(&info, &endpoint.address);

	err = index < 0 ? ENODEV : check_plugged(&info, port_info_retype(&info, index, own_type())) ?: check_on_device(&info, &endpoint.address, scope);
	if (!err)
		err = take_port(id, &endpoint, peer);
	if (err)
		return err;
	take_gid(id, &info, index, own_type());
	id_use_gid(id);
	return 0;
}

int id_bind(struct cm_id *id, const union socket_address *address)
{
	static const union socket_address any = { .v4.sin_family = AF_INET };

	/* librdmacm passes on a join's flags only if this bind, which it tries at its start, works.
	 */
	if (in_subnet() && address && address->any.sa_family == AF_IB && id->state == ID_IDLE &&
	    IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)) {
		id->is_probe = true;
		return 0;
	}
	if (id->is_probe)
		return refuse(
			EOPNOTSUPP,
			"rdma_cm: AF_IB addresses are not supported; use the lab's IP addresses");
	return bind_for(id, address ?: &any, &(struct ip_endpoint){ 0 });
}

/* The route may use GIDs other than the addresses, since those need not be in the table. */
static int route_locally(struct cm_id *id, struct port_info *info, int index,
			 const struct in6_addr *peer, enum ibv_gid_type type)
{
	if (index < 0)
		return ENODEV;

	const struct in6_addr *own = &info->gids[index].gid;

	id->route.dgid = gid_is_ipv4(peer) == gid_is_ipv4(own) ? *peer : *own;
	/* With no IP over InfiniBand, every address of the host names the first device. */
	if (info->infiniband) {
		id->route.dlid = device_lid(0);
		id->route.flags = ROUTE_NO_GRH;
	}
	return route_from(id, info, index, type);
}

static int route_outward(struct cm_id *id, struct port_info *info)
{
	struct in6_addr *source = &id->source.endpoint.address;
	const struct in6_addr *peer = &id->destination.address;
	int bound = port_info_find_gid(info, source);
	struct host_route way = { 0 };
	/* A host with several rails has a routing table for each source address. */
	int err = bound < 0 ? kernel_route(peer, NULL, id->scope, &way)
			    : kernel_route(peer, source, info->gids[bound].ifindex, &way);

	if (gid_is_multicast(peer) && gid_is_wildcard(source) &&
	    port_info_find_gid(info, &way.source) < 0 && port_info_find_family(info, peer) >= 0)
		way.source = info->gids[port_info_find_family(info, peer)].gid;
	else if (err && !(gid_is_multicast(peer) && bound >= 0))
		return refuse(err, "rdma_cm: there is no route to %s", gid_text(peer));
	if (gid_is_wildcard(source))
		*source = way.source;

	id->route.dgid = *peer;
	if (port_info_find_gid(info, source) >= 0)
		return route_from(id, info, port_info_find_gid(info, source), own_type());
	complain("%s is reached from %s, which is on no interface that --netdev has opened",
		 gid_text(peer), gid_text(source));
	return ENODEV;
}

static int find_route(struct cm_id *id)
{
	struct in6_addr *source = &id->source.endpoint.address, *peer = &id->destination.address;
	struct port_info info;

	read_addresses(&info);
	id->mtu = tell_mtu(info.mtu);
	id->lacks_interface = (gid_is_wildcard(peer) || gid_is_loopback(peer)) &&
			      !info.infiniband && (id->gid_index < 0 || gid_is_loopback(source));
	id->to_wildcard = gid_is_wildcard(peer);
	if (gid_is_wildcard(peer) && !gid_is_wildcard(source))
		*peer = *source;
	if (gid_is_wildcard(peer))
		*peer = gid_loopback(gid_is_ipv4(peer));
	if (in_subnet())
		return subnet_resolve(id);
	if (gid_is_multicast(peer) ? !info.infiniband : !route_is_local(&info, peer, id->scope))
		return route_outward(id, &info);
	if (gid_is_wildcard(source) && !gid_is_multicast(peer)) {
		if (check_on_device(&info, peer, id->scope))
			return ENODEV;
		*source = *peer;
	}

	int index = local_gid_index(&info, source);
	bool in_table = port_info_find_gid(&info, peer) >= 0;

	return route_locally(id, &info, index, in_table || index < 0 ? peer : &info.gids[index].gid,
			     own_type());
}

int id_resolve(struct cm_id *id, const union socket_address *source,
	       const union socket_address *destination, uint32_t timeout_ms)
{
	struct ip_endpoint peer;
	uint32_t scope = 0;
	int err = read_endpoint(destination, &peer, &scope);

	if (!err && id->state == ID_IDLE) {
		union socket_address any = { .any.sa_family = gid_is_ipv4(&peer.address)
								      ? AF_INET
								      : AF_INET6 };

		err = bind_for(id, source->any.sa_family ? source : &any, &peer);
	}
	if (err)
		return err;
	if (id->state != ID_BOUND ||
	    gid_is_ipv4(&id->source.endpoint.address) != gid_is_ipv4(&peer.address))
		return refuse(
			EINVAL,
			"rdma_cm: resolve_addr refused: the id is past that step, or bound to another IP version");

	struct cm_id before = *id;

	id->destination = peer;
	id->scope = scope ?: id->scope;
	err = find_route(id);
	if (err) {
		*id = before;
		return resolver_fail(id, &before.source, err);
	}
	id_use_gid(id);
	return resolver_finish(id, &before.source, timeout_ms * MILLISECOND);
}

/* On RoCE, Linux resolves a loopback address to a device but to no interface, and so has no route.
 */
int id_check_route(const struct cm_id *id)
{
	const struct in6_addr *peer = &id->destination.address, usual = gid_loopback(true);

	if (!id->lacks_interface)
		return 0;
	if (id->to_wildcard)
		return mistake(
			ENODEV,
			"rdma_cm: RoCE has no route to a wildcard; use an address of the device");
	/* Tests reach their own server there, so even --strict allows it. */
	if (gid_equal(peer, &usual)) {
		if (explaining)
			say_once(
				"rdma_cm: a card would refuse a route to 127.0.0.1 with ENODEV; urnic allows it, even with --strict");
		return 0;
	}
	/* A host that has nothing else gives the device its loopback addresses. */
	if (gid_equal(peer, &id->route.sgid))
		return 0;
	return mistake(
		ENODEV,
		"rdma_cm: RoCE has no route to the loopback address %s; use an address of the device",
		gid_text(peer));
}

/*
 * Both ends must name the same GIDs. Where our table lacks the one that the peer chose for us, a
 * loopback address takes the place of the peer's, which turns that check off: see route_path_sum().
 */
static int route_back_locally(struct cm_id *id, struct port_info *info, const struct route *from)
{
	enum ibv_gid_type type = route_gid_type(from);
	int index = port_info_find_gid_of(info, &from->dgid, type);

	if (index >= 0)
		return route_locally(id, info, index, &from->sgid, type);
	index = local_gid_index(info, &id->source.endpoint.address);

	struct in6_addr any_of_ours =
		gid_loopback(index < 0 || gid_is_ipv4(&info->gids[index].gid));

	return route_locally(id, info, index, &any_of_ours, type);
}

bool id_route_back(struct cm_id *id, const struct route *from, const struct route *path)
{
	struct port_info info;

	port_info_get(&info, false);
	if (port_info_find_gid(&info, &from->dgid) < 0 && !gid_is_loopback(&from->dgid))
		port_info_get(&info, true);
	id->mtu = tell_mtu(info.mtu);
	id->scope = from->ifindex;
	if (from->link == LINK_SUBNET) {
		subnet_route_back(id, from, path);
		return true;
	}
	id->route = (struct route){ .dgid = from->sgid,
				    .flow_label = path->flow_label,
				    .traffic_class = path->traffic_class,
				    .hop_limit = DEFAULT_HOP_LIMIT,
				    .sl = path->sl };
	if (from->link == LINK_LOCAL)
		return !route_back_locally(id, &info, from);

	int index = port_info_find_gid(&info, &from->dgid);

	return index >= 0 && !route_from(id, &info, index, route_gid_type(from));
}

struct ib_uverbs_ah_attr id_address_vector(const struct cm_id *id)
{
	return route_attributes(&id->route, id->gid_index);
}
