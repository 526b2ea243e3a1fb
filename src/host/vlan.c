/* Finds the VLAN interfaces that have --vlan's id, and follows their egress maps as Linux does. */
#include "host/vlan.h"

#include <linux/pkt_sched.h>
#include <netinet/ip.h>

#include "host/rtnetlink.h"

/* Linux's socket priority for a traffic class, by its "low delay" and "throughput" bits. */
static const uint8_t socket_priorities[VLAN_MAP_CLASSES] = { TC_PRIO_BESTEFFORT, TC_PRIO_BULK,
							     TC_PRIO_INTERACTIVE,
							     TC_PRIO_INTERACTIVE_BULK };

static void take_map(struct vlan_map *map, const struct host_vlan *vlan)
{
	map->ifindex = vlan->parent;
	for (int i = 0; i < VLAN_MAP_CLASSES; i++)
		map->priorities[i] = vlan->priorities[socket_priorities[i]];
}

void vlan_maps_scan(const struct settings *settings, struct port_info *info)
{
	struct if_nameindex *all = settings->vlan >= 0 ? if_nameindex() : NULL;
	struct host_vlan vlan;

	memset(info->vlan_maps, 0, sizeof(info->vlan_maps));
	for (const struct if_nameindex *one = all; one && one->if_index; one++) {
		if (kernel_vlan(one->if_index, &vlan) || vlan.id != settings->vlan || !vlan.has_map)
			continue;
		for (uint32_t i = 0; i < settings->netdev_count; i++)
			if (if_nametoindex(settings->netdevs[i]) == vlan.parent)
				take_map(&info->vlan_maps[i], &vlan);
	}
	if (all)
		if_freenameindex(all);
}

void vlan_map_apply(const struct port_info *info, struct route *route)
{
	unsigned int bits = route->traffic_class & (IPTOS_LOWDELAY | IPTOS_THROUGHPUT);

	for (int i = 0; i < MAX_NETDEVS && route->flags & ROUTE_TAGGED && route->ifindex; i++) {
		if (info->vlan_maps[i].ifindex == route->ifindex) {
			route->sl = info->vlan_maps[i].priorities[bits / IPTOS_THROUGHPUT];
			route->flags |= ROUTE_SL_IS_PRIORITY;
		}
	}
}
