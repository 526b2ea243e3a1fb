#include "base/sys.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#define HIGH_FD 300
#define MAX_TRACKED_FD (1 << 20)

static uint64_t private_fds[MAX_TRACKED_FD / 64];
static uint32_t private_words; /* how much of private_fds was ever used */

int sys_open(const char *path, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

ssize_t sys_read_file(const char *path, char *text, size_t size)
{
	int fd = sys_open(path, O_RDONLY);

	text[0] = '\0';
	if (fd < 0)
		return -1;
	ssize_t length = sys_read(fd, text, size - 1);
	fd_close(fd);
	if (length >= 0)
		text[length] = '\0';
	return length;
}

static struct timespec to_timespec(nanos duration)
{
	return (struct timespec){ (time_t)(duration / SECOND), (long)(duration % SECOND) };
}

int sys_wait(int fd, short events, nanos timeout)
{
	struct pollfd entry = { .fd = fd, .events = events };
	struct timespec limit = to_timespec(timeout);

	if (syscall(SYS_ppoll, &entry, 1, timeout == NEVER ? NULL : &limit, NULL, 0) <= 0)
		return 0;
	return entry.revents;
}

void sys_sleep(nanos duration)
{
	struct timespec limit = to_timespec(duration);

	syscall(SYS_nanosleep, &limit, NULL);
}

static void *map(size_t size, int flags, int fd)
{
	void *pages = (void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0L);

	return pages == MAP_FAILED ? NULL : pages;
}

void *sys_pages(size_t size)
{
	return map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

void *sys_map(int fd, size_t size)
{
	if (lseek(fd, 0, SEEK_END) != (off_t)size) {
		errno = EPROTO;
		return NULL;
	}
	return map(size, MAP_SHARED, fd);
}

void sys_unmap(void *pages, size_t size)
{
	if (pages)
		syscall(SYS_munmap, pages, size);
}

int sys_sealed_memfd(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		fd_close(fd);
		return -1;
	}
	return fd;
}

uint64_t sys_random(void)
{
	uint64_t bits = 0;

	if (syscall(SYS_getrandom, &bits, sizeof(bits), 0) == sizeof(bits))
		return bits;

	int fd = sys_open("/dev/urandom", O_RDONLY);
	if (sys_read(fd, &bits, sizeof(bits)) != sizeof(bits)) {
		uint64_t seed = sys_now() ^ (uintptr_t)&bits;

		bits = next_random(&seed);
	}
	fd_close(fd);
	return bits;
}

int fd_private(int fd)
{
	/* A program that closed its stdout would otherwise print into our descriptor. */
	if (fd >= 0 && fd <= STDERR_FILENO) {
		int low = fd;

		fd = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		fd_close(low);
	}
	if (fd < 0 || fd >= MAX_TRACKED_FD)
		return fd;

	uint32_t word = (uint32_t)fd / 64;
	uint32_t used = load_relaxed(&private_words);

	while (used <= word && !__atomic_compare_exchange_n(&private_words, &used, word + 1, true,
							    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		;
	atomic_or(&private_fds[word], 1ULL << fd % 64);
	return fd;
}

int fd_move_high(int fd)
{
	int high = fcntl(fd, F_DUPFD_CLOEXEC, HIGH_FD);

	if (high < 0)
		return fd;
	fd_close(fd);
	return fd_private(high);
}

bool fd_is_private(int fd)
{
	return fd >= 0 && fd < MAX_TRACKED_FD && load_relaxed(&private_fds[fd / 64]) >> fd % 64 & 1;
}

void fd_close(int fd)
{
	int saved_errno = errno;

	if (fd < 0)
		return;
	if (fd < MAX_TRACKED_FD)
		atomic_and(&private_fds[fd / 64], ~(1ULL << fd % 64));
	syscall(SYS_close, fd);
	errno = saved_errno;
}

void fd_close_all_private(void)
{
	for (uint32_t word = 0; word < private_words; word++)
		while (private_fds[word])
			fd_close((int)word * 64 + __builtin_ctzll(private_fds[word]));
}
