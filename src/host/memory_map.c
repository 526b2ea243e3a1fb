#include "host/memory_map.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/sys.h"

/* PROCMAP_QUERY, which came with Linux 6.11. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, rights;
	uint64_t unused[7];
};
#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_READABLE 1
#define MAP_WRITABLE 2

enum answer {
	NO,
	YES,
	UNKNOWN,
};

static enum answer query_each_mapping(int fd, uintptr_t at, uintptr_t end, bool writable)
{
	while (at < end) {
		struct map_query query = { .size = sizeof(query), .address = at };

		if (ioctl(fd, MAP_QUERY, &query))
			return errno == ENOENT ? NO : UNKNOWN;
		if (!(query.rights & (writable ? MAP_WRITABLE : MAP_READABLE)))
			return NO;
		at = query.end;
	}
	return YES;
}

/* Takes the start of one line, "start-end rwxp". */
static enum answer take_line(const char *line, uintptr_t *at, uintptr_t end, bool writable)
{
	char *rest;
	uintptr_t low = strtoull(line, &rest, 16);
	uintptr_t high = strtoull(rest + 1, &rest, 16);

	if (high <= *at)
		return UNKNOWN;
	if (low > *at || rest[writable ? 2 : 1] == '-')
		return NO;
	*at = high;
	return high >= end ? YES : UNKNOWN;
}

static bool read_listing(int fd, uintptr_t at, uintptr_t end, bool writable)
{
	char block[2048], line[48] = "";
	size_t kept = 0;

	for (ssize_t size; (size = sys_read(fd, block, sizeof(block))) > 0;) {
		for (ssize_t i = 0; i < size; i++) {
			if (block[i] != '\n') {
				if (kept < sizeof(line) - 1)
					line[kept++] = block[i];
				continue;
			}
			kept = 0;
			enum answer answer = take_line(line, &at, end, writable);
			if (answer != UNKNOWN)
				return answer;
		}
	}
	return false;
}

bool memory_is_mapped(uintptr_t start, size_t length, bool writable)
{
	int fd = sys_open("/proc/self/maps", O_RDONLY);

	/* Without /proc, missing rights show only at the access. */
	if (fd < 0) {
		uintptr_t offset = start % (uintptr_t)getpagesize();

		return !syscall(SYS_msync, start - offset, length + offset, MS_ASYNC);
	}

	enum answer answer = query_each_mapping(fd, start, start + length, writable);
	bool mapped =
		answer == UNKNOWN ? read_listing(fd, start, start + length, writable) : answer;

	fd_close(fd);
	return mapped;
}
