/* Maps a lab's shared file, and finds a host by its address. */
#include "abi/lab_state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "fabric/ecmp.h"

#define STATE_FILE LAB_DIRECTORY "/state"
#define FABRICS_FILE LAB_DIRECTORY "/fabrics"

struct lab_state *lab;
struct fabric *lab_fabrics;
uint32_t lab_host;
bool lab_is_coming;

static void *attach(const char *path, size_t size)
{
	int fd = sys_open(path, O_RDWR);
	void *memory = fd < 0 ? NULL : sys_map(fd, size);

	fd_close(fd);
	return memory;
}

static void *create(const char *path, size_t size)
{
	int fd = sys_open(path, O_RDWR | O_CREAT);
	/* Root's programs may change their user. Nobody outside the lab can see the file. */
	void *memory =
		fd < 0 || fchmod(fd, 0666) || ftruncate(fd, (off_t)size) ? NULL : sys_map(fd, size);

	fd_close(fd);
	return memory;
}

static uint64_t own_network(void)
{
	struct stat status = { 0 };

	syscall(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/net", &status, 0);
	return status.st_ino;
}

void lab_become_host(uint32_t host)
{
	lab_host = host;
	store_relaxed(&lab->networks[host], own_network());
}

static uint32_t find_own_host(void)
{
	uint64_t own = own_network();
	uint32_t host = lab->hosts;

	while (host && load_relaxed(&lab->networks[host]) != own)
		host--;
	return host;
}

void lab_attach(void)
{
	int saved_errno = errno;
	struct lab_state *state = lab ? NULL : attach(STATE_FILE, sizeof(*lab));

	if (state && (lab_fabrics = attach(FABRICS_FILE, state->rails * sizeof(*lab_fabrics)))) {
		lab = state;
		lab_host = find_own_host();
	} else if (state) {
		sys_unmap(state, sizeof(*state));
	}
	errno = saved_errno;
}

bool lab_create(uint32_t hosts, uint32_t rails)
{
	lab_host = 0;
	lab_fabrics = create(FABRICS_FILE, rails * sizeof(*lab_fabrics));
	lab = lab_fabrics ? create(STATE_FILE, sizeof(*lab)) : NULL;
	if (lab) {
		lab->hosts = hosts;
		lab->rails = rails;
	}
	return lab;
}

uint32_t lab_host_at(const struct in6_addr *gid)
{
	const uint8_t *ipv4 = gid->s6_addr + 12;

	if (!gid_is_ipv4(gid) || ipv4[0] != 198 || ipv4[1] != 18 || ipv4[2] >= lab->rails ||
	    ipv4[3] > lab->hosts)
		return 0;
	return ipv4[3];
}

/* The switches route around a link that is down, so one flow stands for all. */
bool lab_connects(const struct in6_addr *from, const struct in6_addr *to)
{
	uint32_t near = lab_host_at(from), far = lab_host_at(to);
	struct fabric_path path;

	if (!near || !far || load_relaxed(&lab->apart[near][far]))
		return false;
	ecmp_forward(lab_fabric_at(from), near, far, 0, &path);
	return !path.end;
}
