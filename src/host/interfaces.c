/* Derives the port's GID table, GUID, MTU and state from the host's interfaces. */
#include "host/interfaces.h"

#include <infiniband/verbs.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "abi/lab_state.h"
#include "base/lock.h"
#include "base/sys.h"
#include "host/gid_table.h"
#include "host/gid_uses.h"
#include "host/routes.h"
#include "host/rtnetlink.h"
#include "host/vlan.h"

/* IPv6, UDP, the longest transport headers and the ICRC, as the kernel reckons them. */
#define ROCE_OVERHEAD 96
/* IFF_LOWER_UP, which libc's header lacks. */
#define HAS_CARRIER (1 << 16)
#define LOOPBACK_IFINDEX 1
/* For a list of addresses that changes while it is read. */
#define LISTING_TRIES 8
/* In the first byte of a MAC or an EUI-64: no vendor has assigned it. */
#define LOCALLY_ADMINISTERED 2

static bool ask_interface(const char *name, unsigned long question, struct ifreq *answer)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	memset(answer, 0, sizeof(*answer));
	snprintf(answer->ifr_name, sizeof(answer->ifr_name), "%s", name);
	bool ok = !ioctl(fd, question, answer);
	fd_close(fd);
	return ok;
}

bool interface_mac(const char *name, uint8_t mac[MAC_SIZE])
{
	struct ifreq answer;

	if (!ask_interface(name, SIOCGIFHWADDR, &answer) ||
	    answer.ifr_hwaddr.sa_family != ARPHRD_ETHER)
		return false;
	memcpy(mac, answer.ifr_hwaddr.sa_data, MAC_SIZE);
	return true;
}

static bool has_flags(const char *name, int flags)
{
	struct ifreq answer;

	return ask_interface(name, SIOCGIFFLAGS, &answer) && (answer.ifr_flags & flags) == flags;
}

bool interface_is_running(const char *name)
{
	return has_flags(name, IFF_RUNNING);
}

/* IFF_RUNNING will not do: it lags by up to a second. */
bool interface_has_carrier(const char *name)
{
	struct host_link link;

	return has_flags(name, IFF_UP) &&
	       (kernel_link(if_nametoindex(name), &link) || link.flags & HAS_CARRIER);
}

bool interface_is_gone(uint32_t ifindex)
{
	return !if_indextoname(ifindex, (char[IF_NAMESIZE]){ 0 }) && errno == ENXIO;
}

uint32_t interface_mtu(const char *name)
{
	struct ifreq answer;

	return ask_interface(name, SIOCGIFMTU, &answer) ? (uint32_t)answer.ifr_mtu : 0;
}

static uint8_t largest_mtu(const char *name)
{
	uint32_t frame_limit = interface_mtu(name);
	uint8_t mtu = IBV_MTU_4096;

	while (frame_limit && mtu > IBV_MTU_256 && (128U << mtu) + ROCE_OVERHEAD > frame_limit)
		mtu--;
	return mtu;
}

#define UNLISTED UINT32_MAX
/* A rank is the sum of these, and of a small number for the interface. */
#define RANK_IPV4 0
#define RANK_IPV6 10
#define RANK_LINK_LOCAL 20
#define RANK_LOOPBACK 100

static uint32_t rank_of_kind(const struct in6_addr *gid)
{
	if (gid_is_ipv4(gid))
		return RANK_IPV4;
	return IN6_IS_ADDR_LINKLOCAL(gid) ? RANK_LINK_LOCAL : RANK_IPV6;
}

/*
 * Lower ranks come first: IPv4, then routable IPv6, then link-local; and the main interface first.
 */
static uint32_t rank(const struct settings *settings, const struct gid_entry *entry,
		     uint32_t main_ifindex)
{
	uint32_t kind = rank_of_kind(&entry->gid);

	for (uint32_t i = 0; i < settings->netdev_count; i++)
		if (!strcmp(settings->netdevs[i], entry->ifname))
			return kind + i;
	if (settings->netdev_count)
		return UNLISTED;
	return gid_is_loopback(&entry->gid) ? RANK_LOOPBACK + kind
					    : kind + (entry->ifindex != main_ifindex);
}

