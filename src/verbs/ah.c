/* Address handles: from the attributes that a program gives to a route. */
#include "verbs/ah.h"

#include "client/files.h"
#include "engine/pacer.h"
#include "host/interfaces.h"
#include "host/neighbours.h"
#include "host/routes.h"
#include "verbs/limits.h"
#include "wire/frame.h"
#include "wire/network.h"

#define SL_MASK 15
#define REPLY_HOP_LIMIT 0xff
#define UNTAGGED 0xffff

int ah_gid_slot(struct ibv_context *context, const struct ibv_ah_attr *attr)
{
	return attr->is_global ? port_info_slot(device_of(context), attr->grh.sgid_index) : -1;
}

int ah_resolve(struct ibv_context *context, const struct ibv_ah_attr *attr, struct route *route)
{
	struct port_info info;

	if (attr->port_num != 1)
		return refuse(EINVAL,
			      "address refused: its port_num is %u, and there is only port 1",
			      attr->port_num);
	/* The control thread hears of a change a moment later, and a stale index could slip by. */
	if (wary())
		port_info_follow(&info, files_read_port(0).interface_changes);
	context_port_info(context, &info, false);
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
	return gid_slot_check(ah_gid_slot(context, attr), attr->grh.sgid_index) ?: route_resolve(&info, attr->is_global ? attr->grh.sgid_index : 0, route)
		       ?: route_await_neighbour(route);
}

static int destroy_ah(struct object *object)
{
	struct ah *ah = container_of(object, struct ah, object);

	gid_hold_set(&ah->gid, -1);
	object_release(&to_pd(ah->ibv.pd)->object);
	object_free(object);
	return 0;
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct route route;
	int err = check_feature("create_ah", "address handles", LIMIT_UD)
			  ?: ah_resolve(pd->context, attr, &route);
	struct ah *ah =
		err ? null_with(err) : OBJECT_NEW(pd->context, OBJECT_AH, struct ah, destroy_ah);

	if (!ah)
		return NULL;
	ah->ibv = (struct ibv_ah){ pd->context, pd, object_handle() };
	ah->route = route;
	ah->static_kbps = static_rate_kbps(attr->static_rate);
	gid_hold_set(&ah->gid, ah_gid_slot(pd->context, attr));
	object_use(&to_pd(pd)->object);
	return &ah->ibv;
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return verb_result(object_destroy(&container_of(ah, struct ah, ibv)->object));
}

/* A datagram may have come to a group, or to an address of this host that the table lacks. */
static int reply_gid_index(struct ibv_context *context, const struct route *received)
{
	struct port_info info;

	context_port_info(context, &info, false);
	int index = port_info_find_gid(&info, &received->dgid);
	return port_info_retype(&info,
				index >= 0 ? index : port_info_find_family(&info, &received->sgid),
				route_gid_type(received));
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct route received;

	*attr = (struct ibv_ah_attr){ .dlid = wc->slid,
				      .sl = wc->slid ? wc->sl : 0,
				      .src_path_bits = wc->dlid_path_bits,
				      .port_num = port_num };
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!network_parse_grh(&received, (const uint8_t *)grh))
		return minus_one_with(refuse(EPROTONOSUPPORT,
					     "init_ah_from_wc refused: the 40 bytes are no GRH"));

	int index = reply_gid_index(context, &received);
	if (index < 0)
		return minus_one_with(refuse(ENOENT, "init_ah_from_wc refused: no GID can reach %s",
					     gid_text(&received.sgid)));

	gid_slot_note_read(port_info_slot(device_of(context), (unsigned int)index));
	attr->is_global = 1;
	attr->grh = (struct ibv_global_route){ .flow_label = received.flow_label,
					       .sgid_index = (uint8_t)index,
					       .hop_limit = REPLY_HOP_LIMIT,
					       .traffic_class = received.traffic_class };
	/* A mark of congestion is not to be echoed. */
	if ((received.traffic_class & ECN_MASK) == ECN_CONGESTED)
		attr->grh.traffic_class &= ~1U;
	memcpy(&attr->grh.dgid, &received.sgid, sizeof(attr->grh.dgid));
	return 0;
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}

EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				       uint8_t mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	struct gid_entry source;
	struct route route;
	int err = ah_resolve(context, attr, &route);
	if (err)
		return -verb_result(err);
	if (vid)
		*vid = route.flags & ROUTE_TAGGED ? route.vlan : UNTAGGED;
	memcpy(mac, route.peer_mac, ETHERNET_LL_SIZE);
	if (route.link == LINK_MULTICAST)
		frame_group_mac(mac, &route.dgid);
	if (route.link == LINK_LOCAL &&
	    port_info_get_gid(device_of(context), attr->grh.sgid_index, &source))
		interface_mac(source.ifname, mac);
	return 0;
}
