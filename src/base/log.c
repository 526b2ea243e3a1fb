/* Writes lines to stderr or a file, limits how often each place speaks, and notes findings. */
#include "base/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

#define MAX_LINE_BYTES 640
#define MAX_SUFFIX_BYTES 96
#define ASCII_DELETE 0x7f
#define LINES_PER_WINDOW 10
#define WINDOW (5 * SECOND)

bool explaining, checking, strict;
static void (*diverted)(const char *line);
static const char *log_path;

static struct {
	uint32_t kinds;
	int exit_status;
	const char *file;
	pid_t found_by; /* a forked child does not answer for its parent's */
} findings = { ALL_FINDINGS };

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

/* Bypasses stdio, whose lock and buffers belong to the program. */
static void write_line(const char *format, va_list args, const char *suffix,
		       void (*take)(const char *line))
{
	static const char prefix[] = "urnic: ";
	char line[MAX_LINE_BYTES + MAX_SUFFIX_BYTES];
	size_t length = sizeof(prefix) - 1;
	int saved_errno = errno;

	memcpy(line, prefix, length);
	vsnprintf(line + length, MAX_LINE_BYTES - length, format, args);
	length = strlen(line);
	/* Many processes share a log. */
	if (log_path)
		snprintf(line + length, MAX_SUFFIX_BYTES, "%s [%.32s, pid %d]", suffix,
			 program_invocation_short_name, getpid());
	else
		snprintf(line + length, MAX_SUFFIX_BYTES, "%s", suffix);
	length = make_printable(line);
	if (take) {
		take(line + sizeof(prefix) - 1);
	} else {
		line[length++] = '\n';
		if (!append(log_path, line, length))
			sys_write(STDERR_FILENO, line, length);
	}
	errno = saved_errno;
}

void log_line(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	write_line(format, args, "", NULL);
	va_end(args);
}

void log_limited(struct log_site *site, const char *format, ...)
{
	nanos now = sys_now();
	va_list args;

	if (now - load_relaxed(&site->window_start) > WINDOW) {
		store_relaxed(&site->window_start, now);
		store_relaxed(&site->lines, 0);
	}
	uint32_t lines = atomic_add(&site->lines, 1);
	if (lines > LINES_PER_WINDOW)
		return;

	va_start(args, format);
	write_line(format, args,
		   lines == LINES_PER_WINDOW ? " (more like this are hidden for 5 s)" : "",
		   diverted);
	va_end(args);
}

void log_divert_limited(void (*take)(const char *line))
{
	diverted = take;
}

void log_choose_findings(uint32_t kinds, int exit_status, const char *file)
{
	findings.kinds = kinds;
	findings.exit_status = exit_status;
	findings.file = file;
}

bool log_finding(enum finding_kind kind)
{
	if (!checking || !(findings.kinds >> kind & 1))
		return false;
	if (findings.exit_status && atomic_swap(&findings.found_by, getpid()) != getpid()) {
		int saved_errno = errno;
		/* If the file is gone, so is the job that it was for. */
		int fd = findings.file ? sys_open(findings.file, O_WRONLY | O_APPEND) : -1;

		sys_write(fd, "\n", 1);
		fd_close(fd);
		errno = saved_errno;
	}
	return true;
}

/* glibc lets an exit handler call exit(). The rest of them still run, and stdio is flushed. */
void log_exit_on_findings(int status, void *unused)
{
	(void)status;
	(void)unused;
	if (findings.exit_status && load_relaxed(&findings.found_by) == getpid())
		exit(findings.exit_status);
}
