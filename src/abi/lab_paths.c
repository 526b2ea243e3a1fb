/* Finds the rail and the hosts that a route names. */
#include "abi/lab_paths.h"

#include "abi/subnet.h"
#include "fabric/ecmp.h"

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
		subnet_path(route, payload, path);
		return subnet_of(route->device);
	}
	if (!from)
		return NULL;

	struct fabric *fabric = lab_fabric_at(&route->sgid);

	ecmp_forward(fabric, from, lab_host_at(&route->dgid), flow, path);
	return fabric;
}
