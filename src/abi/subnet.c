/* Looks up addresses, P_Keys and paths in the subnets. */
#include "abi/subnet.h"

#include "base/identity.h"
#include "wire/bytes.h"
#include "wire/packet.h"

uint64_t subnet_guid(uint32_t host, uint32_t device)
{
	return device_guid(lab_fabrics->nodes[host].port_guid, device);
}

struct in6_addr subnet_gid(uint32_t host, uint32_t device)
{
	uint64_t prefix = load_relaxed(&subnet_port(device)->settings.prefix);
	struct in6_addr gid;

	put64(gid.s6_addr, prefix ? prefix : SUBNET_PREFIX);
	put64(gid.s6_addr + sizeof(prefix), subnet_guid(host, device));
	return gid;
}

int subnet_find_gid(uint32_t rail, const struct in6_addr *gid)
{
	for (uint32_t device = rail; device < lab->rails * (1 + lab->vfs); device += lab->rails)
		if (get64(gid->s6_addr + sizeof(uint64_t)) == subnet_guid(lab_host, device))
			return (int)device;
	return -1;
}

int subnet_find_pkey(uint32_t device, uint16_t pkey)
{
	return pkey_find(subnet_pkeys(device), pkey);
}

struct route subnet_route(uint32_t device)
{
	return (struct route){ .sgid = subnet_gid(lab_host, device),
			       .ifindex = FIRST_RAIL_IFINDEX + subnet_rail(device),
			       .link = LINK_SUBNET,
			       .flags = ROUTE_INFINIBAND | ROUTE_V1 | ROUTE_NO_GRH,
			       .device = (uint8_t)device,
			       .pkey = load_relaxed(subnet_pkeys(device)) };
}

struct route subnet_route_to_manager(uint32_t device)
{
	const struct port_settings *settings = &subnet_port(device)->settings;
	struct route route = subnet_route(device);

	route.dlid = load_relaxed(&settings->manager_lid);
	route.sl = load_relaxed(&settings->manager_sl);
	route.pkey =
		load_relaxed(&subnet_pkeys(device)[MAX(subnet_find_pkey(device, DEFAULT_PKEY), 0)]);
	return route;
}

static struct local_header header_for(const struct route *route, uint16_t dlid, uint32_t payload)
{
	return (struct local_header){ .dlid = dlid, .payload = (uint16_t)payload, .sl = route->sl };
}

void subnet_path(const struct route *route, uint32_t payload, struct fabric_path *path)
{
	struct local_header header = header_for(route, route->dlid, payload);

	if (lid_is_multicast(route->dlid))
		fabric_enter(subnet_of(route->device), lab_host, &header, path);
	else
		fabric_forward(subnet_of(route->device), lab_host, &header, path);
}

bool subnet_connects(const struct route *route)
{
	struct fabric *fabric = subnet_of(route->device);
	struct local_header back =
		header_for(route, port_source_lid(subnet_port(route->device), route->slid), 0);
	struct fabric_path path;

	subnet_path(route, 0, &path);

	uint32_t peer = fabric->ports[path.last].node;

	if (path.end || node_is_switch(peer) || load_relaxed(&lab->apart[lab_host][peer]) ||
	    load_relaxed(&lab->apart[peer][lab_host]))
		return false;
	fabric_forward(fabric, peer, &back, &path);
	return !path.end;
}
