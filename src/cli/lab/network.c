/* Writes the scripts for `ip` and `nft`, and runs them. */
#include "cli/lab/network.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/sys.h"
#include "cli/lab/hosts.h"
#include "cli/options.h"
#include "host/interfaces.h"

#define MTU 9000
#define BRIDGE "rail%u"
#define PORT HOST_NAME "-%u" /* with the host, and then the rail */
#define MAC "02:00:c6:12:%02x:%02x"
/* The kernel reports a carrier at once only if the two ends of a veth pair differ in their index.
 */
#define FIRST_PORT_IFINDEX 1000
#define LINK_PATIENCE (10 * SECOND)

static const struct tool {
	char *arguments[4];
	const char *package;
} ip = { { "ip", "-batch", "-" }, "iproute2" }, nft = { { "nft", "-f", "/dev/stdin" }, "nftables" };

/* What the next tool is to read. */
static int script = -1;

#define say(...) dprintf(script, __VA_ARGS__)

static void begin_script(void)
{
	script = memfd_create("urnic-script", MFD_CLOEXEC);
}

static bool run_script(const struct tool *tool)
{
	char *const no_environment[] = { NULL };
	posix_spawn_file_actions_t actions;
	int status = -1;
	pid_t pid;

	/* An ordinary user's path often lacks these. */
	set_joined("PATH", getenv("PATH") ?: "/usr/bin:/bin", ":", "/usr/sbin:/sbin");
	lseek(script, 0, SEEK_SET);
	posix_spawn_file_actions_init(&actions);

	int err = posix_spawn_file_actions_adddup2(&actions, script, STDIN_FILENO)
			  ?: posix_spawnp(&pid, *tool->arguments, &actions, NULL, tool->arguments,
					  no_environment);

	posix_spawn_file_actions_destroy(&actions);
	fd_drop(&script);
	if (err == ENOENT)
		log_line("cannot find `%s`; install %s", *tool->arguments, tool->package);
	else if (err)
		log_line("cannot run `%s`: %s", *tool->arguments, strerror(err));
	else if (waitpid(pid, &status, 0) != pid || status)
		log_line(
			"`%s` could not set up the lab's network; the kernel needs veth and bridge%s",
			*tool->arguments, tool == &nft ? ", and nf_tables for bridges" : "");
	return !status;
}

/* A bridge forwards only once the kernel has reported the carrier. */
static bool await_running(const char *interface)
{
	for (nanos began = sys_now(); !interface_is_running(interface); sys_sleep(MILLISECOND)) {
		if (sys_now() - began > LINK_PATIENCE) {
			log_line("the lab's interface %s does not come up; is its other end down?",
				 interface);
			return false;
		}
	}
	return true;
}

/* With br_netfilter loaded, a bridge takes each packet through IP's firewall. The switch has none.
 */
static void skip_ip_firewall(void)
{
	int fd = sys_open("/proc/sys/net/bridge/bridge-nf-call-iptables", O_WRONLY);

	sys_write(fd, "0", 1);
	fd_close(fd);
}

/* Without IPv6 addresses no interface chatters, and no GID comes late. */
bool network_build_switch(void)
{
	skip_ip_firewall();
	begin_script();
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		say("link add " BRIDGE " mtu %d type bridge mcast_snooping 0\n", rail, MTU);
		say("link set " BRIDGE " addrgenmode none\nlink set " BRIDGE " up\n", rail, rail);
		for (uint32_t host = 1; host <= lab->hosts; host++) {
			say("link add " PORT " index %u mtu %d type veth", host, rail,
			    FIRST_PORT_IFINDEX + host * MAX_RAILS + rail, MTU);
			say(" peer name " RAIL_INTERFACE " index %u mtu %d address " MAC
			    " netns %d\n",
			    rail, FIRST_RAIL_IFINDEX + rail, MTU, rail, host, lab->keepers[host]);
			say("link set " PORT " addrgenmode none master " BRIDGE " up\n", host, rail,
			    rail);
		}
	}
	return run_script(&ip);
}

/* All namespaces share one table for what ARP learns, and 33 hosts would overflow it. */
static void say_neighbours(uint32_t host, uint32_t device)
{
	uint32_t rail = device % lab->rails;

	for (uint32_t peer = 1; peer <= lab->hosts; peer++)
		if (peer != host)
			say("neighbour add " HOST_ADDRESS " lladdr " MAC " dev " RAIL_INTERFACE
			    "\n",
			    device, peer, rail, peer, rail);
}

