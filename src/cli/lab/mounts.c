/* Mounts what makes a host a machine of its own, and the device's files among the kernel's. */
#include "cli/lab/mounts.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#ifndef OPEN_TREE_CLONE
#include <linux/mount.h>
#endif
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/lab/hosts.h"
#include "host/sysfs.h"

#define PLAIN (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define HOSTS_FILE LAB_DIRECTORY "/hosts"
#define DESCRIPTOR "/proc/self/fd/%d"

static bool failed(const char *path)
{
	log_line("cannot mount the lab's %s: %m%s", path,
		 errno == EPERM ? "; in a container, start that with --privileged" : "");
	return false;
}

static bool bind_at(const char *from, const char *to)
{
	return !mount(from, to, NULL, MS_BIND | MS_REC, NULL);
}

static bool mount_tmpfs(const char *path, const char *options)
{
	return !mount("tmpfs", path, "tmpfs", MS_NOSUID, options);
}

/* Makes an entry of the directory `from` appear in another, unless that has the name already. */
static bool graft(int from, const char *name, const char *directory)
{
	char source[PATH_MAX], target[PATH_MAX];
	struct stat status;

	snprintf(target, sizeof(target), "%s/%s", directory, name);
	/* Raw calls, since this command may itself run under the preload. */
	if (!syscall(SYS_faccessat, AT_FDCWD, target, F_OK) ||
	    syscall(SYS_newfstatat, from, name, &status, AT_SYMLINK_NOFOLLOW))
		return true;
	if (S_ISLNK(status.st_mode)) {
		ssize_t length = syscall(SYS_readlinkat, from, name, source, sizeof(source) - 1);

		source[MAX(length, 0)] = '\0';
		return !symlink(source, target) || errno == EEXIST;
	}
	snprintf(source, sizeof(source), DESCRIPTOR "/%s", from, name);
	return !(S_ISDIR(status.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG, 0)) &&
	       bind_at(source, target);
}

static bool graft_all(DIR *from, const char *directory)
{
	for (const struct dirent *entry; (entry = readdir(from));)
		if (!graft(dirfd(from), entry->d_name, directory))
			return false;
	return true;
}

/* /dev/ptmx works only beside the kernel's /dev/pts, so it becomes a link to the machine's. */
static bool replace_dev(void)
{
	/* A copy, since whatever covers /dev would come along if we bound it later. */
	int copy = (int)syscall(SYS_open_tree, AT_FDCWD, "/dev",
				OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
	bool ok =
		copy >= 0 && mount_tmpfs("/dev", "mode=755") && !mkdir(LAB_DIRECTORY, 0755) &&
		!mkdir(OUTER_DEV, 0755) && !mkdir(SYSFS_NODES, 0755) && !mkdir("/dev/shm", 0755) &&
		!syscall(SYS_move_mount, copy, "", AT_FDCWD, OUTER_DEV, MOVE_MOUNT_F_EMPTY_PATH) &&
		!symlink(OUTER_DEV "/ptmx", "/dev/ptmx");
	DIR *old = ok ? opendir(OUTER_DEV) : NULL;

	ok = (old && graft_all(old, "/dev")) || failed("/dev");
	if (old)
		closedir(old);
	fd_close(copy);
	return ok;
}

bool mounts_for_lab(void)
{
	if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL))
		return failed("/");
	if (mount("proc", "/proc", "proc", PLAIN, NULL))
		return failed("/proc");
	/* It would answer for /etc/hosts from outside. Most machines have none. */
	mount_tmpfs("/run/nscd", NULL);
	return replace_dev();
}

bool mounts_name_hosts(void)
{
	FILE *file = fopen(HOSTS_FILE, "we");

	if (!file)
		return failed("/etc/hosts");
	fputs("127.0.0.1 localhost\n::1 localhost ip6-localhost\n", file);
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		for (uint32_t host = 1; host <= lab->hosts; host++) {
			fprintf(file, HOST_ADDRESS, rail, host);
			if (!rail)
				fprintf(file, " " HOST_NAME, host);
			fprintf(file, " " HOST_NAME RAIL_SUFFIX "%u\n", host, rail);
		}
	}
	for (uint32_t device = lab->rails; device < lab->rails * (1 + lab->vfs); device++)
		for (uint32_t host = 1; host <= lab->hosts; host++)
			fprintf(file, HOST_ADDRESS " " HOST_NAME "-vf%u\n", device, host, host,
				device - lab->rails + 1);
	return (!fclose(file) && bind_at(HOSTS_FILE, "/etc/hosts")) || failed("/etc/hosts");
}

/* A new sysfs shows this host's interfaces. It would hide the control groups. */
static bool mount_sysfs(void)
{
	char source[32];
	int groups = sys_open("/sys/fs/cgroup", O_PATH);
	bool ok = !mount("sysfs", "/sys", "sysfs", PLAIN | MS_RDONLY, NULL);

	snprintf(source, sizeof(source), DESCRIPTOR, groups);
	ok = ok && (groups < 0 || bind_at(source, "/sys/fs/cgroup"));
	fd_close(groups);
	return ok || failed("/sys");
}

/* Nothing can be added to sysfs. So a tmpfs covers the directory, with our entries and then its
 * own. */
static bool add_to_sysfs(const char *tree, const char *directory)
{
	char path[PATH_MAX];
	DIR *old = opendir(directory);

	if (!old)
		return true;
	snprintf(path, sizeof(path), "%s%s", tree, directory);

	int ours = sys_open(path, O_PATH);
	bool ok = mount_tmpfs(directory, "mode=755");

	for (int i = 0; ok && i < sysfs_top_count(); i++)
		if (!strcmp(sysfs_tops[i].parent, directory))
			ok = graft(ours, sysfs_tops[i].name, directory);
	ok = (ok && graft_all(old, directory)) || failed(directory);
	fd_close(ours);
	closedir(old);
	return ok;
}

static bool is_first_in_its_directory(int top)
{
	for (int i = 0; i < top; i++)
		if (!strcmp(sysfs_tops[i].parent, sysfs_tops[top].parent))
			return false;
	return true;
}

bool mounts_add_device(const char *tree)
{
	char nodes[PATH_MAX];
	bool ok = mount_sysfs();

	for (int top = 0; ok && top < sysfs_top_count(); top++)
		if (strcmp(sysfs_tops[top].parent, "/dev") != 0 && is_first_in_its_directory(top))
			ok = add_to_sysfs(tree, sysfs_tops[top].parent);
	snprintf(nodes, sizeof(nodes), "%s" SYSFS_NODES, tree);
	return ok && (bind_at(nodes, SYSFS_NODES) || failed(SYSFS_NODES));
}

bool mounts_own_ipc(void)
{
	/* Not every machine has this directory. */
	mount("mqueue", "/dev/mqueue", "mqueue", PLAIN, NULL);
	return mount_tmpfs("/dev/shm", "mode=1777") || failed("/dev/shm");
}
