/* Maps a lab's shared file, and finds a link by its address. */
#include "abi/lab_state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/sys.h"

#define STATE_FILE LAB_DIRECTORY "/state"
#define FABRICS_FILE LAB_DIRECTORY "/fabrics"

struct lab_state *lab;
struct fabric *lab_fabrics;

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

void lab_attach(void)
{
	int saved_errno = errno;

	if (!lab && (lab = attach(STATE_FILE, sizeof(*lab))))
		lab_fabrics = attach(FABRICS_FILE, lab->rails * sizeof(*lab_fabrics));
	errno = saved_errno;
}

bool lab_create(uint32_t hosts, uint32_t rails)
{
	/* This may be a lab within another. */
	lab_fabrics = NULL;
	lab = create(STATE_FILE, sizeof(*lab));
	if (lab) {
		lab->hosts = hosts;
		lab->rails = rails;
	}
	return lab;
}

bool lab_create_fabrics(void)
{
	lab_fabrics = create(FABRICS_FILE, lab->rails * sizeof(*lab_fabrics));
	return lab_fabrics;
}

struct lab_link *lab_link_at(const struct in6_addr *gid)
{
	const uint8_t *ipv4 = gid->s6_addr + 12;

	if (!gid_is_ipv4(gid) || ipv4[0] != 198 || ipv4[1] != 18 || ipv4[2] >= MAX_RAILS ||
	    ipv4[3] > MAX_LAB_HOSTS)
		return NULL;
	return &lab->links[ipv4[3]][ipv4[2]];
}

bool lab_connects(const struct in6_addr *from, const struct in6_addr *to)
{
	const struct lab_link *near = lab_link_at(from), *far = lab_link_at(to);

	return near && far && !load_relaxed(&near->cut) && !load_relaxed(&far->cut) &&
	       !load_relaxed(&lab->apart[from->s6_addr[15]][to->s6_addr[15]]);
}
