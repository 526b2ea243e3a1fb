/* A descriptor that can be made readable: a pipe, or else an eventfd. */
#include "client/bell.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/sys.h"
#include "link/shm/far_bell.h"

#define MAX_PIPES 64

/* By `for_senders`. Each kind has its own allowance, so that neither can crowd out the other. */
static uint32_t pipes[2];

static uint32_t allowance(const struct bell *bell)
{
	return bell->for_senders ? MAX(MAX_PIPES, far_bell_allowance()) : MAX_PIPES;
}

static bool open_pipe(struct bell *bell)
{
	char path[40];
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return false;
	/* As a reader too, we need not touch the program's end, and never get SIGPIPE. */
	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", ends[1]);
	fd_keep(&bell->own_fd, sys_open(path, O_RDWR | O_NONBLOCK));
	fd_close(ends[1]);
	if (bell->own_fd < 0) {
		fd_close(ends[0]);
		return false;
	}
	/* A user's pipes share an allowance of pages. */
	fcntl(bell->own_fd, F_SETPIPE_SZ, 1);
	fd_lend(&bell->fd, ends[0]);
	return true;
}

int bell_open(struct bell *bell)
{
	struct stat status = { 0 };

	bell->own_fd = -1;
	if (atomic_add(&pipes[bell->for_senders], 1) > allowance(bell) || !open_pipe(bell)) {
		atomic_add(&pipes[bell->for_senders], -1);
		fd_lend(&bell->fd, eventfd(0, EFD_CLOEXEC));
	}
	bell->is_pipe = bell->own_fd >= 0;
	if (bell->fd < 0)
		return errno;
	syscall(SYS_fstat, bell->fd, &status);
	bell->device = status.st_dev;
	bell->inode = status.st_ino;
	return 0;
}

bool bell_has_fd(const struct bell *bell)
{
	struct stat status;

	return !syscall(SYS_fstat, load_relaxed(&bell->fd), &status) &&
	       status.st_dev == bell->device && status.st_ino == bell->inode;
}

void bell_close(struct bell *bell)
{
	if (bell_has_fd(bell))
		fd_drop(&bell->fd);
	fd_note_closed(bell->fd);
	atomic_add(&pipes[bell->for_senders], -bell->is_pipe);
	bell->is_pipe = false;
	fd_drop(&bell->own_fd);
}

size_t bell_listen(const struct bell *bell, struct alarm_ring rings[RINGS_AT_ONCE])
{
	struct iovec buffer = { rings, RINGS_AT_ONCE * sizeof(*rings) };

	if (bell->own_fd >= 0) {
		ssize_t size = sys_read(bell->own_fd, rings, buffer.iov_len);

		return size > 0 ? (size_t)size / sizeof(*rings) : 0;
	}
	/* The program may have read the descriptor itself, and it may be a blocking one. */
	if (syscall(SYS_preadv2, bell->fd, &buffer, 1, -1L, -1L, RWF_NOWAIT) < 0 && errno != EAGAIN)
		sys_read(bell->fd, rings, buffer.iov_len);
	return 0;
}

bool bell_ring(const struct bell *bell, uint32_t number)
{
	struct alarm_ring ring = { .claim = number };

	if (bell->own_fd >= 0)
		return sys_write(bell->own_fd, &ring, sizeof(ring)) > 0;
	sys_signal(bell->fd);
	return true;
}

void bell_renew(struct bell *bell)
{
	int fd = bell_has_fd(bell) ? bell->fd : -1;
	int flags = fcntl(fd, F_GETFL);

	/* Our end is gone already, like every private descriptor. */
	atomic_add(&pipes[bell->for_senders], -bell->is_pipe);
	bell->is_pipe = false;
	fd_note_closed(bell->fd);
	if (fd < 0 || bell_open(bell))
		return;
	fcntl(bell->fd, F_SETFL, flags & O_NONBLOCK);
	syscall(SYS_dup3, bell->fd, fd, O_CLOEXEC);
	fd_close(bell->fd);
	fd_lend(&bell->fd, fd);
}
