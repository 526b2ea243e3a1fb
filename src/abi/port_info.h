/* The device as one process sees it: its settings, applied to the host's interfaces. */
#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include "abi/settings.h"
#include "abi/subnet.h"
#include "base/identity.h"
#include "wire/packet.h"
#include "wire/port.h"

/* One row of the GID table. */
struct gid_entry {
	struct in6_addr gid;
	uint32_t ifindex;	  /* 0 for an empty entry */
	uint32_t type;		  /* enum ibv_gid_type */
	char ifname[IF_NAMESIZE]; /* the interface that has the address */
	uint32_t added_at;	  /* tells an address that has come back from one that never left */
};

#define VLAN_MAP_CLASSES 4

/* The priorities that the host's VLAN interface gives traffic classes: see host/vlan.h. */
struct vlan_map {
	uint32_t ifindex; /* of the interface beneath it; 0 if there is no map */
	uint8_t priorities[VLAN_MAP_CLASSES];
};

struct port_info {
	char name[NAME_PREFIX_MAX + 1]; /* what each device's name begins with */
	uint8_t active;			/* not bool: the agent gets this struct from a client */
	uint8_t networked;		/* the GIDs' interfaces are open for RoCE */
	uint8_t mtu;			/* enum ibv_mtu */
	uint8_t infiniband, raw;	/* as in the settings */
	uint8_t interface_mtu; /* the enum ibv_mtu that fits the interface, even if it is not open
				*/
	uint16_t speed;	       /* as ibv_query_port() gives active_speed_ex */
	uint16_t connectx;     /* with --mlx5dv, the card's part id; otherwise 0 */
	uint8_t width;	       /* as it gives active_width */
	uint8_t on_pci;	       /* the devices have PCI paths: see sysfs_has_pci() */
	uint8_t devices;       /* how many there are */
	uint8_t absent;	       /* for the sysfs tree: a bit for each that is unplugged */
	uint8_t device;	       /* 0, until port_info_select() */
	/*
	 * If not 0, as in a lab, each device has one of this many interfaces to itself. `gids` then
	 * has an equal part for each, until port_info_select() leaves only the device's own.
	 */
	uint8_t rails;
	uint8_t carriers; /* a bit for each interface that is up */
	uint8_t ecn;	  /* as in the settings */
	int32_t vlan;	  /* -1 for no tag */
	uint64_t guid;	  /* of `device`, in host order */
	uint8_t gpudirect;
	char gpu[GPU_PATH_SIZE]; /* the directory of the GPU that the devices lie beside, or empty
				  */
	struct vlan_map vlan_maps[MAX_NETDEVS];
	struct gid_entry gids[MAX_GIDS];
};

/* The one GID of an InfiniBand port. */
static inline struct in6_addr infiniband_gid(uint64_t guid)
{
	return gid_from_bytes((uint64_t[]){ htobe64(SUBNET_PREFIX), htobe64(guid) });
}

/* That of a device, from a port info that may have been selected for another. */
static inline struct in6_addr port_info_infiniband_gid(const struct port_info *info,
						       uint32_t device)
{
	return in_subnet()
		       ? subnet_gid(lab_host, device)
		       : infiniband_gid(device_guid(device_guid(info->guid, info->device), device));
}

/* How many entries of `gids` one device has. */
static inline int port_info_gids_each(const struct port_info *info)
{
	return MAX_GIDS / CLAMP(info->rails, 1, MAX_NETDEVS);
}

/* Which of the interfaces a device has; 0 unless they are rails. */
static inline uint32_t port_info_rail(const struct port_info *info, uint32_t device)
{
	return device % CLAMP(info->rails, 1, MAX_NETDEVS);
}

/* Where an entry of `gids` lies in its own device's table. Passes -1 through. */
static inline int port_info_own_index(const struct port_info *info, int index)
{
	return index % port_info_gids_each(info);
}