/* `ranks` are those of the list's entries. */
static void insert_ranked(struct gid_list *listing, uint32_t *ranks, const struct gid_entry *entry,
			  uint32_t its_rank)
{
	uint32_t at = listing->count;

	while (at && ranks[at - 1] > its_rank)
		at--;
	if (at == MAX_GIDS || its_rank == UNLISTED)
		return;
	listing->count = MIN(listing->count + 1, MAX_GIDS);
	for (uint32_t i = listing->count - 1; i > at; i--) {
		ranks[i] = ranks[i - 1];
		listing->entries[i] = listing->entries[i - 1];
	}
	ranks[at] = its_rank;
	listing->entries[at] = *entry;
}

/* The addresses that kernel_addresses() has given so far. */
struct survey {
	const struct settings *settings;
	const struct port_info *known;
	uint32_t main_ifindex;
	struct gid_list *listing;
	uint32_t ranks[MAX_GIDS];
};

static void add_address(const struct host_address *address, void *context)
{
	struct survey *survey = context;
	struct gid_entry entry = { .gid = address->address,
				   .ifindex = address->ifindex,
				   .type = IBV_GID_TYPE_ROCE_V2,
				   .added_at = address->added_at };
	char name[IF_NAMESIZE];

	if (!if_indextoname(entry.ifindex, name))
		return;
	memcpy(entry.ifname, name, strlen(name));

	int index = port_info_find_gid(survey->known, &entry.gid);

	/* As on Linux, a GID stays while its interface is down, if its address does. */
	if ((index >= 0 && survey->known->gids[index].ifindex == entry.ifindex) ||
	    survey->settings->netdev_count || has_flags(name, IFF_UP))
		insert_ranked(survey->listing, survey->ranks, &entry,
			      rank(survey->settings, &entry, survey->main_ifindex));
}

/* Returns false if the kernel gave no whole list. `known` has the table so far. */
static bool list_addresses(const struct settings *settings, const struct port_info *known,
			   struct gid_list *listing)
{
	struct survey survey = { .settings = settings,
				 .known = known,
				 .listing = listing,
				 .main_ifindex =
					 settings->netdev_count ? 0 : route_default_interface() };
	uint32_t *ranks = survey.ranks;
	int err = EINTR;

	for (int tries = 0; err == EINTR && tries < LISTING_TRIES; tries++) {
		listing->count = 0;
		err = kernel_addresses(add_address, &survey);
	}
	/* Loopback is a last resort: programs take the last GID, and libfabric skips it. */
	while (listing->count && ranks[0] < RANK_LOOPBACK &&
	       ranks[listing->count - 1] >= RANK_LOOPBACK)
		listing->count--;
	if (!listing->count && !settings->netdev_count)
		insert_ranked(listing, ranks,
			      &(struct gid_entry){ gid_loopback(true), LOOPBACK_IFINDEX,
						   IBV_GID_TYPE_ROCE_V2, "lo" },
			      0);
	return !err;
}

bool may_send_frames(void)
{
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

	fd_close(fd);
	return fd >= 0 || errno == EMFILE;
}

bool interfaces_check(const struct settings *settings, char problem[PROBLEM_SIZE])
{
	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		const char *name = settings->netdevs[i];
		struct settings alone = { .netdev_count = 1 };
		struct gid_list listing;

		/* A rail that has been deleted takes only its own device with it. */
		if (lab && !if_nametoindex(name) && !strncmp(name, "eth", 3) &&
		    (uint32_t)(name[3] - '0') < lab->rails)
			continue;
		memcpy(alone.netdevs[0], name, IF_NAMESIZE);
		list_addresses(&alone, &(struct port_info){ 0 }, &listing);
		if (!if_nametoindex(name))
			snprintf(
				problem, PROBLEM_SIZE,
				"there is no interface '%s'; `ip link` lists those that --netdev can take",
				name);
		else if (!has_flags(name, IFF_UP))
			snprintf(problem, PROBLEM_SIZE,
				 "interface %s is down; bring it up with `ip link set %s up`", name,
				 name);
		else if (!listing.count)
			snprintf(
				problem, PROBLEM_SIZE,
				"interface %s has no IP address; give it one with `ip address add`",
				name);
		else if (settings->raw && !interface_mac(name, (uint8_t[MAC_SIZE]){ 0 }))
			snprintf(
				problem, PROBLEM_SIZE,
				"--raw needs an Ethernet interface, and %s is none; a veth pair will do",
				name);
		else if (settings->raw && !may_send_frames())
			snprintf(
				problem, PROBLEM_SIZE,
				"--raw needs CAP_NET_RAW; run inside `unshare -Urn` with a veth pair, in a default Docker container, or as root");
		else
			continue;
		return false;
	}
	return true;
}

