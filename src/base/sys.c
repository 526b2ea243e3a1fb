/* The system calls that need more than one line: files, waits and random bits. */
#include "base/sys.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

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

uint64_t sys_socket_inode(int fd)
{
	struct stat status;

	return !syscall(SYS_fstat, fd, &status) && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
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

void sys_spin_while(const uint64_t *word, uint64_t value, nanos limit)
{
	if (load_acquire(word) != value)
		return;
	for (nanos began = sys_now(); load_acquire(word) == value && sys_now() - began < limit;)
		cpu_relax();
}

int sys_sealed_memfd(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 &&
	    (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL))) {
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
