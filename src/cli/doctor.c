/* `urnic doctor`: checks this host, and says what to change. It opens only what --netdev names. */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <netinet/udp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/commands.h"
#include "cli/copy_path.h"
#include "cli/options.h"
#include "cli/preload.h"
#include "cli/selftest.h"
#include "client/session.h"
#include "client/spawn.h"
#include "host/interfaces.h"

#define WANTED_BUFFER_BYTES (4 << 20)
#define SYSFS_TREE_BYTES (1 << 20)
/* The smallest MTU of an interface that fits 4,096 bytes of payload with RoCE's headers. */
#define MTU_FOR_4096 4192
/* Port 4791, as /proc/net/udp prints it. */
#define ROCE_PORT_IN_PROC ":12B7"
#define APPARMOR_LIMIT "apparmor_restrict_unprivileged_userns"

enum verdict {
	FINE,
	ADVICE, /* urnic works, with less */
	BROKEN,
};

static bool broken;

static PRINTF(2) void say(enum verdict verdict, const char *format, ...)
{
	va_list args;

	printf("%-7s", (const char *[]){ "ok", "advice", "FAILED" }[verdict]);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	fflush(stdout);
	broken |= verdict == BROKEN;
}

static void *check_libraries(void)
{
	char path[PATH_MAX] = "", real[PATH_MAX], preload[PATH_MAX];
	bool found =
		installation_path("../lib/liburnic.so", path, sizeof(path)) && realpath(path, real);
	void *library = found ? dlopen(real, RTLD_NOW) : NULL;

	if (!found)
		say(BROKEN, "there is no %s; bin/urnic and lib/liburnic.so belong under one prefix",
		    path);
	else if (!library)
		say(BROKEN, "the library does not load (%s); build it again on this system",
		    dlerror());
	else if (!preload_path(real, preload))
		say(BROKEN, "%s cannot be preloaded: " PRELOAD_REMEDY, real);
	else if (strcmp(real, preload) != 0)
		say(FINE, "%s loads, and is preloaded through the link %s", real, preload);
	else
		say(FINE, "%s loads", real);
	if (dlopen("libibverbs.so.1", RTLD_LAZY))
		say(FINE, "libibverbs is installed");
	else
		say(ADVICE,
		    "libibverbs is missing; install libibverbs1 for programs that do not bring their own");
	if (dlopen("librdmacm.so.1", RTLD_LAZY))
		say(FINE, "librdmacm is installed");
	else
		say(ADVICE,
		    "librdmacm is missing; install librdmacm1 for programs that use the connection manager");
	return library;
}

static bool has_space(const char *directory)
{
	struct statvfs status;

	/* A tmpfs without a limit reports a size of 0. */
	return !access(directory, W_OK) && !statvfs(directory, &status) &&
	       (!status.f_blocks || status.f_bavail * status.f_frsize >= SYSFS_TREE_BYTES);
}

static void check_space(void)
{
	if (has_space("/dev/shm"))
		say(FINE, "/dev/shm has room for the device's sysfs files");
	else if (has_space("/tmp"))
		say(ADVICE,
		    "/dev/shm is full or not writable, so the device's sysfs files go to /tmp; free it, or give Docker --shm-size");
	else
		say(BROKEN,
		    "neither /dev/shm nor /tmp is writable and has room, so the device has no sysfs files; mount a tmpfs on one");
}

static void check_buffer(const char *name)
{
	char path[64], text[32];

	snprintf(path, sizeof(path), "/proc/sys/net/core/%s", name);
	if (sys_read_file(path, text, sizeof(text)) <= 0)
		say(ADVICE, "net.core.%s cannot be read here; on the host it should be at least %d",
		    name, WANTED_BUFFER_BYTES);
	else if (strtol(text, NULL, 10) < WANTED_BUFFER_BYTES)
		say(ADVICE,
		    "net.core.%s is %ld, which narrows the window between hosts; run `sysctl -w net.core.%s=%d`",
		    name, strtol(text, NULL, 10), name, WANTED_BUFFER_BYTES);
	else
		say(FINE, "net.core.%s is %ld", name, strtol(text, NULL, 10));
}

static void check_offloads(void)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (sys_set_option(fd, SOL_UDP, UDP_SEGMENT, 1024) ||
	    sys_set_option(fd, SOL_UDP, UDP_GRO, 1))
		say(ADVICE,
		    "the kernel lacks UDP GSO or GRO, so each packet costs a system call; Linux 5.0 has both");
	else
		say(FINE, "the kernel has UDP GSO and GRO");
	fd_close(fd);
}

