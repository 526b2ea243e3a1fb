/*
 * The hooks that close or replace descriptors. To the program, our private ones look as they would
 * without us: not open, and free to be taken.
 */
#include "shim/closing.h"

#include <fcntl.h>
#include <limits.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/sys.h"
#include "client/component.h"
#include "client/fork.h"
#include "devfs/rdma_cm.h"
#include "devfs/umad.h"
#include "shim/next.h"

#define RANGE_UNSHARE 2 /* CLOSE_RANGE_UNSHARE, the only flag with which the call still closes */

static bool is_hidden(int fd)
{
	return unlikely(fd_is_private(fd)) && !memory_is_borrowed();
}

static bool is_lent(int fd)
{
	return unlikely(fd_is_lent(fd)) && !memory_is_borrowed();
}

/* The kernel would release the device file or channel that is behind the descriptor. */
static void release(int fd)
{
	bool is_channel = rdma_cm_owns(fd);

	umad_release(fd);
	fd_note_closed(fd);
	if (is_channel)
		rdma_cm_close(fd);
}

int close_for_program(int fd)
{
	if (is_hidden(fd))
		return minus_one_with(EBADF);
	if (is_lent(fd)) {
		if (rdma_cm_owns(fd))
			return rdma_cm_close(fd);
		release(fd);
	}
	return NEXT(close)(fd);
}

static bool is_within(int fd, unsigned int last)
{
	return fd >= 0 && (unsigned int)fd <= last;
}

static int kernel_close_range(unsigned int first, unsigned int last, int flags)
{
	return (int)NEXT(syscall)(SYS_close_range, first, last, flags);
}

static int close_around_ours(unsigned int first, unsigned int last, int flags)
{
	for (int ours; is_within(ours = fd_next_private(first), last);
	     first = (unsigned int)ours + 1)
		if ((unsigned int)ours > first &&
		    kernel_close_range(first, (unsigned int)ours - 1, flags))
			return -1;
	return first > last ? 0 : kernel_close_range(first, last, flags);
}

/* Whether another thread may give us a new descriptor at any moment. */
static bool library_is_in_use(void)
{
	return fd_next_private(0) >= 0;
}

int close_range_for_program(unsigned int first, unsigned int last, int flags)
{
	bool concerns_us = library_is_in_use() || is_within(fd_next_lent(first), last);

	if (!concerns_us || first > last || flags & ~RANGE_UNSHARE || memory_is_borrowed())
		return kernel_close_range(first, last, flags);
	/* Nothing is released if the kernel or a sandbox is going to refuse the call. */
	if (kernel_close_range(UINT_MAX, UINT_MAX, 0))
		return -1;
	for (int fd = fd_next_lent(first); is_within(fd, last);
	     fd = fd_next_lent((unsigned int)fd + 1))
		release(fd);
	if (reentered())
		return close_around_ours(first, last, flags);
	components_lock();

	int result = close_around_ours(first, last, flags);

	components_unlock();
	return result;
}

/* Our descriptor gets another number first. */
static int dup_over_ours(dup_function *next, int from, int to, int flags)
{
	components_pause();

	bool is_free = !fd_is_private(to) || fd_renumber(to);
	int result = is_free ? next(from, to, flags) : minus_one_with(EBUSY);
	int saved_errno = errno;

	components_resume();
	errno = saved_errno;
	return result;
}

/* For a number that is ours, or that another thread could be about to make ours. */
static int dup_among_ours(dup_function *next, int from, int to, int flags)
{
	components_lock();

	bool is_ours = fd_is_private(to);
	int result = is_ours ? -1 : next(from, to, flags);
	int saved_errno = errno;

	components_unlock();
	errno = saved_errno;
	return is_ours ? dup_over_ours(next, from, to, flags) : result;
}

int dup_for_program(dup_function *next, int from, int to, int flags)
{
	/* Under one of our locks it is we who put another file behind a lent descriptor. */
	if (is_hidden(from))
		return reentered() && fd_is_lent(to) ? next(from, to, flags)
						     : minus_one_with(EBADF);

	bool is_among_ours = fd_is_private(to) || (to >= FD_KEPT_FROM && library_is_in_use());

	/* A call that is going to fail must change nothing. */
	if ((!is_among_ours && !fd_is_lent(to)) || from == to || flags & ~O_CLOEXEC ||
	    memory_is_borrowed() || fcntl(from, F_GETFD) < 0)
		return next(from, to, flags);
	if (fd_is_lent(to))
		release(to);
	if (reentered())
		return fd_is_private(to) ? minus_one_with(EBUSY) : next(from, to, flags);
	return is_among_ours ? dup_among_ours(next, from, to, flags) : next(from, to, flags);
}

EXPORT int close(int fd)
{
	return close_for_program(fd);
}

EXPORT int close_range(unsigned int first, unsigned int last, int flags)
{
	return close_range_for_program(first, last, flags);
}

EXPORT void closefrom(int lowest)
{
	int fd = MAX(lowest, 0);

	if (!close_range_for_program((unsigned int)fd, UINT_MAX, 0))
		return;
	/* Linux before 5.9 has no close_range(). Past the last of ours, libc knows another way. */
	for (; fd_next_private((unsigned int)fd) >= 0 || fd_next_lent((unsigned int)fd) >= 0; fd++)
		close_for_program(fd);
	NEXT(closefrom)(fd);
}

static int next_dup2(int from, int to, int no_flags)
{
	(void)no_flags;
	return NEXT(dup2)(from, to);
}

EXPORT int dup2(int from, int to)
{
	return dup_for_program(next_dup2, from, to, 0);
}

EXPORT int dup3(int from, int to, int flags)
{
	return dup_for_program(NEXT(dup3), from, to, flags);
}
