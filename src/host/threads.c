/* Reads each thread's state and system call, and the descriptors that such a call waits for. */
#include "host/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "base/sys.h"

#define EVENTFD_FIELD "eventfd-id:"
/* Keeps the ids of eventfds apart from the numbers of inodes. */
#define EVENTFD_BIT (1ULL << 63)

/* The ids of urnic's threads; atomic. One that finds no room counts as the program's. */
static uint32_t own_threads[64];

void threads_note_own(bool begins)
{
	uint32_t self = (uint32_t)syscall(SYS_gettid);

	for (size_t i = 0; i < ARRAY_SIZE(own_threads); i++)
		if (__sync_bool_compare_and_swap(&own_threads[i], begins ? 0 : self,
						 begins ? self : 0))
			return;
}

void threads_forget_own(void)
{
	memset(own_threads, 0, sizeof(own_threads));
}

static bool is_own(long thread)
{
	for (size_t i = 0; i < ARRAY_SIZE(own_threads); i++)
		if (load_relaxed(&own_threads[i]) == thread)
			return true;
	return false;
}

/* A number that a descriptor shares with its duplicates, or 0. All eventfds have one inode. */
static uint64_t identify(int fd)
{
	char path[64], text[512] = "";
	struct stat status;

	if (syscall(SYS_fstat, fd, &status))
		return 0;
	if (status.st_mode & S_IFMT)
		return S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) ? status.st_ino : 0;
	snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%d", fd);
	sys_read_file(path, text, sizeof(text));

	const char *id = strstr(text, EVENTFD_FIELD);

	return id ? strtoull(id + strlen(EVENTFD_FIELD), NULL, 10) | EVENTFD_BIT : 0;
}

bool threads_await_file(const struct thread_survey *survey, int fd)
{
	uint64_t file = fd >= 0 && survey->file_count ? identify(fd) : 0;

	for (uint32_t i = 0; file && i < survey->file_count; i++)
		if (survey->files[i] == file)
			return true;
	return false;
}

/* Sockets and pipes have a type of file, and an epoll set has none. */
static bool may_be_epoll(int fd)
{
	struct stat status;

	return !syscall(SYS_fstat, fd, &status) && !(status.st_mode & S_IFMT);
}

static void add(struct thread_survey *survey, long fd)
{
	if (fd < 0 || fd >= MAX_AWAITED_FD || threads_await(survey, (int)fd))
		return;
	survey->awaited[fd / 64] |= 1ULL << fd % 64;
	if (survey->file_count < ARRAY_SIZE(survey->files))
		survey->files[survey->file_count++] = identify((int)fd);
	if (survey->nested_count < ARRAY_SIZE(survey->nested) && may_be_epoll((int)fd))
		survey->nested[survey->nested_count++] = (int)fd;
}

/* A member's line is like "tfd: 5 events: 19 data: 5". */
static void add_member(struct thread_survey *survey, const char *line)
{
	const char *events = strstr(line, "events:");

	if (strncmp(line, "tfd:", strlen("tfd:")) != 0 || !events)
		return;

	long fd = strtol(line + strlen("tfd:"), NULL, 10);
	unsigned long wanted = strtoul(events + strlen("events:"), NULL, 16);

	if (wanted & POLLIN)
		add(survey, fd);
	else if (wanted & EPOLLONESHOT && fd >= 0 && fd < MAX_AWAITED_FD)
		survey->muted[fd / 64] |= 1ULL << fd % 64;
}

static void add_members(struct thread_survey *survey, int epoll)
{
	char text[4096];
	size_t kept = 0;

	snprintf(text, sizeof(text), "/proc/thread-self/fdinfo/%d", epoll);

	int fd = sys_open(text, O_RDONLY);

	for (ssize_t got; (got = sys_read(fd, text + kept, sizeof(text) - 1 - kept)) > 0;) {
		char *line = text;

		text[kept + (size_t)got] = '\0';
		for (char *end; (end = strchr(line, '\n')); line = end + 1) {
			*end = '\0';
			add_member(survey, line);
		}
		kept = strlen(line);
		memmove(text, line, kept);
	}
	fd_close(fd);
}

