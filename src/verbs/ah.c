/* Address handles, and the address from which a datagram came. */
#include "verbs/handles.h"
#include "wire/frame.h"
#include "wire/network.h"

#define REPLY_HOP_LIMIT 0xff
#define UNTAGGED 0xffff

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah = ah_create(on(pd->context), to_pd(pd), attr);

	return SHOW(ah, struct ibv_ah, .context = pd->context, .pd = pd,
		    .handle = ah->object.serial);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return destroy_ah(ah);
}

/* A datagram may have come to a group, or to an address of this host that the table lacks. */
static int reply_gid_index(struct ibv_context *context, const struct route *received)
{
	struct port_info info;

	context_port_info(to_context(context), &info);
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
	int err = ah_resolve(to_context(context), attr, &route);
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
