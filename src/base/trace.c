/* Makes this process's part of a trace, and hands out its blocks. */
#include "base/trace.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"

#define MEBIBYTE (1 << 20)
#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define BLOCKS_PER_CLOCK_READING 64
#define TRIES_FOR_A_MOMENT 5

bool tracing, trace_by_cycles;
THREAD_LOCAL struct trace_thread trace_thread;

/* The header, and then the ring. */
static struct trace_block *part;
static bool has_tried;

_Static_assert(sizeof(struct trace_header) <= sizeof(struct trace_block), "it fits in a block");

uint64_t trace_slow_ticks(void)
{
	return sys_now();
}

/* Of several tries, the one that was disturbed least. */
static struct trace_moment read_moment(int tries)
{
	struct trace_moment best = { 0 };

	for (uint64_t least = UINT64_MAX; tries--;) {
		uint64_t began = trace_ticks();
		nanos time = sys_now();
		uint64_t took = trace_ticks() - began;

		if (took < least)
			best = (struct trace_moment){ .ticks = began + took / 2, .time = time };
		least = MIN(least, took);
	}
	return best;
}

void trace_read_clock(struct trace_header *header)
{
	char source[16] = "";

	sys_read_file(CLOCK_SOURCE, source, sizeof(source));
	sys_read_file("/proc/sys/kernel/random/boot_id", header->boot_id, sizeof(header->boot_id));
	header->by_cycles = trace_by_cycles = !strcmp(source, "tsc\n");
	header->first = header->latest = read_moment(TRIES_FOR_A_MOMENT);
	header->wall_offset = sys_clock(CLOCK_REALTIME) - sys_now();
}

COLD struct trace_block *trace_take_block(void)
{
	struct trace_header *header = (struct trace_header *)part;
	uint64_t serial = atomic_add(&header->last_serial, 1);
	struct trace_block *block = &part[1 + serial % header->block_count];

	store_relaxed(&block->serial, serial);
	atomic_add(&header->dropped, atomic_swap(&block->count, 0));
	if (serial % BLOCKS_PER_CLOCK_READING == 0) {
		struct trace_moment now = read_moment(1);

		store_relaxed(&header->latest.ticks, now.ticks);
		store_relaxed(&header->latest.time, now.time);
	}
	trace_thread.block = block;
	trace_thread.serial = serial;
	return block;
}

COLD void trace_add_mark(enum trace_kind kind, struct trace_event event)
{
	event.ticks = trace_ticks();
	event.subject &= (1U << TRACE_KIND_SHIFT) - 1;
	trace_add(kind, event);
}

NOINLINE void trace_add_poll(uint32_t qpn, uint32_t position, bool is_receive)
{
	trace_add(TRACE_POLL, (struct trace_event){ .ticks = trace_ticks(),
						    .subject = qpn,
						    .number = position,
						    .detail = is_receive });
}

/* Returns a new file in the directory of the parts, or -1 with errno. */
static int create_part(const char *trace)
{
	char path[PATH_MAX + 64];
	struct stat status;
	int length = snprintf(path, sizeof(path), "%s" TRACE_PARTS_SUFFIX, trace);

	mkdir(path, 0700);
	if (lstat(path, &status))
		return -1;
	if (!S_ISDIR(status.st_mode) || (status.st_uid != geteuid() && geteuid()))
		return minus_one_with(EACCES);
	snprintf(path + length, sizeof(path) - (size_t)length, "/" TRACE_PART_PREFIX "%d-%llx",
		 getpid(), (unsigned long long)sys_random());
	return fd_private(sys_open(path, O_RDWR | O_CREAT | O_EXCL));
}

/*
 * The file gets its space now, since a full disk would otherwise be a SIGBUS. Its lock lasts as
 * long as the mapping, and tells that the process lives. Returns NULL with errno.
 */
static struct trace_block *map_part(int fd, size_t size)
{
	struct rlimit limit;

	/* Passing that limit would kill the program with SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return null_with(EFBIG);
	flock(fd, LOCK_SH);

	int err = posix_fallocate(fd, 0, (off_t)size);
	struct trace_block *blocks = err ? null_with(err) : sys_map(fd, size);

	if (!blocks)
		return NULL;
	syscall(SYS_madvise, blocks, size, MADV_DONTFORK);
	/* A page fault would cost more than all the events in that page. */
	for (size_t i = 0; i < size / sizeof(*blocks); i++)
		store_relaxed(&blocks[i].count, 0);
	return blocks;
}

static void describe(struct trace_header *header, size_t size)
{
	struct stat network = { 0 };

	stat("/proc/thread-self/ns/net", &network);
	header->block_count = (uint32_t)(size / sizeof(struct trace_block)) - 1;
	header->pid = getpid();
	header->network = network.st_ino;
	header->whoami = whoami();
	snprintf(header->command, sizeof(header->command), "%s", program_invocation_short_name);
	header->latest = read_moment(TRIES_FOR_A_MOMENT);
	store_release(&header->magic, TRACE_MAGIC);
}

/* The child gets a part of its own when it uses the device. */
static void in_child(void)
{
	tracing = has_tried = false;
	trace_thread = (struct trace_thread){ 0 };
}

static void hook_forks(void)
{
	pthread_atfork(NULL, NULL, in_child);
}

void trace_open(const char *trace, uint32_t mebibytes)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	size_t size = (size_t)mebibytes * MEBIBYTE;
	struct trace_header header = { 0 };

	if (!*trace || has_tried)
		return;
	has_tried = true;
	pthread_once(&once, hook_forks);
	trace_read_clock(&header);

	int fd = create_part(trace);

	part = fd < 0 ? NULL : map_part(fd, size);
	if (part)
		describe(memcpy(part, &header, sizeof(header)), size);
	else
		complain("cannot record a trace in %s" TRACE_PARTS_SUFFIX ": %s", trace,
			 strerrordesc_np(errno));
	fd_close(fd);
	store_release(&tracing, part != NULL);
}
