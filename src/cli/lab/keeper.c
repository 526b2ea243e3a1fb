/* Makes one host, and then copies its ports' states and counters to the mounted files. */
#include "cli/lab/keeper.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "agent/core/depot.h"
#include "base/log.h"
#include "base/sys.h"
#include "cli/lab/hosts.h"
#include "cli/lab/mounts.h"
#include "cli/lab/network.h"
#include "cli/lab/privilege.h"
#include "client/files.h"
#include "client/plugs.h"
#include "client/session.h"
#include "host/interfaces.h"
#include "host/sysfs.h"

/* A large lab refreshes less often, so that all its keepers together cost the same. */
#define MIN_REFRESH_PERIOD (100 * MILLISECOND)
#define REFRESH_PERIOD_PER_HOST (15 * MILLISECOND)

/* Not one of the agent's trees: those come and go, and only the preload has them refreshed. */
struct tree {
	int fd;
	struct port_info info;
	struct sysfs_port ports[MAX_DEVICES]; /* as last written */
};

/* Returns 0 or an errno. */
static int refresh(struct tree *tree)
{
	struct port_info info;

	port_info_get_current(&info, files_read_port(0).interface_changes);
	info.absent = plugs_absent();

	bool is_new = info.absent != tree->info.absent ||
		      memcmp(info.gids, tree->info.gids, sizeof(info.gids)) != 0;
	int err = is_new ? sysfs_build(tree->fd, &info) : 0;

	tree->info = info;
	if (is_new)
		memset(tree->ports, 0, sizeof(tree->ports));
	for (uint32_t device = 0; device < info.devices && !err; device++) {
		struct message_port told = files_read_port(device);
		struct sysfs_port port = { .counters = told.counters };

		port_view_of(&port.view, &info, device, told.down);
		err = sysfs_write_port(tree->fd, &info, device, &port, &tree->ports[device]);
	}
	return err;
}

static bool mount_tree(struct tree *tree, uint32_t host)
{
	char path[64];

	snprintf(path, sizeof(path), LAB_DIRECTORY "/" HOST_NAME, host);
	mkdir(path, 0755);
	tree->fd = sys_open(path, O_RDONLY | O_DIRECTORY);

	int err = tree->fd < 0 ? errno : refresh(tree);

	if (err)
		log_line("cannot write the device's files: %s", strerror(err));
	return !err && mounts_add_device(path);
}

static bool go_apart(uint32_t host)
{
	char name[16];
	int length = snprintf(name, sizeof(name), HOST_NAME, host);

	if (unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNS) ||
	    sethostname(name, (size_t)length))
		return privilege_refused();
	lab_become_host(host);
	return mounts_own_ipc();
}

static bool start_depot(void)
{
	struct instance instance = session_wants(&(struct session){ 0 });
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}

	int err = depot_start(&instance);

	if (err)
		log_line("cannot hold the descriptors of a host's agent: %s", strerror(err));
	return !err;
}

static void report(int fd)
{
	sys_write(fd, "", 1);
	close(fd);
}

void keeper_run(uint32_t host, struct keeper_pipes pipes)
{
	struct tree tree = { 0 };

	prctl(PR_SET_NAME, "urnic-host");
	dup2(pipes.errors, STDERR_FILENO);
	if (!go_apart(host))
		return;
	report(pipes.apart);
	sys_read(pipes.cabled, &(char){ 0 }, 1);
	if (!network_build_host(host) || !start_depot() || session_keep() ||
	    !mount_tree(&tree, host))
		return;
	report(pipes.ready);
	for (;;) {
		sys_sleep(MAX(MIN_REFRESH_PERIOD, lab->hosts * REFRESH_PERIOD_PER_HOST));
		refresh(&tree);
	}
}