/* The interface's EUI-64, or else a number that is the same throughout this namespace. */
static uint64_t make_guid(const char *ifname)
{
	uint8_t mac[MAC_SIZE];
	char boot[40];
	struct stat namespace = { 0 };
	uint64_t guid = 0;

	if (interface_mac(ifname, mac)) {
		const uint8_t eui[] = { mac[0] ^ LOCALLY_ADMINISTERED,
					mac[1],
					mac[2],
					0xff,
					0xfe,
					mac[3],
					mac[4],
					mac[5] };

		memcpy(&guid, eui, sizeof(guid));
		return be64toh(guid);
	}
	sys_read_file("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
	stat("/proc/thread-self/ns/net", &namespace);
	guid = strtoull(boot, NULL, 16) << 32 ^ namespace.st_ino;
	return next_random(&guid) >> 8 | (uint64_t)LOCALLY_ADMINISTERED << 56;
}

static void read_link_state(const struct settings *settings, struct port_info *info)
{
	info->carriers = 0;
	info->mtu = IBV_MTU_4096;
	for (uint32_t i = 0; i < settings->netdev_count; i++) {
		uint8_t mtu = largest_mtu(settings->netdevs[i]);

		info->carriers |= interface_has_carrier(settings->netdevs[i]) << i;
		info->mtu = MIN(info->mtu, mtu);
	}
	info->active = !info->networked || info->carriers;
	info->interface_mtu = info->mtu;
	if (!info->networked && !info->infiniband && (settings->strict || settings->check))
		info->interface_mtu = largest_mtu(port_info_interface(info));
	if (settings->strict)
		info->mtu = info->interface_mtu;
}

/* In a lab, each device has one interface to itself. Returns how many, or 0 if all share all. */
static uint8_t count_rails(const struct settings *settings)
{
	uint32_t rails = MIN(settings->netdev_count, (uint32_t)settings->devices);

	return lab && rails > 1 ? (uint8_t)rails : 0;
}

/* Each rail's part of the table is what a device with only that interface would have. */
static void update_rails(const struct settings *settings, const struct gid_list *all,
			 struct port_info *info)
{
	for (uint32_t rail = 0; rail < info->rails; rail++) {
		size_t each = (size_t)port_info_gids_each(info);
		struct port_info alone = *info;
		struct gid_list own = { 0 };

		for (uint32_t i = 0; i < all->count; i++)
			if (!strcmp(all->entries[i].ifname, settings->netdevs[rail]))
				own.entries[own.count++] = all->entries[i];
		port_info_select(&alone, rail);
		gid_table_update(settings, &own, gid_slots_reserved() >> rail * each, &alone);
		memcpy(info->gids + rail * each, alone.gids, each * sizeof(*alone.gids));
	}
}

static void update_gids(const struct settings *settings, struct port_info *info)
{
	struct gid_list listing;

	/* A process that is out of descriptors must not take its addresses for gone. */
	if (!list_addresses(settings, info, &listing) && info->guid)
		return;
	info->guid = info->guid ?: make_guid(listing.count ? listing.entries[0].ifname : "");
	info->rails = count_rails(settings);
	if (info->rails)
		update_rails(settings, &listing, info);
	else
		gid_table_update(settings, &listing, gid_slots_reserved(), info);
}

uint64_t interfaces_lone_guid(void)
{
	return make_guid("");
}

/* Each port has one GID, which port_info_select() fills in. */
static void name_infiniband_ports(const struct settings *settings, struct port_info *info)
{
	info->guid = in_subnet() ? lab_fabrics->nodes[lab_host].guid : interfaces_lone_guid();
	info->rails = count_rails(settings);
	for (size_t rail = 0; rail < MAX(info->rails, 1U); rail++)
		info->gids[rail * (size_t)port_info_gids_each(info)] = (struct gid_entry){
			.gid = port_info_infiniband_gid(info, (uint32_t)rail),
			.ifindex = in_subnet() ? FIRST_RAIL_IFINDEX + (uint32_t)rail : 1,
			.type = IBV_GID_TYPE_IB
		};
}

void interfaces_scan(const struct settings *settings, struct port_info *info)
{
	if (settings->infiniband)
		name_infiniband_ports(settings, info);
	else
		update_gids(settings, info);
	info->width = settings->model.width;
	info->speed = settings->model.speed;
	info->on_pci = settings->model.is_card || settings->devices > 1 || settings->gpudirect;
	info->gpudirect = settings->gpudirect;
	if (*settings->gpu == '/')
		memcpy(info->gpu, settings->gpu, sizeof(info->gpu));
	info->connectx = settings->mlx5dv ? settings->model.part_id : 0;
	info->infiniband = settings->infiniband;
	info->raw = settings->raw;
	info->devices = (uint8_t)settings->devices;
	info->vlan = settings->vlan;
	info->ecn = settings->ecn;
	vlan_maps_scan(settings, info);
	memcpy(info->name, settings->name, sizeof(info->name));
	info->networked = settings->netdev_count > 0;
	read_link_state(settings, info);
}

/* The lock is never held during a rescan, which allocates. */
static struct lock own_info_lock;
static struct port_info own_info;
static uint32_t gid_changes; /* counts those of `own_info` */

void port_info_freeze(void)
{
	lock_take(&own_info_lock, RANK_PORT_INFO);
}

void port_info_thaw(void)
{
	lock_release(&own_info_lock, RANK_PORT_INFO);
}

/* Returns false if another thread has changed the GIDs since `gid_changes` was `seen`. */
static bool publish(const struct port_info *info, uint32_t seen)
{
	lock_take(&own_info_lock, RANK_PORT_INFO);

	bool newest = gid_changes == seen;

	if (newest) {
		gid_changes += !!memcmp(own_info.gids, info->gids, sizeof(info->gids));
		gid_slots_note_change(&own_info, info);
		memcpy(&own_info, info, sizeof(*info));
	}
	lock_release(&own_info_lock, RANK_PORT_INFO);
	return newest;
}

void port_info_get(struct port_info *info, bool refresh)
{
	uint32_t seen;

	do {
		lock_take(&own_info_lock, RANK_PORT_INFO);
		memcpy(info, &own_info, sizeof(*info));
		seen = gid_changes;
		lock_release(&own_info_lock, RANK_PORT_INFO);
		if (info->guid && !refresh)
			return;
		interfaces_scan(settings_get(), info);
	} while (!publish(info, seen));
}

bool port_info_follow(struct port_info *info, uint32_t interface_changes)
{
	static uint32_t changes_seen;
	bool stale = !interface_changes || interface_changes != load_acquire(&changes_seen);

	port_info_get(info, stale);
	store_release(&changes_seen, interface_changes);
	return stale;
}

void port_info_get_current(struct port_info *info, uint32_t interface_changes)
{
	/* The kernel announces a lost carrier up to a second late. */
	if (!port_info_follow(info, interface_changes))
		read_link_state(settings_get(), info);
}

static uint32_t told_mtus; /* a bit for each */

uint8_t tell_mtu(uint8_t mtu)
{
	atomic_or(&told_mtus, 1U << mtu);
	return mtu;
}

uint8_t largest_told_mtu(void)
{
	return (uint8_t)(31 - __builtin_clz(load_relaxed(&told_mtus) | 1));
}

/* The lock is held. */
static int slot_of(uint32_t device, unsigned int index)
{
	uint32_t each = (uint32_t)port_info_gids_each(&own_info);

	return index < each ? (int)(port_info_rail(&own_info, device) * each + index) : -1;
}

int port_info_slot(uint32_t device, unsigned int index)
{
	lock_take(&own_info_lock, RANK_PORT_INFO);
	int slot = slot_of(device, index);
	lock_release(&own_info_lock, RANK_PORT_INFO);
	return slot;
}

bool port_info_get_gid(uint32_t device, unsigned int index, struct gid_entry *entry)
{
	if (index >= MAX_GIDS)
		return false;
	lock_take(&own_info_lock, RANK_PORT_INFO);

	int slot = slot_of(device, index);

	*entry = slot < 0 ? (struct gid_entry){ 0 } : own_info.gids[slot];
	if (own_info.infiniband && !index)
		entry->gid = port_info_infiniband_gid(&own_info, device);
	lock_release(&own_info_lock, RANK_PORT_INFO);
	return true;
}
