/* Finds the rail and the hosts that a route names. */
#include "abi/lab_paths.h"

#include "abi/subnet.h"
#include "fabric/ecmp.h"
#include "fabric/shaper.h"

uint64_t lab_flow(const struct route *route, uint32_t src_qp, uint32_t dest_qp)
{
	uint64_t hosts = (uint64_t)route->sgid.s6_addr[15] << 8 | route->dgid.s6_addr[15];
	uint64_t qps = route->flow_label ? route->flow_label : (uint64_t)src_qp << 24 | dest_qp;

	return next_random(&(uint64_t){ hosts << 48 | qps });
}

struct fabric *lab_walk(const struct route *route, uint64_t flow, uint32_t payload,
			struct fabric_path *path)
{
	uint32_t from = lab_host_at(&route->sgid);

	if (route->link == LINK_SUBNET) {
		if (lid_is_multicast(route->dlid))
			ecmp_forward(subnet_of(route->device), lab_host, 0, flow, path);
		else
			subnet_path(route, payload, path);
		return subnet_of(route->device);
	}
	if (!from)
		return NULL;

	struct fabric *fabric = lab_fabric_at(&route->sgid);

	ecmp_forward(fabric, from, lab_host_at(&route->dgid), flow, path);
	return fabric;
}

bool lab_delivers_multicast(const struct packet *packet)
{
	const struct route *route = packet->route;
	uint32_t from = lab_host_at(&route->sgid);
	uint64_t flow = lab_flow(route, packet->src_qp, packet->dest_qp);
	/* All members on one host draw the same lots. */
	uint64_t random = flow ^ (uint64_t)packet->psn << 8 ^ lab_host;
	struct fabric_path path;

	if (!from || !lab_host || lab_fabrics->flat)
		return true;
	ecmp_forward(lab_fabric_at(&route->sgid), from, lab_host, flow, &path);
	if (!path.end && !shaper_loses(lab_fabric_at(&route->sgid), &path, 1, &random))
		return true;
	/* The sender has counted the links that it has crossed. */
	path.count = 0;
	path_count(lab_fabric_at(&route->sgid), &path, 0);
	return false;
}
