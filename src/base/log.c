/* Writes lines to stderr or a file, limits how often each place speaks, and notes findings. */
#include "base/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"
#include "base/whoami.h"

#define MAX_LINE_BYTES 640
#define MAX_SUFFIX_BYTES 192
#define ASCII_DELETE 0x7f
#define LINES_PER_WINDOW 10
#define WINDOW (5 * SECOND)
#define REMEMBERED_LINES 256
/* Of FNV-1a. */
#define HASH_PRIME 0x100000001b3

bool explaining, checking, strict;
static void (*diverted)(const char *line);
static const char *log_path;

struct log_site log_always, log_never;
static struct finding_options findings = { .kinds = ALL_FINDINGS };
static pid_t found_by; /* a forked child does not answer for its parent's */

/* The latest lines, by their hashes. Atomic, and a race only miscounts. */
static struct repeat {
	uint64_t hash, times;
	nanos last;
} repeats[REMEMBERED_LINES];

void log_to_file(const char *path)
{
	log_path = path;
}

/* Opens the file each time, since a daemon closes every descriptor. Returns whether it could. */
static bool append(const char *path, const char *text, size_t length)
{
	int fd = path ? sys_open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY) : -1;
	bool written = fd >= 0 && sys_write(fd, text, length) == (ssize_t)length;

	fd_close(fd);
	return written;
}

/* Names from outside must not break the line or drive the terminal. Returns its length. */
static size_t make_printable(char *line)
{
	size_t length = 0;

	for (; line[length]; length++)
		if ((unsigned char)line[length] < ' ' || line[length] == ASCII_DELETE)
			line[length] = '?';
	return length;
}

/* Many processes share a log, and those of a parallel job share their stderr too. */
static void sign(char *end, size_t room)
{
	struct whoami self = whoami();
	char rank[32] = "";

	if (self.rank != NO_RANK)
		snprintf(rank, sizeof(rank), "rank %d on ", self.rank);
	snprintf(end, room, " [%s%s: %.32s, pid %d]", rank, self.host,
		 program_invocation_short_name, getpid());
}

/* Bypasses stdio, whose lock and buffers belong to the program. */
static void write_line(const char *text, const char *suffix, bool is_signed,
		       void (*take)(const char *line))
{
	static const char prefix[] = "urnic: ";
	char line[MAX_LINE_BYTES + MAX_SUFFIX_BYTES];
	size_t length = (size_t)snprintf(line, sizeof(line), "%s%s%s", prefix, text, suffix);

	if (!take && (is_signed || log_path))
		sign(line + length, sizeof(line) - length);
	length = make_printable(line);
	if (take) {
		take(line + sizeof(prefix) - 1);
	} else {
		line[length++] = '\n';
		if (!append(log_path, line, length))
			sys_write(STDERR_FILENO, line, length);
	}
}

#define FORMAT(text, format)                                  \
	({                                                    \
		va_list args_;                                \
		va_start(args_, format);                      \
		vsnprintf(text, sizeof(text), format, args_); \
		va_end(args_);                                \
	})

void log_line(const char *format, ...)
{
	char text[MAX_LINE_BYTES];
	int saved_errno = errno;

	FORMAT(text, format);
	write_line(text, "", false, NULL);
	errno = saved_errno;
}

static void write_within_limit(struct log_site *site, const char *text, const char *suffix)
{
	nanos now = sys_now();

	if (now > load_relaxed(&site->window_start) + WINDOW) {
		store_relaxed(&site->window_start, now);
		store_relaxed(&site->lines, 0);
	}

	uint32_t lines = site == &log_always ? 0 : atomic_add(&site->lines, 1);

	if (lines <= LINES_PER_WINDOW)
		write_line(text,
			   lines == LINES_PER_WINDOW ? " (more like this are hidden for 5 s)"
						     : suffix,
			   explaining || checking, diverted);
}

/* How often this line has come now, with no long pause between. */
static uint64_t count_repeat(const char *text)
{
	uint64_t hash = (uint64_t)getpid();
	nanos now = sys_now();

	for (; *text; text++)
		hash = (hash ^ (unsigned char)*text) * HASH_PRIME;

	struct repeat *repeat = &repeats[(hash >> 32) % REMEMBERED_LINES];
	bool is_same = atomic_swap(&repeat->hash, hash) == hash;

	if (atomic_swap(&repeat->last, now) + WINDOW < now || !is_same)
		store_relaxed(&repeat->times, 0);
	return atomic_add(&repeat->times, 1);
}

static bool is_power_of_ten(uint64_t number)
{
	while (number && number % 10 == 0)
		number /= 10;
	return number == 1;
}

void log_limited(struct log_site *site, const char *format, ...)
{
	char text[MAX_LINE_BYTES], suffix[48] = "";
	int saved_errno = errno;

	FORMAT(text, format);

	/* The agent speaks to ever new programs, so each of them counts for itself. */
	uint64_t times = diverted ? 1 : count_repeat(text);

	if (times > 1 && is_power_of_ten(times))
		snprintf(suffix, sizeof(suffix), " (%llu times so far)", (unsigned long long)times);
	if (is_power_of_ten(times))
		write_within_limit(site, text, suffix);
	errno = saved_errno;
}

void log_divert_limited(void (*take)(const char *line))
{
	diverted = take;
}

void log_choose_findings(struct finding_options options)
{
	findings = options;
}

/* If the file is gone, so is the job that it was for. */
static void leave_mark(char mark)
{
	int saved_errno = errno;
	int fd = findings.file ? sys_open(findings.file, O_WRONLY | O_APPEND) : -1;

	if (fd >= 0)
		sys_write(fd, &mark, 1);
	fd_close(fd);
	errno = saved_errno;
}

void log_note_use(void)
{
	static bool noted;

	if (!load_relaxed(&noted) && !atomic_swap(&noted, true))
		leave_mark(MARK_OF_USE);
}

bool log_finding(struct log_site *site, enum finding_kind kind, const char *format, ...)
{
	char text[MAX_LINE_BYTES], line[MAX_LINE_BYTES];
	int saved_errno = errno;

	FORMAT(text, format);

	bool is_wanted = checking && findings.kinds >> kind & 1 &&
			 !is_suppressed(findings.suppressions, kind, text);

	if (is_wanted && findings.exit_status && atomic_swap(&found_by, getpid()) != getpid())
		leave_mark(MARK_OF_FINDING);
	if (is_wanted && site != &log_never) {
		snprintf(line, sizeof(line), "check: %.*s", MAX_LINE_BYTES - 8, text);
		write_within_limit(site, line, "");
	}
	errno = saved_errno;
	return is_wanted;
}

/* glibc lets an exit handler call exit(). The rest of them still run, and stdio is flushed. */
void log_exit_on_findings(int status, void *unused)
{
	(void)status;
	(void)unused;
	if (findings.exit_status && load_relaxed(&found_by) == getpid())
		exit(findings.exit_status);
}