static inline bool port_info_has_carrier(const struct port_info *info, uint32_t device)
{
	return info->rails ? info->carriers >> port_info_rail(info, device) & 1 : info->active;
}

/* Makes it the port info of one device. On Ethernet without rails, all have the host's addresses.
 */
static inline void port_info_select(struct port_info *info, uint32_t device)
{
	if (info->rails) {
		size_t each = (size_t)port_info_gids_each(info);

		memmove(info->gids, info->gids + port_info_rail(info, device) * each,
			each * sizeof(*info->gids));
		memset(info->gids + each, 0, (MAX_GIDS - each) * sizeof(*info->gids));
		info->active = port_info_has_carrier(info, device);
		info->rails = 0;
	}
	info->guid = device_guid(device_guid(info->guid, info->device), device);
	info->device = (uint8_t)device;
	if (info->infiniband)
		info->gids[0].gid = port_info_infiniband_gid(info, device);
}

/* For a port info that is selected. */
static inline uint64_t port_info_system_guid(const struct port_info *info)
{
	return in_subnet() ? subnet_of(info->device)->nodes[lab_host].system_guid : info->guid;
}

/* The interface of the first GID; empty if there is none. */
static inline const char *port_info_interface(const struct port_info *info)
{
	const struct gid_entry *entry = info->gids;

	while (!entry->ifindex && entry < info->gids + MAX_GIDS - 1)
		entry++;
	return entry->ifname;
}

/* The type of the GID that a route leaves from. */
static inline enum ibv_gid_type route_gid_type(const struct route *route)
{
	if (route->flags & ROUTE_INFINIBAND)
		return IBV_GID_TYPE_IB;
	return route->flags & ROUTE_V1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
}

/* The device's capabilities, for ibv_query_device() and for netlink. */
static inline unsigned int device_flags(const struct settings *settings)
{
	unsigned int flags = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
			     IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID |
			     IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
			     IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
			     IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_XRC;

	if (in_subnet())
		flags |= IBV_DEVICE_AUTO_PATH_MIG;
	if (settings->raw && model_limit(&settings->model, LIMIT_RAW_QPS))
		flags |= IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING;
	return flags & (unsigned int)model_limit(&settings->model, LIMIT_FLAGS);
}

/* These search the GID table. They return the index, or -1. */

static inline int port_info_find_gid_of(const struct port_info *info, const struct in6_addr *gid,
					enum ibv_gid_type type)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (info->gids[i].ifindex && info->gids[i].type == type &&
		    gid_equal(&info->gids[i].gid, gid))
			return i;
	return -1;
}

/* Of any type. */
static inline int port_info_find_gid(const struct port_info *info, const struct in6_addr *gid)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (info->gids[i].ifindex && gid_equal(&info->gids[i].gid, gid))
			return i;
	return -1;
}

/* The first GID of the same IP version as `other`, or -1. */
static inline int port_info_find_family(const struct port_info *info, const struct in6_addr *other)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (info->gids[i].ifindex && gid_is_ipv4(&info->gids[i].gid) == gid_is_ipv4(other))
			return i;
	return -1;
}

/* The entry with the same address as that at `index`, and of this type if there is one. */
static inline int port_info_retype(const struct port_info *info, int index, enum ibv_gid_type type)
{
	int other = index < 0 ? -1 : port_info_find_gid_of(info, &info->gids[index].gid, type);

	return other < 0 ? index : other;
}

/* The connection manager deals the addresses of each IP version out to the devices in turn. */
static inline uint8_t port_info_device_of(const struct port_info *info, int index)
{
	const struct gid_entry *entry = &info->gids[index];
	uint32_t earlier = 0;

	if (info->rails)
		return (uint8_t)(index / port_info_gids_each(info));
	for (const struct gid_entry *other = info->gids; other < entry; other++)
		earlier += other->ifindex && other->type == entry->type &&
			   gid_is_ipv4(&other->gid) == gid_is_ipv4(&entry->gid);
	return (uint8_t)(earlier % info->devices);
}
