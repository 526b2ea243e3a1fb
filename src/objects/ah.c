/* From the attributes of an address to a route. */
#include "objects/ah.h"

#include "client/files.h"
#include "engine/pacer.h"
#include "host/neighbours.h"
#include "host/routes.h"

#define SL_MASK 15

int ah_gid_slot(const struct context *context, const struct ibv_ah_attr *attr)
{
	return attr->is_global ? port_info_slot(context->listener.device, attr->grh.sgid_index)
			       : -1;
}

int ah_resolve(const struct context *context, const struct ibv_ah_attr *attr, struct route *route)
{
	struct port_info info;

	if (attr->port_num != 1)
		return refuse(EINVAL,
			      "address refused: its port_num is %u, and there is only port 1",
			      attr->port_num);
	/* The control thread hears of a change a moment later, and a stale index could slip by. */
	if (wary())
		port_info_follow(&info, files_read_port(0).interface_changes);
	context_port_info(context, &info);
	/* For the same reason, a slot that seems empty may have been filled. */
	if (attr->is_global && attr->grh.sgid_index < MAX_GIDS &&
	    !info.gids[attr->grh.sgid_index].ifindex) {
		port_info_get(&info, true);
		port_info_select(&info, context->listener.device);
	}
	if (!attr->is_global && !info.infiniband)
		return refuse(
			EINVAL,
			"address refused: RoCE needs a GRH; set is_global, and grh.dgid to the peer's GID");

	*route = (struct route){
		.dgid = gid_from_bytes(&attr->grh.dgid),
		.flow_label = attr->grh.flow_label & IB_GRH_FLOWLABEL_MASK,
		.traffic_class = attr->grh.traffic_class,
		.hop_limit = attr->grh.hop_limit,
	};
	if (!attr->is_global)
		*route = (struct route){ .flags = ROUTE_NO_GRH };
	route->sl = attr->sl & SL_MASK;
	route->dlid = attr->dlid;
	route->slid = attr->src_path_bits;
	return gid_slot_check(ah_gid_slot(context, attr), attr->grh.sgid_index) ?: route_resolve(&info, attr->is_global ? attr->grh.sgid_index : 0, route)
		       ?: route_await_neighbour(route);
}

static int stop(struct object *object)
{
	gid_use_set(&container_of(object, struct ah, object)->gid, -1);
	return 0;
}

struct ah *ah_create(struct builder builder, struct pd *pd, const struct ibv_ah_attr *attr)
{
	struct route route;
	int err = check_feature("create_ah", "address handles", LIMIT_UD)
			  ?: ah_resolve(builder.context, attr, &route);
	struct ah *ah = err ? null_with(err) : object_new(builder, OBJECT_AH, sizeof(*ah));

	if (!ah)
		return NULL;
	ah->object.stop = stop;
	ah->route = route;
	ah->attr = *attr;
	ah->static_kbps = static_rate_kbps(attr->static_rate);
	gid_use_set(&ah->gid, ah_gid_slot(builder.context, attr));
	object_depend(&ah->object, &pd->object);
	return object_finish(&ah->object, 0);
}
