/* Answers the netlink commands that describe devices, ports, device files and the system. */
#include "netlink/devices.h"

#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/log.h"
#include "client/plugs.h"
#include "client/snapshot.h"
#include "host/interfaces.h"
#include "host/sysfs.h"
#include "wire/bytes.h"

#define DRIVER_UNKNOWN 0
#define NETNS_EXCLUSIVE 0

void reply_begin_device(struct reply *reply, uint32_t device)
{
	char name[NAME_PREFIX_MAX + 16];

	snprintf(name, sizeof(name), "%s%u", settings_get()->name, device);
	reply_begin(reply);
	put_u32(reply, RDMA_NLDEV_ATTR_DEV_INDEX, plugs_index(device, plugs_life(device)));
	put_string(reply, RDMA_NLDEV_ATTR_DEV_NAME, name);
}

int devices_read_port(uint32_t device, struct message_port *port)
{
	struct snapshot snapshot;
	int err = snapshot_take(&snapshot) ? 0 : EIO;

	*port = snapshot.devices[device];
	snapshot_free(&snapshot);
	return err;
}

static void put_device(struct reply *reply, uint32_t device)
{
	struct port_info info;

	port_info_get(&info, false);
	port_info_select(&info, device);
	reply_begin_device(reply, device);
	put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, 1); /* here, the number of ports */
	put_u64(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, device_flags(settings_get()));
	put_string(reply, RDMA_NLDEV_ATTR_FW_VERSION, FIRMWARE_VERSION);
	put_u64(reply, RDMA_NLDEV_ATTR_NODE_GUID, info.guid);
	put_u64(reply, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, port_info_system_guid(&info));
	put_u8(reply, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, IBV_NODE_CA);
	put_u8(reply, RDMA_NLDEV_ATTR_DEV_DIM, false);
	put_string(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL, info.infiniband ? "ib" : "roce");
}

int devices_get(const struct request *request, struct reply *reply)
{
	uint32_t device;
	int err = request_device(request, &device);

	if (!err)
		put_device(reply, device);
	return err;
}

int devices_dump(const struct request *request, struct reply *reply)
{
	(void)request;
	plugs_refresh();
	for (uint32_t device = 0; device < (uint32_t)settings_get()->devices; device++)
		if (plugs_has(device))
			put_device(reply, device);
	return 0;
}

/* That of the first GID, as in sysfs. An interface that has lost its addresses is still ours. */
static void put_netdev(struct reply *reply, const struct port_info *info, uint32_t device)
{
	const char *name = info->networked ? settings_get()->netdevs[port_info_rail(info, device)]
					   : port_info_interface(info);
	uint32_t index = if_nametoindex(name);

	if (!index)
		return;
	put_u32(reply, RDMA_NLDEV_ATTR_NDEV_INDEX, index);
	put_string(reply, RDMA_NLDEV_ATTR_NDEV_NAME, name);
}

static void put_port(struct reply *reply, uint32_t device)
{
	struct message_port port;
	struct port_info info;
	struct port_view view;

	port_info_get(&info, true);
	port_view_of(&view, &info, device, devices_read_port(device, &port) || port.down);
	reply_begin_device(reply, device);
	put_u32(reply, RDMA_NLDEV_ATTR_PORT_INDEX, 1);
	if (info.infiniband) {
		put_u64(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, view.capabilities);
		put_u64(reply, RDMA_NLDEV_ATTR_SUBNET_PREFIX, get64(view.gid.s6_addr));
		put_u32(reply, RDMA_NLDEV_ATTR_LID, view.lid);
		put_u32(reply, RDMA_NLDEV_ATTR_SM_LID, view.manager_lid);
		put_u8(reply, RDMA_NLDEV_ATTR_LMC, view.lmc);
	}
	put_u8(reply, RDMA_NLDEV_ATTR_PORT_STATE, view.state);
	put_u8(reply, RDMA_NLDEV_ATTR_PORT_PHYS_STATE, view.physical);
	if (!info.infiniband)
		put_netdev(reply, &info, device);
}

int devices_get_port(const struct request *request, struct reply *reply)
{
	uint32_t device;
	int err = request_port(request, &device);

	if (!err)
		put_port(reply, device);
	return err;
}

int devices_dump_ports(const struct request *request, struct reply *reply)
{
	uint32_t device;
	int err = request_device(request, &device);

	if (!err)
		put_port(reply, device);
	return err;
}

static void put_file(struct reply *reply, const char *name, dev_t number, uint64_t abi)
{
	reply_begin(reply);
	put_u64(reply, RDMA_NLDEV_ATTR_CHARDEV, number);
	put_u64(reply, RDMA_NLDEV_ATTR_CHARDEV_ABI, abi);
	put_string(reply, RDMA_NLDEV_ATTR_CHARDEV_NAME, name);
}

int devices_get_file(const struct request *request, struct reply *reply)
{
	const uint16_t type = RDMA_NLDEV_ATTR_CHARDEV_TYPE;
	uint32_t device;
	char name[16];

	if (!request_has(request, type))
		return refuse(EINVAL, "netlink: request refused: it names no kind of device file");
	if (request_string_is(request, type, "rdma_cm")) {
		put_file(reply, "rdma_cm", makedev(RDMA_CM_MAJOR, RDMA_CM_MINOR), RDMA_CM_ABI);
		return 0;
	}
	if (request_string_is(request, type, "uverbs")) {
		if (request_device(request, &device))
			return EINVAL;
		snprintf(name, sizeof(name), "uverbs%u", device);
		put_file(reply, name, makedev(INFINIBAND_MAJOR, FIRST_UVERBS_MINOR + device),
			 UVERBS_DRIVER_ABI);
		put_u32(reply, RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, DRIVER_UNKNOWN);
		return 0;
	}
	if (request_string_is(request, type, "umad")) {
		if (request_port(request, &device))
			return EINVAL;
		snprintf(name, sizeof(name), "umad%u", device);
		put_file(reply, name, makedev(INFINIBAND_MAJOR, device), UMAD_ABI);
		return 0;
	}
	if (request_string_is(request, type, "issm") && in_subnet()) {
		if (request_port(request, &device))
			return EINVAL;
		snprintf(name, sizeof(name), "issm%u", device);
		put_file(reply, name, makedev(INFINIBAND_MAJOR, FIRST_ISSM_MINOR + device),
			 UMAD_ABI);
		return 0;
	}
	return refuse(ENOENT, "netlink: request refused: there is no such kind of device file");
}

int devices_get_system(const struct request *request, struct reply *reply)
{
	(void)request;
	reply_begin(reply);
	/* Each network namespace has devices of its own. */
	put_u8(reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, NETNS_EXCLUSIVE);
	/* Any user may set a Q_Key with the top bit. */
	put_u8(reply, NLDEV_SYS_ATTR_PRIVILEGED_QKEY_MODE, true);
	/* No page is pinned, so fork needs no preparation. */
	put_u8(reply, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, true);
	return 0;
}
