/* Finds out what is mapped, by the fastest way that the running kernel offers. */
#include "host/memory_map.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "base/sys.h"

/* PROCMAP_QUERY, which came with Linux 6.11. */
struct map_query {
	uint64_t size, flags, address;
	uint64_t start, end, rights;
	uint64_t page_size, offset, inode;
	uint64_t unused[4];
};
#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_READABLE 1
#define MAP_WRITABLE 2
#define MAP_IS_SHARED 8
#define MAP_QUERY_OR_NEXT 0x10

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

/* The listing of the mappings as text, one at a time. */
struct listing {
	int fd;
	size_t at, size;
	char block[2048];
	char line[256]; /* the start of the last one */
	char *name;	/* in that line */
};

/* Shared memory has a name there too, though no file system has it. */
static bool names_a_file(const char *name)
{
	static const char *const stems[] = { "/dev/zero",      "/SYSV",	   "/memfd:",
					     "/anon_hugepage", "/dmabuf:", "/secretmem" };

	for (size_t i = 0; i < ARRAY_SIZE(stems); i++)
		if (!strncmp(name, stems[i], strlen(stems[i])))
			return false;
	return *name == '/';
}

/* A line is "start-end rwxp offset major:minor inode name". */
static void parse_line(struct listing *listing, struct mapping *mapping)
{
	char *rest;

	*mapping =
		(struct mapping){ .start = strtoull(listing->line, &rest, 16), .described = true };
	mapping->end = strtoull(rest + 1, &rest, 16);
	mapping->readable = rest[1] == 'r';
	mapping->writable = rest[2] == 'w';
	mapping->shared = rest[4] == 's';
	mapping->offset = strtoull(rest + strlen(" rwxp"), &rest, 16);
	mapping->inode = strtoull(strchrnul(strchrnul(rest, ':'), ' '), &rest, 10);
	listing->name = rest + strspn(rest, " ");
}

/* Reads on to the next mapping that ends after `address`. Returns false at the end. */
static bool read_mapping(struct listing *listing, uintptr_t address, struct mapping *mapping)
{
	for (size_t kept = 0;;) {
		if (listing->at == listing->size) {
			ssize_t size =
				sys_read(listing->fd, listing->block, sizeof(listing->block));

			if (size <= 0)
				return false;
			listing->at = 0;
			listing->size = (size_t)size;
		}

		char letter = listing->block[listing->at++];

		if (letter != '\n') {
			if (kept < sizeof(listing->line) - 1)
				listing->line[kept++] = letter;
			continue;
		}
		listing->line[kept] = '\0';
		kept = 0;
		parse_line(listing, mapping);
		if (mapping->end > address)
			return true;
	}
}

/* Whether the range has no hole, and each of its mappings passes the test. */
static bool all_in_listing(int fd, uintptr_t at, uintptr_t end,
			   bool (*test)(const struct mapping *mapping))
{
	struct listing listing = { .fd = fd };

	for (struct mapping mapping; at < end; at = mapping.end)
		if (!read_mapping(&listing, at, &mapping) || mapping.start > at || !test(&mapping))
			return false;
	return true;
}

static bool is_readable(const struct mapping *mapping)
{
	return mapping->readable;
}

static bool is_writable(const struct mapping *mapping)
{
	return mapping->writable;
}

static bool is_private(const struct mapping *mapping)
{
	return !mapping->shared;
}

