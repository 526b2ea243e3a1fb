/* Reads the parts of a trace, and turns their ticks into times. */
#include "cli/trace/parts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "base/trace.h"

struct opened_part {
	struct trace_header header;
	char name[NAME_MAX + 1];
};

/* A process that has only just started has no header yet. */
static bool read_header(int directory, const char *name, struct trace_header *header)
{
	int fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	struct stat status;
	bool ok = fd >= 0 && !fstat(fd, &status) &&
		  pread(fd, header, sizeof(*header), 0) == sizeof(*header) &&
		  header->magic == TRACE_MAGIC && header->block_count &&
		  (size_t)status.st_size ==
			  (header->block_count + (size_t)1) * sizeof(struct trace_block);

	fd_close(fd);
	header->command[sizeof(header->command) - 1] = '\0';
	header->whoami.host[sizeof(header->whoami.host) - 1] = '\0';
	return ok;
}

static int by_host_and_pid(const void *one, const void *other)
{
	const struct trace_header *first = one, *second = other;
	int hosts = strverscmp(first->whoami.host, second->whoami.host);

	return hosts ? hosts : first->pid - second->pid;
}

/* Returns 0 or an errno. */
static int list_parts(DIR *directory, struct opened_part **parts, uint32_t *count)
{
	for (const struct dirent *entry; (entry = readdir(directory));) {
		struct opened_part part = { 0 };

		if (!read_header(dirfd(directory), entry->d_name, &part.header))
			continue;

		struct opened_part *more = reallocarray(*parts, *count + 1, sizeof(*more));

		if (!more)
			return ENOMEM;
		memcpy(part.name, entry->d_name, strlen(entry->d_name));
		more[(*count)++] = part;
		*parts = more;
	}
	if (*count)
		qsort(*parts, *count, sizeof(**parts), by_host_and_pid);
	return 0;
}

/* From ticks to the wall's clock. */
struct scale {
	uint64_t ticks;
	nanos time;
	double nanos_per_tick;
};

static bool share_clock(const struct trace_header *one, const struct trace_header *other)
{
	return !memcmp(one->boot_id, other->boot_id, BOOT_ID_SIZE) &&
	       one->by_cycles == other->by_cycles;
}

/* All parts of one machine get the same scale, from the two moments that lie farthest apart. */
static struct scale find_scale(const struct recording *recording, const struct trace_header *own,
			       const struct trace_header *present)
{
	const struct trace_header *earliest = own;
	struct trace_moment last = share_clock(own, present) ? present->latest : own->latest;

	for (uint32_t i = 0; i < recording->part_count; i++) {
		const struct trace_header *other = &recording->parts[i].header;

		if (share_clock(own, other) && other->first.ticks < earliest->first.ticks)
			earliest = other;
		if (share_clock(own, other) && other->latest.ticks > last.ticks)
			last = other->latest;
	}

	struct trace_moment first = earliest->first;
	bool has_rate = own->by_cycles && last.ticks > first.ticks && last.time > first.time;

	return (struct scale){ .ticks = first.ticks,
			       .time = first.time + earliest->wall_offset,
			       .nanos_per_tick =
				       has_rate ? (double)(last.time - first.time) /
							  (double)(last.ticks - first.ticks)
						: 1 };
}

static void add_block(struct recording *recording, uint32_t index, const struct trace_block *block,
		      const struct scale *scale)
{
	struct part *part = &recording->parts[index];

	for (uint32_t i = 0; i < MIN(block->count, TRACE_BLOCK_EVENTS); i++) {
		struct stamped_event stamped = { .event = block->events[i],
						 .part = index,
						 .order = (uint32_t)recording->event_count,
						 .kind = block->events[i].subject >>
							 TRACE_KIND_SHIFT };
		double since = (double)(stamped.event.ticks - scale->ticks) * scale->nanos_per_tick;

		if (stamped.kind >= TRACE_KINDS || stamped.event.ticks < scale->ticks ||
		    since >= (double)INT64_MAX)
			continue;
		stamped.event.subject &= (1U << TRACE_KIND_SHIFT) - 1;
		stamped.time = scale->time - recording->began + (nanos)since + 1;
		part->kept_from = MIN(part->kept_from, stamped.time);
		recording->end = MAX(recording->end, stamped.time);
		recording->events[recording->event_count++] = stamped;
	}
}

