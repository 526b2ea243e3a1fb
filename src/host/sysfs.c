/* Writes the device's sysfs and /dev files into a directory, and says which paths they replace. */
#include "host/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <linux/pci_regs.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/identity.h"
#include "base/sys.h"
#include "base/text.h"

#define PATH_SIZE 320
#define VIRTUAL_PARENT "devices/virtual/urnic/function%u"
#define PCI_ROOT "pci" PCI_DOMAIN ":00"
#define PCI_BRIDGE PCI_DOMAIN ":00:%02u.0"
#define PCI_BUS PCI_DOMAIN ":%02u"
#define NUMA_NODE "/sys/devices/system/node/node%u"
#define MAX_NUMA_NODES 64
#define CLASS_ETHERNET 0x020000
#define CLASS_INFINIBAND 0x020700
#define CLASS_BRIDGE 0x060400

/* Writes below one directory, and remembers the first error. */
struct writer {
	int root_fd;
	int err;
	uint32_t device;
	char bridge[PATH_SIZE / 2 - 16]; /* these two are directories, below sys */
	char parent[PATH_SIZE / 2];	 /* the device's */
	const char *gpu;		 /* as in struct port_info */
	char directory[PATH_SIZE];
};

#define formatted(size, ...) format_into((char[size]){ 0 }, size, __VA_ARGS__)

static PRINTF(3) const char *format_into(char *text, size_t size, const char *pattern, ...)
{
	va_list args;

	va_start(args, pattern);
	vsnprintf(text, size, pattern, args);
	va_end(args);
	return text;
}

#define enter(writer, ...) format_into((writer)->directory, PATH_SIZE, __VA_ARGS__)

static void make_parents(struct writer *writer, const char *path)
{
	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
		mkdirat(writer->root_fd, formatted(PATH_SIZE, "%.*s", (int)(slash - path), path),
			0755);
}

static void note(struct writer *writer, bool failed)
{
	if (failed && !writer->err)
		writer->err = errno;
}

