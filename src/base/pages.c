/* Private pages, and shared files whose size is checked first. */
#include "base/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *map(size_t size, int flags, int fd, uint64_t offset)
{
	void *pages =
		(void *)syscall(SYS_mmap, NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);

	return pages == MAP_FAILED ? NULL : pages;
}

void *sys_pages(size_t size)
{
	return map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *sys_map(int fd, size_t size)
{
	if (lseek(fd, 0, SEEK_END) != (off_t)size) {
		errno = EPROTO;
		return NULL;
	}
	return map(size, MAP_SHARED, fd, 0);
}

void *sys_map_part(int fd, uint64_t offset, size_t size)
{
	if (lseek(fd, 0, SEEK_END) < (off_t)(offset + size)) {
		errno = EPROTO;
		return NULL;
	}
	return map(size, MAP_SHARED, fd, offset);
}

void sys_unmap(void *pages, size_t size)
{
	if (pages)
		syscall(SYS_munmap, pages, size);
}
