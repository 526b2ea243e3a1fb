/* A route, as the kernel gives it to librdmacm for a QP or an address handle. */
#pragma once

#include "devfs/ids.h"

static inline struct ib_uverbs_ah_attr route_attributes(const struct route *route, int gid_index)
{
	struct ib_uverbs_ah_attr vector = {
		.grh = { .flow_label = route->flow_label,
			 .sgid_index = (uint8_t)gid_index,
			 .hop_limit = route->hop_limit,
			 .traffic_class = route->traffic_class },
		.sl = route->sl,
		.dlid = route->dlid,
		.src_path_bits =
			route->link == LINK_SUBNET ? lid_path_bits(route->slid, route->lmc) : 0,
		.is_global = !(route->flags & ROUTE_NO_GRH),
		.port_num = 1,
	};

	memcpy(vector.grh.dgid, &route->dgid, sizeof(vector.grh.dgid));
	return vector;
}