bool network_build_host(uint32_t host)
{
	char interface[IF_NAMESIZE];

	begin_script();
	say("link set lo up\n");
	for (uint32_t rail = 0; rail < lab->rails; rail++) {
		snprintf(interface, sizeof(interface), RAIL_INTERFACE, rail);
		say("link set %s addrgenmode none\nlink set %s up\n", interface, interface);
		/* Each virtual function has an address too, by which rdma_cm finds it. */
		for (uint32_t device = rail; device < lab->rails * (1 + lab->vfs);
		     device += lab->rails) {
			say("address add " HOST_ADDRESS "/24 broadcast + dev %s\n", device, host,
			    interface);
			say_neighbours(host, device);
		}
	}

	bool ok = run_script(&ip);

	for (uint32_t rail = 0; ok && rail < lab->rails; rail++) {
		snprintf(interface, sizeof(interface), RAIL_INTERFACE, rail);
		ok = await_running(interface);
	}
	return ok;
}

/* A port that a subnet manager or `port-down` has disabled leaves the interface alone. */
static bool has_signal(uint32_t host, uint32_t rail)
{
	struct fabric *fabric = &lab_fabrics[rail];
	const struct fabric_port *port = fabric_port(fabric, host, 1);
	const struct fabric_port *peer = &fabric->ports[port->peer];

	return !(load_relaxed(&port->blocks) & BLOCK_CUT) &&
	       !(node_is_switch(peer->node) && load_relaxed(&peer->blocks) & BLOCK_OFF);
}

bool network_follow(bool all)
{
	bool raised[MAX_LAB_HOSTS + 1][MAX_RAILS] = { 0 };
	char port[2 * IF_NAMESIZE];

	begin_script();
	for (uint32_t host = 1; host <= lab->hosts; host++) {
		for (uint32_t rail = 0; rail < lab->rails; rail++) {
			bool up = has_signal(host, rail);

			if (atomic_swap(&lab->dark[host][rail], !up) != up && !all)
				continue;
			say("link set " PORT " %s\n", host, rail, up ? "up" : "down");
			raised[host][rail] = up;
		}
	}

	bool ok = run_script(&ip);

	for (uint32_t host = 1; host <= lab->hosts; host++) {
		for (uint32_t rail = 0; ok && rail < lab->rails; rail++) {
			snprintf(port, sizeof(port), PORT, host, rail);
			ok = !raised[host][rail] || await_running(port);
		}
	}
	return ok;
}

static void say_ports(const char *direction, const uint8_t *sides, uint8_t side)
{
	say(" %s {", direction);
	for (uint32_t host = 1; host <= lab->hosts; host++)
		for (uint32_t rail = 0; sides[host] == side && rail < lab->rails; rail++)
			say(" \"" PORT "\",", host, rail);
	say(" }");
}

bool network_partition(const uint8_t sides[MAX_LAB_HOSTS + 1], bool one_way)
{
	begin_script();
	say("add table bridge lab\n");
	say("add chain bridge lab partitions { type filter hook forward priority 0; }\n");
	for (uint8_t from = 1; from <= 2 && (from == 1 || !one_way); from++) {
		say("add rule bridge lab partitions");
		say_ports("iifname", sides, from);
		say_ports("oifname", sides, from == 1 ? 2 : 1);
		say(" drop\n");
	}
	if (!run_script(&nft))
		return false;
	for (uint32_t one = 1; one <= lab->hosts; one++)
		for (uint32_t other = 1; other <= lab->hosts; other++)
			if (sides[one] && sides[other] && sides[one] != sides[other] &&
			    (!one_way || sides[one] == 1))
				store_relaxed(&lab->apart[one][other], true);
	store_release(&lab->partitioned, true);
	return true;
}

bool network_reunite(void)
{
	/* Only a partition needs `nft` to be installed. */
	if (!atomic_swap(&lab->partitioned, false))
		return true;
	memset(lab->apart, false, sizeof(lab->apart));
	begin_script();
	say("flush ruleset\n");
	return run_script(&nft);
}