static int open_maps(void)
{
	return sys_open("/proc/thread-self/maps", O_RDONLY);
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

/* How many bytes from `start` to `end` lie in one mapping, by bisection. 0 if that is not known. */
static size_t probe_length(uintptr_t start, uintptr_t end)
{
	size_t page = (size_t)getpagesize(), fits = 0, too_many = (end - start) / page + 1;

	for (size_t pages = too_many - 1; pages > fits; pages = (fits + too_many) / 2) {
		enum answer answer = is_one_mapping(start, pages * page);

		if (answer == UNKNOWN)
			return 0;
		*(answer == YES ? &fits : &too_many) = pages;
	}
	return fits * page;
}

/* For older kernels: tries each mapping's first page. Never says NO. */
static enum answer probe_each_mapping(uintptr_t start, uintptr_t end, bool writable)
{
	size_t page = (size_t)getpagesize();

	end = align_up(end, page);
	if (end > stack_top() || end < start)
		return UNKNOWN;
	for (start -= start % page; start < end;) {
		size_t length = probe_length(start, end);

		if (!length || !page_allows(start, writable))
			return UNKNOWN;
		start += length;
	}
	return YES;
}

bool memory_is_mapped(uintptr_t start, size_t length, bool writable)
{
	int fd = open_maps();

	/* Without /proc, missing rights show only at the access. */
	if (fd < 0) {
		uintptr_t offset = start % (uintptr_t)getpagesize();

		return !syscall(SYS_msync, start - offset, length + offset, MS_ASYNC);
	}

	enum answer answer = query_each_mapping(fd, start, start + length, writable);
	if (answer == UNKNOWN)
		answer = probe_each_mapping(start, start + length, writable);

	/* The listing takes time for every mapping of the process, so it comes last. */
	bool mapped = answer == UNKNOWN ? all_in_listing(fd, start, start + length,
							 writable ? is_writable : is_readable)
					: answer;

	fd_close(fd);
	return mapped;
}

bool memory_is_private(uintptr_t start, size_t length)
{
	struct map_query query = { .size = sizeof(query), .address = start };
	int fd = open_maps();
	bool result = !ioctl(fd, MAP_QUERY, &query) && length <= query.end - start
			      ? !(query.rights & MAP_IS_SHARED)
			      : all_in_listing(fd, start, start + length, is_private);

	fd_close(fd);
	return result;
}

bool memory_has_files(uintptr_t start, size_t length)
{
	uintptr_t end = start + MIN(length, UINTPTR_MAX - start);
	struct listing listing = { .fd = open_maps() };
	struct mapping mapping;
	bool result = listing.fd >= 0;

	while (result && read_mapping(&listing, start, &mapping) && mapping.start < end)
		result = mapping.shared && names_a_file(listing.name);
	fd_close(listing.fd);
	return result;
}

/* It asks the file's directory, since the file may have been removed. */
static bool lies_on_disk(char *name)
{
	struct statfs system;

	strrchr(name, '/')[1] = '\0';
	return !syscall(SYS_statfs, name, &system) && system.f_type != TMPFS_MAGIC &&
	       system.f_type != HUGETLBFS_MAGIC && system.f_type != RAMFS_MAGIC;
}

bool memory_is_on_disk(uintptr_t start, size_t length)
{
	if (memory_is_private(start, length))
		return false;

	struct listing listing = { .fd = open_maps() };
	struct mapping mapping;
	bool result = false;

	while (!result && read_mapping(&listing, start, &mapping) && mapping.start < start + length)
		result = mapping.shared && names_a_file(listing.name) && lies_on_disk(listing.name);
	fd_close(listing.fd);
	return result;
}

static bool probe_mapping(uintptr_t start, uintptr_t end, struct mapping *mapping)
{
	size_t page = (size_t)getpagesize();

	while (start < end && syscall(SYS_msync, start, page, MS_ASYNC))
		start += page;
	if (start >= end)
		return false;

	size_t length = end <= stack_top() ? probe_length(start, end) : 0;

	*mapping = (struct mapping){ .start = start, .end = start + MAX(length, page) };
	return true;
}

bool memory_find_mapping(uintptr_t start, uintptr_t end, struct mapping *mapping)
{
	struct map_query query = { .size = sizeof(query),
				   .flags = MAP_QUERY_OR_NEXT,
				   .address = start };
	struct listing listing = { .fd = open_maps() };
	bool found = true;

	if (listing.fd < 0)
		return probe_mapping(start, end, mapping);
	if (ioctl(listing.fd, MAP_QUERY, &query))
		found = errno != ENOENT && read_mapping(&listing, start, mapping);
	else
		*mapping = (struct mapping){ .start = query.start,
					     .end = query.end,
					     .inode = query.inode,
					     .offset = query.offset,
					     .readable = query.rights & MAP_READABLE,
					     .writable = query.rights & MAP_WRITABLE,
					     .shared = query.rights & MAP_IS_SHARED,
					     .described = true };
	fd_close(listing.fd);
	return found && mapping->start < end;
}
