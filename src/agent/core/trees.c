/* Builds the sysfs trees as real files in /dev/shm or /tmp, and keeps their counters fresh. */
#include "agent/core/trees.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "agent/core/identity.h"
#include "agent/core/lanes.h"
#include "agent/core/leftovers.h"
#include "base/log.h"
#include "host/sysfs.h"

#define MAX_TREES 64
#define SWEEP_PERIOD (3 * SECOND)
/*
 * A client that has changed its user must still read its tree, and other users must not. So anyone
 * may pass through the home but nobody else may list it, and the trees' names are secret.
 */
#define HOME_MODE 0711

/* The directory that holds the trees; empty if none could be made. */
static char home[96];
static struct tree {
	struct port_info info;
	struct sysfs_port ports[MAX_DEVICES]; /* as last written */
} trees[MAX_TREES];
static uint32_t built;

/* The name is the same for each agent of this instance, so one clears up after a killed one. */
static void clear_home_in(const char *directory)
{
	struct stat namespace = { 0 };
	char group[16] = "";

	if (own_instance.group != NO_GROUP)
		snprintf(group, sizeof(group), "+%u", own_instance.group);
	stat("/proc/self/ns/net", &namespace);
	snprintf(home, sizeof(home), "%s/urnic-%u-%lu%s%s%s", directory, geteuid(),
		 (unsigned long)namespace.st_ino, group, *own_instance.name ? "-" : "",
		 own_instance.name);
	if (is_own_directory(home))
		remove_tree(home);
}

static bool make_home_in(const char *directory)
{
	clear_home_in(directory);

	bool made = !mkdir(home, HOME_MODE);

	if (!made) {
		snprintf(home, sizeof(home), "%s/urnic-XXXXXX", directory);
		made = mkdtemp(home);
	}
	if (made && !chmod(home, HOME_MODE) && leftovers_mark(home))
		return true;
	if (made)
		remove_tree(home);
	home[0] = '\0';
	return false;
}

static void sweep(void)
{
	leftovers_sweep("/dev/shm");
	leftovers_sweep("/tmp");
}

/* logind empties /dev/shm at a logout, and then anyone may take the name. */
static bool have_home(void)
{
	static nanos next_sweep;

	if (sys_now() >= next_sweep) {
		sweep();
		next_sweep = sys_now() + SWEEP_PERIOD;
	}
	if (is_own_directory(home))
		return true;
	built = 0;
	return make_home_in("/dev/shm") || make_home_in("/tmp");
}

static bool is_file_name(char *name, size_t size)
{
	name[size - 1] = '\0';
	return !strchr(name, '/') && strcmp(name, "..") != 0;
}

static bool is_sound(struct port_info *info)
{
	for (int i = 0; i < MAX_GIDS; i++)
		if (!is_file_name(info->gids[i].ifname, IF_NAMESIZE))
			return false;
	return is_file_name(info->name, sizeof(info->name)) && info->devices <= MAX_DEVICES &&
	       info->rails <= MAX_NETDEVS && (!*info->gpu || gpu_path_is_sound(info->gpu));
}

static bool same_info(const struct port_info *a, const struct port_info *b)
{
	return !strcmp(a->name, b->name) && a->devices == b->devices && a->absent == b->absent &&
	       a->width == b->width && a->speed == b->speed && a->on_pci == b->on_pci &&
	       a->connectx == b->connectx && a->infiniband == b->infiniband && a->guid == b->guid &&
	       a->gpudirect == b->gpudirect && !strcmp(a->gpu, b->gpu) && a->rails == b->rails &&
	       !memcmp(a->gids, b->gids, sizeof(a->gids));
}

static int update_ports(struct tree *tree, int fd, bool is_new)
{
	int err = 0;

	if (is_new)
		memset(tree->ports, 0, sizeof(tree->ports));
	for (uint32_t device = 0; device < tree->info.devices && !err; device++) {
		struct sysfs_port port;

		port_view_of(&port.view, &tree->info, device, device_is_down(device));
		lanes_sum_counters(device, &port.counters);
		err = sysfs_write_port(fd, &tree->info, device, &port, &tree->ports[device]);
	}
	return err;
}

static int open_tree(const struct port_info *info)
{
	char path[sizeof(home) + 32];
	uint32_t index = 0;
	while (index < MIN(built, MAX_TREES) && !same_info(&trees[index].info, info))
		index++;

	/* Past the limit the oldest goes. Its users ask again before long, and get a new one. */
	bool is_new = index == MIN(built, MAX_TREES);
	if (is_new)
		index = built++ % MAX_TREES;
	snprintf(path, sizeof(path), "%s/%" PRIu64, home, ledger->tree_secret + index);
	if (is_new) {
		remove_tree(path);
		mkdir(path, 0755);
	}

	struct tree *tree = &trees[index];
	int fd = sys_open(path, O_RDONLY | O_DIRECTORY);
	int err = fd < 0 ? errno : 0;

	tree->info = *info;
	if (!err && is_new)
		err = sysfs_build(fd, info);
	if (!err)
		err = update_ports(tree, fd, is_new);
	if (!err)
		return fd;
	*tree = (struct tree){ 0 };
	fd_close(fd);
	return minus_one_with(err);
}

int tree_for(struct port_info *info)
{
	if (!is_sound(info))
		return minus_one_with(EINVAL);

	int fd = have_home() ? open_tree(info) : -1;

	/* A container's /dev/shm is small, and MPI fills it. */
	if (fd < 0 && errno != EMFILE && !strncmp(home, "/dev/shm", strlen("/dev/shm"))) {
		remove_tree(home);
		built = 0;
		fd = make_home_in("/tmp") ? open_tree(info) : -1;
	}
	return fd;
}

void trees_remove_all(void)
{
	if (is_own_directory(home))
		remove_tree(home);
	clear_home_in("/dev/shm");
	clear_home_in("/tmp");
	sweep();
}