/* Overwrites in place, so that a reader never finds the file missing or empty. */
static void put_bytes(struct writer *writer, const char *name, const void *bytes, size_t size)
{
	const char *path = formatted(PATH_SIZE, "%s/%s", writer->directory, name);
	int fd = openat(writer->root_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	if (fd < 0 && errno == ENOENT) {
		make_parents(writer, path);
		fd = openat(writer->root_fd, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
	}
	note(writer, fd < 0 || sys_write(fd, bytes, size) < 0 || ftruncate(fd, (off_t)size));
	fd_close(fd);
}

static void put_text(struct writer *writer, const char *name, const char *text)
{
	const char *line = formatted(PATH_SIZE, "%s\n", text);

	put_bytes(writer, name, line, strlen(line));
}

#define put(writer, name, ...) put_text(writer, name, formatted(PATH_SIZE, __VA_ARGS__))

/* The shim makes a read of an empty one fail, as on Linux. */
static void put_gid_attribute(struct writer *writer, const char *name, bool exists,
			      const char *text)
{
	if (exists)
		put_text(writer, name, text);
	else
		put_bytes(writer, name, "", 0);
}

static void put_link(struct writer *writer, const char *name, const char *target)
{
	const char *path = formatted(PATH_SIZE, "%s/%s", writer->directory, name);

	make_parents(writer, path);
	note(writer, symlinkat(target, writer->root_fd, path) && errno != EEXIST);
}

/* Writes a GUID or a GID as groups of four hexadecimal digits, with colons between them. */
static void put_groups(struct writer *writer, const char *name, const uint8_t *bytes, size_t size)
{
	char text[48];

	for (size_t i = 0; i < size / 2; i++)
		snprintf(text + 5 * i, 6, "%02x%02x:", bytes[2 * i], bytes[2 * i + 1]);
	put(writer, name, "%.*s", (int)(size / 2 * 5 - 1), text);
}

/* Enters a device's directory in a class, and links it as the kernel does. */
static void add_to_class(struct writer *writer, const char *class, const char *name)
{
	enter(writer, "sys/class/%s", class);
	put_link(writer, name, formatted(PATH_SIZE, "../../%s/%s/%s", writer->parent, class, name));
	enter(writer, "sys/%s/%s/%s", writer->parent, class, name);
	put_link(writer, "device", "../..");

	char up[PATH_SIZE / 4] = "";

	for (const char *slash = writer->directory; (slash = strchr(slash + 1, '/'));)
		snprintf(up + strlen(up), sizeof(up) - strlen(up), "../");
	put_link(writer, "subsystem", formatted(PATH_SIZE, "%sclass/%s", up, class));
}

static void select_device(struct writer *writer, uint32_t device, bool on_pci)
{
	const char *stem = *writer->gpu ? writer->gpu : "/sys/devices/" PCI_ROOT;
	size_t length = *writer->gpu ? gpu_path_stem(stem) : strlen(stem), top = strlen("/sys/");

	writer->device = device;
	format_into(writer->bridge, sizeof(writer->bridge), "%.*s/" PCI_BRIDGE, (int)(length - top),
		    stem + top, device + 1);
	if (on_pci)
		format_into(writer->parent, sizeof(writer->parent), "%s/" PCI_BUS ":00.0",
			    writer->bridge, device + 1);
	else
		format_into(writer->parent, sizeof(writer->parent), VIRTUAL_PARENT, device);
}

static void enter_port(struct writer *writer, const struct port_info *info)
{
	enter(writer, "sys/%s/infiniband/%s%u/ports/1", writer->parent, info->name, writer->device);
}

static void put_rate(struct writer *writer, const struct port_view *view)
{
	uint32_t lanes = port_lanes(view->width), mbps = lanes * port_lane_mbps(view->speed);

	put(writer, "rate", "%u%s Gb/sec (%uX %s)", mbps / 1000, mbps % 1000 ? ".5" : "", lanes,
	    port_speed_name(view->speed));
}

/* The devices have their GPU's node, or go round the host's own, whose files programs go on to
 * read. */
static void put_numa_node(struct writer *writer)
{
	uint32_t nodes = 0;

	while (nodes < MAX_NUMA_NODES && !access(formatted(64, NUMA_NODE, nodes), F_OK))
		nodes++;

	long node = nodes ? (long)(writer->device % nodes) : -1;
	char text[16];

	if (*writer->gpu && sys_read_file(formatted(PATH_SIZE, "%s/numa_node", writer->gpu), text,
					  sizeof(text)) > 0)
		node = strtol(text, NULL, 10);
	put(writer, "numa_node", "%ld", node);
	if (!nodes)
		return;
	put_link(writer, "local_cpus", formatted(64, NUMA_NODE "/cpumap", (uint32_t)MAX(node, 0)));
	put_link(writer, "local_cpulist",
		 formatted(64, NUMA_NODE "/cpulist", (uint32_t)MAX(node, 0)));
}

/* The header that anybody may read of a function's configuration space. */
static void put_pci_header(struct writer *writer, uint32_t class, uint16_t vendor, uint16_t part)
{
	uint8_t header[PCI_STD_HEADER_SIZEOF] = {
		[PCI_VENDOR_ID] = (uint8_t)vendor,
		[PCI_VENDOR_ID + 1] = (uint8_t)(vendor >> 8),
		[PCI_DEVICE_ID] = (uint8_t)part,
		[PCI_DEVICE_ID + 1] = (uint8_t)(part >> 8),
		[PCI_CLASS_DEVICE] = (uint8_t)(class >> 8),
		[PCI_CLASS_DEVICE + 1] = (uint8_t)(class >> 16),
	};

	if (class == CLASS_BRIDGE) {
		header[PCI_HEADER_TYPE] = PCI_HEADER_TYPE_BRIDGE;
		header[PCI_SECONDARY_BUS] = header[PCI_SUBORDINATE_BUS] =
			(uint8_t)(writer->device + 1);
	}
	put_bytes(writer, "config", header, sizeof(header));
}

/* `connectx` is as in struct port_info. */
static void put_pci_function(struct writer *writer, uint32_t class, uint16_t connectx)
{
	uint16_t vendor = connectx ? CONNECTX_PCI_VENDOR : VENDOR_ID & UINT16_MAX;
	uint16_t part = connectx ? connectx : VENDOR_PART_ID;

	put(writer, "class", "0x%06x", class);
	put_pci_header(writer, class, vendor, part);
	/* It has no address ranges, but libpci ends the program if this file is missing. */
	put_bytes(writer, "resource", "", 0);
	put(writer, "vendor", "0x%04x", vendor);
	put(writer, "subsystem_vendor", "0x%04x", vendor);
	put(writer, "device", "0x%04x", part);
	put(writer, "subsystem_device", "0x%04x", part);
	put_text(writer, "revision", "0x00");
	put_text(writer, "irq", "0");
	put_text(writer, "current_link_speed", "16.0 GT/s PCIe");
	put_text(writer, "max_link_speed", "16.0 GT/s PCIe");
	put_text(writer, "current_link_width", "16");
	put_text(writer, "max_link_width", "16");
	put_link(writer, "subsystem", "/sys/bus/pci");
	put_numa_node(writer);
}

/* Each device has a bus of its own, since NCCL merges the functions of one. */
static void put_pci(struct writer *writer, const struct port_info *info)
{
	uint32_t bus = writer->device + 1;

	enter(writer, "sys/%s", writer->parent);
	put_pci_function(writer, info->infiniband ? CLASS_INFINIBAND : CLASS_ETHERNET,
			 info->connectx);
	put(writer, "uevent", "DRIVER=urnic\nPCI_SLOT_NAME=" PCI_BUS ":00.0", bus);
	enter(writer, "sys/%s", writer->bridge);
	put_pci_function(writer, CLASS_BRIDGE, 0);
	put_link(writer, formatted(64, "pci_bus/" PCI_BUS "/device", bus), "../..");
	enter(writer, "sys/class/pci_bus");
	put_link(writer, formatted(16, PCI_BUS, bus),
		 formatted(PATH_SIZE, "../../%s/pci_bus/" PCI_BUS, writer->bridge, bus));
	enter(writer, "sys/bus/pci/devices");
	put_link(writer, formatted(16, PCI_BUS ":00.0", bus),
		 formatted(PATH_SIZE, "../../../%s", writer->parent));
}

static void put_port(struct writer *writer, const struct port_info *info)
{
	enter_port(writer, info);
	put_text(writer, "link_layer", info->infiniband ? "InfiniBand" : "Ethernet");
	for (int i = 0; i < MAX_GIDS; i++) {
		const struct gid_entry *entry = &info->gids[i];

		put_groups(writer, formatted(32, "gids/%d", i), entry->gid.s6_addr,
			   sizeof(entry->gid));
		put_gid_attribute(writer, formatted(32, "gid_attrs/types/%d", i), entry->ifindex,
				  entry->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
		put_gid_attribute(writer, formatted(32, "gid_attrs/ndevs/%d", i),
				  entry->ifindex && !info->infiniband, entry->ifname);
	}
}

static void put_device(struct writer *writer, const struct port_info *info, const char *name)
{
	uint64_t guid = htobe64(info->guid), system = htobe64(port_info_system_guid(info));
	const char *interface = port_info_interface(info);

	add_to_class(writer, "infiniband", name);
	put_text(writer, "board_id", "urnic");
	put_text(writer, "fw_ver", FIRMWARE_VERSION);
	put_text(writer, "hca_type", "urnic");
	put_text(writer, "hw_rev", "0");
	put_text(writer, "node_desc",
		 in_subnet() ? subnet_description((char[NODE_NAME_SIZE + 1]){ 0 }, info->name,
						  writer->device)
			     : NODE_DESCRIPTION_TEXT);
	put_groups(writer, "node_guid", (const uint8_t *)&guid, sizeof(guid));
	put_groups(writer, "sys_image_guid", (const uint8_t *)&system, sizeof(system));
	put_text(writer, "node_type", "1: CA");
	put(writer, "uevent", "NAME=%s", name);
	if (*interface)
		put_text(writer, "parent", interface);
	put_port(writer, info);

	enter(writer, "sys/%s", writer->parent);
	if (*interface)
		put_link(writer, formatted(32, "net/%s", interface),
			 formatted(64, "/sys/class/net/%s", interface));
	if (info->on_pci)
		put_pci(writer, info);
	else
		put_text(writer, "numa_node", "-1");
}

/* Only root could make a real node. The shim shows the link as one, and answers for it. */
static void put_node(struct writer *writer, const char *name, int major, int minor, int abi_version)
{
	put(writer, "abi_version", "%d", abi_version);
	put(writer, "dev", "%d:%d", major, minor);
	put(writer, "uevent", "MAJOR=%d\nMINOR=%d\nDEVNAME=infiniband/%s", major, minor, name);
	enter(writer, "dev/infiniband");
	put_link(writer, name, "/dev/null");
}

static void put_function(struct writer *writer, const struct port_info *info)
{
	const char *name = formatted(64, "%s%u", info->name, writer->device);
	const char *verbs = formatted(16, "uverbs%u", writer->device),
		   *mad = formatted(16, "umad%u", writer->device);

	put_device(writer, info, name);
	add_to_class(writer, "infiniband_verbs", verbs);
	put_text(writer, "ibdev", name);
	put_node(writer, verbs, INFINIBAND_MAJOR, FIRST_UVERBS_MINOR + (int)writer->device,
		 UVERBS_DRIVER_ABI);
	add_to_class(writer, "infiniband_mad", mad);
	put_text(writer, "ibdev", name);
	put_text(writer, "port", "1");
	put_node(writer, mad, INFINIBAND_MAJOR, (int)writer->device, UMAD_ABI);
	if (!in_subnet())
		return;

	const char *issm = formatted(16, "issm%u", writer->device);

	add_to_class(writer, "infiniband_mad", issm);
	put_text(writer, "ibdev", name);
	put_text(writer, "port", "1");
	put_node(writer, issm, INFINIBAND_MAJOR, FIRST_ISSM_MINOR + (int)writer->device, UMAD_ABI);
}

/* Its PCI function stays, as when a driver is unbound. A lab's tree may have had the rest. */
static void put_absent(struct writer *writer, const struct port_info *info)
{
	static const char *const stems[] = { "sys/class/infiniband_verbs/uverbs",
					     "sys/class/infiniband_mad/umad",
					     "dev/infiniband/uverbs",
					     "dev/infiniband/umad",
					     "sys/class/infiniband_mad/issm",
					     "dev/infiniband/issm" };
	const char *path =
		formatted(PATH_SIZE, "sys/class/infiniband/%s%u", info->name, writer->device);

	make_parents(writer, path);
	unlinkat(writer->root_fd, path, 0);
	for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
		unlinkat(writer->root_fd, formatted(PATH_SIZE, "%s%u", stems[i], writer->device),
			 0);
	if (info->on_pci)
		put_pci(writer, info);
}

static void put_peermem(struct writer *writer)
{
	enter(writer, "sys/module/nvidia_peermem");
	put_text(writer, "version", "urnic-" URNIC_VERSION);
	put_text(writer, "initstate", "live");
	put_text(writer, "refcnt", "0");
	put_text(writer, "kallsyms",
		 "0000000000000000 T ib_register_peer_memory_client\t[ib_core]");
}

int sysfs_build(int root_fd, const struct port_info *info)
{
	struct writer writer = { .root_fd = root_fd, .gpu = info->gpu };

	if (info->gpudirect)
		put_peermem(&writer);

	/* A tmpfs lists its newest entry first, and libibumad takes the first device that it finds.
	 */
	for (uint32_t device = info->devices; device--;) {
		struct port_info selected = *info;

		select_device(&writer, device, info->on_pci);
		port_info_select(&selected, device);
		if (info->absent >> device & 1)
			put_absent(&writer, &selected);
		else
			put_function(&writer, &selected);
	}
	select_device(&writer, 0, false);
	enter(&writer, "sys/class/infiniband_verbs");
	put(&writer, "abi_version", "%d", UVERBS_CLASS_ABI);
	enter(&writer, "sys/class/infiniband_mad");
	put(&writer, "abi_version", "%d", UMAD_ABI);
	add_to_class(&writer, "misc", "rdma_cm");
	put_node(&writer, "rdma_cm", RDMA_CM_MAJOR, RDMA_CM_MINOR, RDMA_CM_ABI);
	return writer.err;
}

static void put_view(struct writer *writer, const struct port_info *info,
		     const struct port_view *view)
{
	static const char *const states[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };
	static const char *const physical[] = { [PORT_PHYS_POLLING] = "Polling",
						[PORT_PHYS_DISABLED] = "Disabled",
						[PORT_PHYS_LINK_UP] = "LinkUp" };

	put(writer, "cap_mask", "0x%08x", view->capabilities);
	put(writer, "lid", "0x%x", view->lid);
	put(writer, "lid_mask_count", "%u", view->lmc);
	put(writer, "sm_lid", "0x%x", view->manager_lid);
	put(writer, "sm_sl", "%u", view->manager_sl);
	put_rate(writer, view);
	for (int i = 0; i < view->pkey_count; i++)
		put(writer, formatted(16, "pkeys/%d", i), "0x%04x", view->pkeys[i]);
	if (info->infiniband)
		put_groups(writer, "gids/0", view->gid.s6_addr, sizeof(view->gid));
	put(writer, "phys_state", "%u: %s", view->physical, physical[view->physical]);
	put(writer, "state", "%u: %s", view->state, states[MIN(view->state, IBV_PORT_ACTIVE)]);
}

int sysfs_write_port(int root_fd, const struct port_info *info, uint32_t device,
		     const struct sysfs_port *port, struct sysfs_port *written)
{
	struct writer writer = { .root_fd = root_fd, .gpu = info->gpu };
	bool is_new = !written->view.state;

	if (info->absent >> device & 1)
		return 0;
	select_device(&writer, device, info->on_pci);

	enter_port(&writer, info);
	if (memcmp(&port->view, &written->view, sizeof(port->view)) != 0)
		put_view(&writer, info, &port->view);
	for (int i = 0; i < COUNTERS; i++)
		if (is_new || port->counters.value[i] != written->counters.value[i])
			put(&writer, counter_path(i), "%" PRIu64,
			    counter_shown(&port->counters, i));
	*written = writer.err ? (struct sysfs_port){ 0 } : *port;
	return writer.err;
}

#define PLAIN_TOPS 6
#define PCI_TOPS(bus)                                                 \
	{ "/sys/bus/pci/devices", PCI_DOMAIN ":" bus ":00.0", true }, \
	{                                                             \
		"/sys/class/pci_bus", PCI_DOMAIN ":" bus, true        \
	}

static const struct sysfs_top usual_tops[] = {
	{ "/dev", "infiniband" },
	{ "/sys/class", "infiniband" },
	{ "/sys/class", "infiniband_verbs" },
	{ "/sys/class", "infiniband_mad" },
	{ "/sys/class/misc", "rdma_cm", true },
	{ "/sys/devices/virtual", "urnic" },
	{ "/sys/devices", PCI_ROOT },
	PCI_TOPS("01"),
	PCI_TOPS("02"),
	PCI_TOPS("03"),
	PCI_TOPS("04"),
	PCI_TOPS("05"),
	PCI_TOPS("06"),
	PCI_TOPS("07"),
	PCI_TOPS("08"),
};

const struct sysfs_top *sysfs_tops = usual_tops;

/* With --gpudirect the tops are these, since where the bridges lie differs from host to host. */
static struct sysfs_top gpudirect_tops[MAX_SYSFS_TOPS];
static int gpudirect_count;

static int count_devices(void)
{
	long devices = strtol(getenv("URNIC_DEVICES") ?: "1", NULL, 10);

	return (int)CLAMP(devices, 1, MAX_DEVICES);
}

static bool wants_gpudirect(void)
{
	const char *value = getenv(GPUDIRECT_VARIABLE) ?: "";
	bool on = true;

	return value[strspn(value, SPACES)] && (!text_read_switch(value, &on) || on);
}

static void list_gpudirect_tops(void)
{
	static char stem[GPU_PATH_SIZE], bridges[MAX_DEVICES][16];
	const char *gpu = getenv(GPUDIRECT_VARIABLE) ?: "";
	bool is_beside = gpu_path_is_sound(gpu);
	int devices = count_devices(), count = 0;

	for (int i = 0; i < PLAIN_TOPS + 1 + 2 * devices; i++)
		if (i != PLAIN_TOPS || !is_beside)
			gpudirect_tops[count++] = usual_tops[i];
	gpudirect_tops[count++] =
		(struct sysfs_top){ .parent = "/sys/module", .name = "nvidia_peermem" };
	if (is_beside)
		memcpy(stem, gpu, gpu_path_stem(gpu));
	for (int i = 0; is_beside && i < devices; i++)
		gpudirect_tops[count++] =
			(struct sysfs_top){ .parent = stem,
					    .name = format_into(bridges[i], sizeof(bridges[i]),
								PCI_BRIDGE, i + 1U) };
	sysfs_tops = gpudirect_tops;
	gpudirect_count = count;
}

/* Every program's paths come here, so this looks at the variables without reading the settings. */
int sysfs_top_count(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static int known;
	int count = load_acquire(&known);

	if (likely(count))
		return count;

	int devices = count_devices();
	const char *direct = getenv("URNIC_MLX5DV");
	bool is_connectx = false;

	if (direct)
		text_read_switch(direct, &is_connectx);
	count = *(getenv("URNIC_CARD") ?: "") || is_connectx || devices > 1
			? PLAIN_TOPS + 1 + 2 * devices
			: PLAIN_TOPS;
	if (wants_gpudirect()) {
		pthread_once(&once, list_gpudirect_tops);
		count = gpudirect_count;
	}
	/* A sanitizer opens files before libc has the environment. */
	if (environ)
		store_release(&known, count);
	return count;
}

bool sysfs_has_peermem(void)
{
	return sysfs_top_count() && gpudirect_count;
}

bool sysfs_has_pci(void)
{
	return sysfs_top_count() > PLAIN_TOPS;
}

/* What follows the leading components `head` in a path, or NULL if it begins otherwise. */
static const char *after(const char *path, const char *head)
{
	size_t length = strlen(head);

	if (strncmp(path, head, length) != 0 || (path[length] && path[length] != '/'))
		return NULL;
	return path + length;
}

bool sysfs_covers(const char *path)
{
	for (int i = 0; i < sysfs_top_count(); i++) {
		const char *rest = after(path, sysfs_tops[i].parent);

		if (rest && *rest && after(rest + 1, sysfs_tops[i].name))
			return true;
	}
	return false;
}

bool sysfs_is_above(const char *path)
{
	for (int i = 0; i < sysfs_top_count() && *path; i++)
		if (after(sysfs_tops[i].parent, path))
			return true;
	return false;
}

dev_t sysfs_node_number(const char *path)
{
	const char *name = after(path, SYSFS_NODES);

	if (!name)
		return 0;
	if (!strcmp(name, "/rdma_cm"))
		return makedev(RDMA_CM_MAJOR, RDMA_CM_MINOR);

	unsigned int device = strtoul(name + strcspn(name, "0123456789"), NULL, 10);

	if (!strncmp(name, "/uverbs", strlen("/uverbs")))
		return makedev(INFINIBAND_MAJOR, FIRST_UVERBS_MINOR + device);
	if (!strncmp(name, "/issm", strlen("/issm")))
		return makedev(INFINIBAND_MAJOR, FIRST_ISSM_MINOR + device);
	return strncmp(name, "/umad", strlen("/umad")) ? 0 : makedev(INFINIBAND_MAJOR, device);
}
