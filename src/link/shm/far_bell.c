/* Opens a peer's pipe through /proc. Where that is not allowed, its progress thread is woken. */
#include "link/shm/far_bell.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/sys.h"

/* A process has at most so many open, and they take at most this part of its descriptors. */
#define MAX_FAR_BELLS 256
#define DESCRIPTORS_PER_BELL 16

static uint32_t open_count;

/* In another PID namespace the number is a stranger's, whose file we must not even open. */
static int open_pipe(const struct shared_alarm *alarm, uint32_t inode)
{
	char path[48];
	struct stat status;
	int fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", load_relaxed(&alarm->pid),
		 load_relaxed(&alarm->fd));

	int place = sys_open(path, O_PATH);

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", place);
	/* As a reader too, we never get SIGPIPE. */
	if (!syscall(SYS_fstat, place, &status) && S_ISFIFO(status.st_mode) &&
	    (uint32_t)status.st_ino == inode)
		fd = sys_open(path, O_RDWR | O_NONBLOCK);
	fd_close(place);
	return fd;
}

uint32_t far_bell_allowance(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return (uint32_t)MIN(MAX_FAR_BELLS, limit.rlim_cur / DESCRIPTORS_PER_BELL);
}

static COLD void reopen(struct far_bell *bell, const struct shared_alarm *alarm, uint32_t inode)
{
	int saved_errno = errno;

	far_bell_close(bell);
	bell->inode = inode;
	if (atomic_add(&open_count, 1) > far_bell_allowance() ||
	    !fd_keep(&bell->fd, open_pipe(alarm, inode)))
		atomic_add(&open_count, -1);
	errno = saved_errno;
}

bool far_bell_reach(struct far_bell *bell, const struct shared_alarm *alarm)
{
	uint32_t inode = load_acquire(&alarm->inode);

	if (unlikely(inode != bell->inode) && inode)
		reopen(bell, alarm, inode);
	return inode && bell->fd >= 0;
}

bool far_bell_ring(const struct far_bell *bell, struct alarm_ring ring)
{
	int saved_errno = errno;
	bool written = sys_write(bell->fd, &ring, sizeof(ring)) == sizeof(ring);

	errno = saved_errno;
	return written;
}

void far_bell_close(struct far_bell *bell)
{
	if (bell->inode && bell->fd >= 0) {
		fd_drop(&bell->fd);
		atomic_add(&open_count, -1);
	}
	*bell = (struct far_bell){ .fd = -1 };
}