static bool read_block(int fd, uint64_t serial, uint32_t block_count, struct trace_block *block)
{
	off_t place = (off_t)((1 + serial % block_count) * sizeof(*block));
	uint64_t later = 0;

	/* A process that runs may take the block over meanwhile. */
	return pread(fd, block, sizeof(*block), place) == sizeof(*block) &&
	       block->serial == serial &&
	       pread(fd, &later, sizeof(later), place) == sizeof(later) && later == serial;
}

static uint64_t blocks_kept(const struct trace_header *header)
{
	return MIN(header->last_serial, header->block_count);
}

static void add_part(struct recording *recording, uint32_t index, int fd, const struct scale *scale)
{
	struct trace_header *header = &recording->parts[index].header;
	struct trace_block block;

	for (uint64_t left = blocks_kept(header); left--;)
		if (read_block(fd, header->last_serial - left, header->block_count, &block))
			add_block(recording, index, &block, scale);
		else if (block.serial > header->last_serial)
			header->dropped += TRACE_BLOCK_EVENTS;
	recording->dropped += header->dropped;
}

static int by_qp_and_time(const void *one, const void *other)
{
	const struct stamped_event *first = one, *second = other;

	if (first->event.subject != second->event.subject)
		return first->event.subject < second->event.subject ? -1 : 1;
	if (first->time != second->time)
		return first->time < second->time ? -1 : 1;
	return first->order < second->order ? -1 : 1;
}

static int read_events(struct recording *recording, int directory, const struct opened_part *opened)
{
	struct trace_header present = { 0 };
	size_t room = 1;

	trace_read_clock(&present);
	recording->began = recording->part_count ? NEVER : present.first.time + present.wall_offset;
	for (uint32_t i = 0; i < recording->part_count; i++) {
		const struct trace_header *header = &recording->parts[i].header;

		room += blocks_kept(header) * TRACE_BLOCK_EVENTS;
		recording->began = MIN(recording->began, header->first.time + header->wall_offset);
	}
	recording->events = calloc(room, sizeof(*recording->events));
	if (!recording->events)
		return ENOMEM;
	for (uint32_t i = 0; opened && i < recording->part_count; i++) {
		struct scale scale = find_scale(recording, &recording->parts[i].header, &present);
		int fd = openat(directory, opened[i].name, O_RDONLY | O_CLOEXEC);
		size_t first = recording->event_count;

		if (fd < 0)
			return errno;
		add_part(recording, i, fd, &scale);
		fd_close(fd);
		qsort(recording->events + first, recording->event_count - first,
		      sizeof(*recording->events), by_qp_and_time);
	}
	return 0;
}

int recording_read(struct recording *recording, const char *directory)
{
	DIR *parts = opendir(directory);
	struct opened_part *opened = NULL;
	uint32_t count = 0;

	*recording = (struct recording){ 0 };
	if (!parts)
		return errno;

	int err = list_parts(parts, &opened, &count);

	recording->parts = err ? NULL : calloc(count + 1, sizeof(*recording->parts));
	for (; recording->parts && recording->part_count < count; recording->part_count++)
		recording->parts[recording->part_count] =
			(struct part){ .header = opened[recording->part_count].header,
				       .kept_from = NEVER };
	err = recording->parts ? read_events(recording, dirfd(parts), opened) : ENOMEM;
	free(opened);
	closedir(parts);
	return err;
}

void recording_free(struct recording *recording)
{
	free(recording->parts);
	free(recording->events);
}
