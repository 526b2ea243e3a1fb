/* Maps a lab's shared file, and finds a link by its address. */
#include "abi/lab_state.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "base/sys.h"

#define STATE_FILE LAB_DIRECTORY "/state"

struct lab_state *lab;

void lab_attach(void)
{
	int saved_errno = errno;
	int fd = lab ? -1 : sys_open(STATE_FILE, O_RDWR);

	if (fd >= 0)
		lab = sys_map(fd, sizeof(*lab));
	fd_close(fd);
	errno = saved_errno;
}

bool lab_create(uint32_t hosts, uint32_t rails)
{
	int fd = sys_open(STATE_FILE, O_RDWR | O_CREAT);

	/* Root's programs may change their user. Nobody outside the lab can see the file. */
	lab = fd < 0 || fchmod(fd, 0666) || ftruncate(fd, sizeof(*lab)) ? NULL
									: sys_map(fd, sizeof(*lab));
	fd_close(fd);
	if (lab) {
		lab->hosts = hosts;
		lab->rails = rails;
	}
	return lab;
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
