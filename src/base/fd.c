/* Remembers which descriptors are ours, and which variable holds each, in tables without a lock. */
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/pages.h"
#include "base/tsan.h"

#define MAX_TRACKED_FD (1 << 20)

/* A set of descriptors, which any thread may change. */
struct fd_set {
	uint32_t used; /* no word from this one on ever had a bit */
	uint64_t words[MAX_TRACKED_FD / 64];
};

static struct fd_set private_fds, lent_fds;
static int **places; /* of those that are kept or lent, by number */

static bool is_tracked(int fd)
{
	return fd >= 0 && fd < MAX_TRACKED_FD;
}

static bool set_has(const struct fd_set *set, int fd)
{
	return is_tracked(fd) && load_relaxed(&set->words[fd / 64]) >> fd % 64 & 1;
}

static void set_add(struct fd_set *set, int fd)
{
	atomic_raise(&set->used, (uint32_t)fd / 64 + 1);
	atomic_or(&set->words[fd / 64], 1ULL << fd % 64);
}

static int set_next(const struct fd_set *set, unsigned int fd)
{
	for (; fd / 64 < load_relaxed(&set->used); fd = (fd | 63) + 1) {
		uint64_t rest = load_relaxed(&set->words[fd / 64]) >> fd % 64;

		if (rest)
			return (int)fd + __builtin_ctzll(rest);
	}
	return -1;
}

static void set_place(int fd, int *place)
{
	int **table = load_acquire(&places);

	if (!table && place) {
		int **fresh = sys_pages(MAX_TRACKED_FD * sizeof(*fresh));

		if (__atomic_compare_exchange_n(&places, &table, fresh, false, __ATOMIC_ACQ_REL,
						__ATOMIC_ACQUIRE))
			table = fresh;
		else
			sys_unmap(fresh, MAX_TRACKED_FD * sizeof(*fresh));
	}
	if (table)
		store_relaxed(&table[fd], place);
}

static int *place_of(int fd)
{
	int **table = load_acquire(&places);

	return table && is_tracked(fd) ? load_relaxed(&table[fd]) : NULL;
}

static void forget(int fd)
{
	if (!is_tracked(fd))
		return;
	set_place(fd, NULL);
	atomic_and(&private_fds.words[fd / 64], ~(1ULL << fd % 64));
	atomic_and(&lent_fds.words[fd / 64], ~(1ULL << fd % 64));
}

static int duplicate(int fd, int lowest)
{
	return (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, lowest);
}

int fd_private(int fd)
{
	/* A program that closed its stdout would otherwise print into our descriptor. */
	if (fd >= 0 && fd <= STDERR_FILENO) {
		int low = fd;

		fd = duplicate(low, STDERR_FILENO + 1);
		fd_close(low);
	}
	if (is_tracked(fd))
		set_add(&private_fds, fd);
	return fd;
}

bool fd_is_private(int fd)
{
	return set_has(&private_fds, fd);
}

int fd_next_private(unsigned int fd)
{
	return set_next(&private_fds, fd);
}

bool fd_keep(int *place, int fd)
{
	int high = fd >= 0 && fd < FD_KEPT_FROM && !place_of(fd) ? duplicate(fd, FD_KEPT_FROM) : -1;

	if (high >= 0) {
		fd_close(fd);
		fd = high;
	}
	*place = fd = fd_private(fd);
	if (is_tracked(fd))
		set_place(fd, place);
	return fd >= 0;
}

void fd_lend(int *place, int fd)
{
	*place = fd;
	if (!is_tracked(fd))
		return;
	set_place(fd, place);
	set_add(&lent_fds, fd);
}

bool fd_is_lent(int fd)
{
	return set_has(&lent_fds, fd);
}

void fd_note_closed(int fd)
{
	if (!fd_is_lent(fd))
		return;

	int *place = place_of(fd);

	forget(fd);
	if (place)
		store_relaxed(place, -1);
}

int fd_next_lent(unsigned int fd)
{
	return set_next(&lent_fds, fd);
}

bool fd_renumber(int fd)
{
	int *place = place_of(fd);
	int other = -1;

	/* Far from it, if that can be, since a program that wants one number may want the next. */
	for (int lowest = 2 * MAX(fd, FD_KEPT_FROM); place && other < 0 && lowest > STDERR_FILENO;
	     lowest /= 2)
		other = duplicate(fd, lowest);
	if (other < 0)
		return false;
	*place = fd_private(other);
	if (is_tracked(other))
		set_place(other, place);
	fd_close(fd);
	return true;
}

/* ThreadSanitizer misses a raw close, and would take the number's next use for a race. */
static void observe_close(int fd)
{
	if (!program_has_tsan())
		return;
	tsan_ignore_begin(__FILE__, __LINE__);
	tsan_close(fd);
	tsan_ignore_end(__FILE__, __LINE__);
}

void fd_close(int fd)
{
	int saved_errno = errno;

	if (fd < 0)
		return;
	forget(fd);
	observe_close(fd);
	syscall(SYS_close, fd);
	errno = saved_errno;
}

void fd_drop(int *place)
{
	fd_close(*place);
	*place = -1;
}

void fd_close_all_private(void)
{
	for (int fd = fd_next_private(0); fd >= 0; fd = fd_next_private((unsigned int)fd + 1))
		fd_drop(place_of(fd) ?: &(int){ fd });
}
