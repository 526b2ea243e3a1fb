/* Enters a user namespace, keeps a few capabilities across exec, and explains a refusal. */
#include "cli/lab/privilege.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/process.h"
#include "base/sys.h"

#define FORBIDDEN "a lab needs user namespaces, and "

static bool sysctl_is(const char *name, long value)
{
	char path[96], text[32];

	snprintf(path, sizeof(path), "/proc/sys/%s", name);
	return sys_read_file(path, text, sizeof(text)) > 0 && strtol(text, NULL, 10) == value;
}

bool privilege_refused(void)
{
	int err = errno;

	if (err == ENOSPC && sysctl_is("user/max_user_namespaces", 0))
		log_line(
			FORBIDDEN
			"this host allows none; run `sudo sysctl -w user.max_user_namespaces=10000`");
	else if (err == ENOSPC)
		log_line(
			"this host allows no more namespaces; raise the limits that `sysctl user` shows, or ask for fewer hosts");
	else if (err != EPERM && err != EACCES)
		log_line("cannot make the lab's namespaces: %s", strerror(err));
	else if (sysctl_is("kernel/apparmor_restrict_unprivileged_userns", 1))
		log_line(
			FORBIDDEN
			"AppArmor restricts them; run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`");
	else if (sysctl_is("kernel/unprivileged_userns_clone", 0))
		log_line(
			FORBIDDEN
			"this host keeps them for root; run `sudo sysctl -w kernel.unprivileged_userns_clone=1`");
	else if (prctl(PR_GET_SECCOMP) > 0)
		log_line(
			FORBIDDEN
			"a seccomp filter forbids them, as Docker's does; start the container with --privileged");
	else
		log_line(
			FORBIDDEN
			"a chroot or a security module forbids them; run it outside that, or as root with CAP_SYS_ADMIN");
	return false;
}

static bool write_file(const char *path, const char *text)
{
	int fd = sys_open(path, O_WRONLY);
	bool ok = fd >= 0 && sys_write(fd, text, strlen(text)) >= 0;

	fd_close(fd);
	return ok;
}

static bool enter_user_namespace(void)
{
	char users[32], groups[32];

	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	return !unshare(CLONE_NEWUSER) && write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", users) && write_file("/proc/self/gid_map", groups);
}

/*
 * `urnic on` must enter other hosts, and `urnic fault` must change their links. We drop the rest,
 * since a process with fewer capabilities could not open our namespaces.
 */
static bool keep_for_programs(bool with_raw)
{
	uint32_t kept = CAP_TO_MASK(CAP_SYS_ADMIN) | CAP_TO_MASK(CAP_SYS_CHROOT) |
			CAP_TO_MASK(CAP_NET_ADMIN) | (with_raw ? CAP_TO_MASK(CAP_NET_RAW) : 0);
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { { kept, kept, kept } };
	bool ok = !syscall(SYS_capset, &header, sets);

	for (; ok && kept; kept &= kept - 1)
		ok = !prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, __builtin_ctz(kept), 0, 0);
	return ok;
}

bool privilege_gain(bool with_raw)
{
	/*
	 * In a user namespace, root would lose its hold on other users and their files. A lab's own
	 * programs have these too, and could mount no sysfs in a further one.
	 */
	if (process_has_capability(CAP_SYS_ADMIN) && process_has_capability(CAP_NET_ADMIN))
		return true;
	return (enter_user_namespace() && (!geteuid() || keep_for_programs(with_raw))) ||
	       privilege_refused();
}

bool privilege_join(int init)
{
	char path[48], status[8192] = "";
	struct stat theirs, ours;

	if (fstatat(init, "ns/user", &theirs, 0) || stat("/proc/self/ns/user", &ours))
		return false;
	if (theirs.st_ino == ours.st_ino)
		return true;
	snprintf(path, sizeof(path), "/proc/self/fd/%d/status", init);
	sys_read_file(path, status, sizeof(status));

	const char *ambient = strstr(status, "\nCapAmb:");
	bool with_raw = ambient && strtoull(strchr(ambient, ':') + 1, NULL, 16) >> CAP_NET_RAW & 1;
	int namespace = openat(init, "ns/user", O_RDONLY | O_CLOEXEC);
	bool ok = namespace >= 0 && !setns(namespace, CLONE_NEWUSER);

	fd_close(namespace);
	return ok && (!geteuid() || keep_for_programs(with_raw));
}