/* By /proc, since the thread may have woken and freed that memory. Returns how much it got. */
static size_t read_memory(int memory, uint64_t address, void *to, size_t size)
{
	long got = syscall(SYS_pread64, memory, to, size, address);

	return got < 0 ? 0 : (size_t)got;
}

static void add_polled(struct thread_survey *survey, int memory, uint64_t address, uint64_t count)
{
	struct pollfd some[256];

	for (size_t done = 0, got = 1; done < MIN(count, MAX_AWAITED_FD) && got; done += got) {
		got = read_memory(memory, address + done * sizeof(*some), some,
				  MIN(count - done, ARRAY_SIZE(some)) * sizeof(*some)) /
		      sizeof(*some);
		for (size_t i = 0; i < got; i++)
			if (some[i].events & (POLLIN | POLLRDNORM))
				add(survey, some[i].fd);
	}
}

static void add_selected(struct thread_survey *survey, int memory, uint64_t address, uint32_t count)
{
	uint8_t bits[4096];
	size_t got = read_memory(memory, address, bits, MIN(count / 8 + 1, sizeof(bits)));

	for (size_t fd = 0; fd < MIN(count, got * 8); fd++)
		if (bits[fd / 8] >> fd % 8 & 1)
			add(survey, (long)fd);
}

/* The text has the call's number, and then its arguments. */
static void add_call(struct thread_survey *survey, int memory, char *text)
{
	long call = strtol(text, &text, 10);
	uint64_t first = strtoull(text, &text, 16), second = strtoull(text, NULL, 16);

	switch (call) {
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		add_polled(survey, memory, first, (uint32_t)second);
		break;
#ifdef SYS_select
	case SYS_select:
#endif
	case SYS_pselect6:
		add_selected(survey, memory, second, (uint32_t)first);
		break;
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
#ifdef SYS_epoll_pwait2
	case SYS_epoll_pwait2:
#endif
	case SYS_epoll_pwait:
		add(survey, (int)first);
		break;
	default:
		break;
	}
}

static void add_thread(struct thread_survey *survey, int memory, long thread)
{
	char path[64], text[256];

	snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", thread);
	sys_read_file(path, text, sizeof(text));

	/* It begins "ID (NAME) STATE", and only numbers follow. */
	const char *state = strrchr(text, ')');

	if (!state || thread == syscall(SYS_gettid))
		return;

	bool runs = !strncmp(state, ") R", 3) || !strncmp(state, ") D", 3);

	if (is_own(thread)) {
		survey->ours_run |= runs;
		return;
	}
	survey->program_runs |= runs;
	snprintf(path, sizeof(path), "/proc/self/task/%ld/syscall", thread);
	if (!runs && sys_read_file(path, text, sizeof(text)) > 0 && *text >= '0' && *text <= '9')
		add_call(survey, memory, text);
}

void threads_survey(struct thread_survey *survey)
{
	int tasks = sys_open("/proc/self/task", O_RDONLY | O_DIRECTORY);
	int memory = fd_private(sys_open("/proc/thread-self/mem", O_RDONLY));
	struct dirent64 room[8];

	for (long got; (got = syscall(SYS_getdents64, tasks, room, sizeof(room))) > 0;) {
		for (long at = 0; at < got;) {
			const struct dirent64 *entry = (const void *)((const char *)room + at);

			if (*entry->d_name != '.')
				add_thread(survey, memory, strtol(entry->d_name, NULL, 10));
			at += entry->d_reclen;
		}
	}
	while (survey->nested_count)
		add_members(survey, survey->nested[--survey->nested_count]);
	fd_close(memory);
	fd_close(tasks);
}