static void check_mtu(const char *name)
{
	uint32_t mtu = interface_mtu(name);

	if (mtu >= MTU_FOR_4096)
		say(FINE, "%s has an MTU of %u", name, mtu);
	else
		say(ADVICE,
		    "%s has an MTU of %u, too small for RoCE's 4096; if the network allows it, run `ip link set %s mtu 9000`",
		    name, mtu, name);
}

static bool port_is_bound(const char *table)
{
	FILE *file = fopen(table, "re");
	char line[256], local[64];
	bool bound = false;

	while (file && fgets(line, sizeof(line), file))
		bound |= sscanf(line, "%*s %63s", local) == 1 && strstr(local, ROCE_PORT_IN_PROC);
	if (file)
		fclose(file);
	return bound;
}

static void check_network(const struct settings *settings)
{
	char problem[PROBLEM_SIZE];
	struct port_info info = { 0 };

	if (!interfaces_check(settings, problem)) {
		say(BROKEN, "%s", problem);
		return;
	}
	for (uint32_t i = 0; i < settings->netdev_count; i++)
		check_mtu(settings->netdevs[i]);
	if (settings->netdev_count) {
		bool opened = !session_begin();

		say(opened ? FINE : BROKEN,
		    opened ? "UDP port 4791 is ours; open it in any firewall between the hosts"
			   : "UDP port 4791 cannot be opened; the line above says why");
		return;
	}
	interfaces_scan(settings, &info);
	if (*port_info_interface(&info))
		check_mtu(port_info_interface(&info));
	if (port_is_bound("/proc/net/udp") || port_is_bound("/proc/net/udp6"))
		say(ADVICE,
		    "UDP port 4791 is in use; unless that is your own urnic, --netdev needs it stopped (`ss -ulpn 'sport = 4791'` names it)");
	else
		say(FINE, "UDP port 4791 is free for --netdev");
}

/* Ubuntu does this since 24.04. */
static void check_user_namespaces(void)
{
	char text[8];

	if (sys_read_file("/proc/sys/kernel/" APPARMOR_LIMIT, text, sizeof(text)) > 0 &&
	    *text != '0')
		say(ADVICE,
		    "AppArmor limits user namespaces, which `urnic lab`, `unshare -Urn` and urnic's own tests need without root; run `sysctl -w kernel." APPARMOR_LIMIT
		    "=0`");
}

static void check_copy_path(const struct settings *settings)
{
	const char *obstacle = copy_path_obstacle(settings->one_copy);

	if (obstacle)
		say(ADVICE, "large messages on this host take two copies, through the ring: %s",
		    obstacle);
	else
		say(FINE,
		    "large messages on this host can take one copy, by process_vm_readv and process_vm_writev");
}

static void check_transfer(void *library)
{
	double gbps;
	const char *failed = selftest_transfer(library, &gbps);

	if (failed)
		say(BROKEN, "the transfer could not %s: %s; `urnic doctor --explain` says why",
		    failed, strerror(errno));
	else
		say(FINE, "64 MiB of WRITEs arrived intact on this host, at %.1f Gb/s", gbps);
}

int command_doctor(char **arguments)
{
	char **rest = options_take(arguments, NULL);

	/* They are for a program, and there is none. */
	unsetenv("URNIC_FAULT");
	unsetenv("URNIC_CAPTURE");
	unsetenv("URNIC_CHECK");
	unsetenv("URNIC_STRICT");
	unsetenv("URNIC_ERROR_EXITCODE");
	unsetenv("URNIC_LOG");
	unsetenv(FINDINGS_VARIABLE);
	if (rest && *rest)
		log_line("`urnic doctor` takes the options of `urnic run`, but not '%s'", *rest);
	if (!rest || *rest || !settings_get())
		return EXIT_USAGE;

	void *library = check_libraries();

	check_space();
	check_copy_path(settings_get());
	check_buffer("rmem_max");
	check_buffer("wmem_max");
	check_offloads();
	check_network(settings_get());
	if (may_send_frames())
		say(FINE, "CAP_NET_RAW is here, for --raw");
	else
		say(ADVICE,
		    "CAP_NET_RAW is missing, which only --raw needs; `unshare -Urn` and default Docker give it");
	check_user_namespaces();
	if (library && !broken)
		check_transfer(library);
	puts(broken ? "urnic does not work here yet." : "urnic works here.");
	return broken ? EXIT_FAILURE : EXIT_SUCCESS;
}
