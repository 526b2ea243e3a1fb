/* Checks that a range is mapped, by the fastest way that the running kernel offers. */
#include "host/memory_map.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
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
#define MAP_IS_SHARED 8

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

/* Takes the start of one line, "start-end rwxp", which must have the letter that is `wanted`. */
static enum answer take_line(const char *line, uintptr_t *at, uintptr_t end, char wanted)
{
	char *rest;
	uintptr_t low = strtoull(line, &rest, 16);
	uintptr_t high = strtoull(rest + 1, &rest, 16);

	if (high <= *at)
		return UNKNOWN;
	if (low > *at || !memchr(rest + 1, wanted, strlen("rwxp")))
		return NO;
	*at = high;
	return high >= end ? YES : UNKNOWN;
}

static bool read_listing(int fd, uintptr_t at, uintptr_t end, char wanted)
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
			enum answer answer = take_line(line, &at, end, wanted);
			if (answer != UNKNOWN)
				return answer;
		}
	}
	return false;
}

/* The program's name lies at the top of the first stack. */
static uintptr_t stack_top(void)
{
	return getauxval(AT_EXECFN) & -(uintptr_t)getpagesize();
}

/*
 * Whether a range below the stack's top lies within one mapping. It cannot grow in place across the
 * stack, so this call always fails: with EFAULT if the range spans several.
 */
static enum answer is_one_mapping(uintptr_t start, size_t length)
{
	syscall(SYS_mremap, start, length, stack_top(), 0L);
	if (errno == ENOMEM)
		return YES;
	return errno == EFAULT ? NO : UNKNOWN;
}

/* Both operations bring the word's page in, and change nothing. */
static bool page_allows(uintptr_t page, bool writable)
{
	static uint32_t nobody_waits;

	if (writable)
		return syscall(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0L, page,
			       FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
	return syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &nobody_waits, 0) >= 0 ||
	       errno == EAGAIN;
}

/*
 * For older kernels: finds each mapping's end by bisection, and tries its first page. Never says
 * NO.
 */
static enum answer probe_each_mapping(uintptr_t start, uintptr_t end, bool writable)
{
	size_t page = (size_t)getpagesize();

	end = align_up(end, page);
	if (end > stack_top() || end < start)
		return UNKNOWN;
	for (start -= start % page; start < end;) {
		size_t fits = 0, too_many = (end - start) / page + 1;

		for (size_t pages = too_many - 1; pages > fits; pages = (fits + too_many) / 2) {
			enum answer answer = is_one_mapping(start, pages * page);

			if (answer == UNKNOWN)
				return UNKNOWN;
			*(answer == YES ? &fits : &too_many) = pages;
		}
		if (!fits || !page_allows(start, writable))
			return UNKNOWN;
		start += fits * page;
	}
	return YES;
}

bool memory_is_mapped(uintptr_t start, size_t length, bool writable)
{
	int fd = sys_open("/proc/thread-self/maps", O_RDONLY);

	/* Without /proc, missing rights show only at the access. */
	if (fd < 0) {
		uintptr_t offset = start % (uintptr_t)getpagesize();

		return !syscall(SYS_msync, start - offset, length + offset, MS_ASYNC);
	}

	enum answer answer = query_each_mapping(fd, start, start + length, writable);
	if (answer == UNKNOWN)
		answer = probe_each_mapping(start, start + length, writable);

	/* The listing takes time for every mapping of the process, so it comes last. */
	bool mapped = answer == UNKNOWN
			      ? read_listing(fd, start, start + length, writable ? 'w' : 'r')
			      : answer;

	fd_close(fd);
	return mapped;
}

bool memory_is_private(uintptr_t start, size_t length)
{
	struct mapping mapping;

	if (memory_find_mapping(start, &mapping) && length <= mapping.end - start)
		return !mapping.shared;

	int fd = sys_open("/proc/thread-self/maps", O_RDONLY);
	bool is_private = read_listing(fd, start, start + length, 'p');

	fd_close(fd);
	return is_private;
}

bool memory_find_mapping(uintptr_t address, struct mapping *mapping)
{
	int fd = sys_open("/proc/thread-self/maps", O_RDONLY);
	struct map_query query = { .size = sizeof(query), .address = address };
	bool found = !ioctl(fd, MAP_QUERY, &query);

	*mapping = (struct mapping){ query.start, query.end, query.rights & MAP_IS_SHARED };
	fd_close(fd);
	return found;
}
