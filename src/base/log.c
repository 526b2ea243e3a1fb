/* Writes lines to stderr, and limits how often each place speaks. */
#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"

#define MAX_LINE_BYTES 640
#define ASCII_DELETE 0x7f
#define LINES_PER_WINDOW 10
#define WINDOW (5 * SECOND)

bool explaining, checking, strict;
static void (*diverted)(const char *line);

/* Bypasses stdio, whose lock and buffers belong to the program. */
static void write_line(const char *format, va_list args, const char *suffix,
		       void (*take)(const char *line))
{
	static const char prefix[] = "urnic: ";
	char line[MAX_LINE_BYTES];
	size_t capacity = sizeof(line) - strlen(suffix) - 1;
	size_t length = sizeof(prefix) - 1;
	int saved_errno = errno;

	memcpy(line, prefix, length);
	vsnprintf(line + length, capacity - length, format, args);
	/* Names from outside must not break the line or drive the terminal. */
	for (; line[length]; length++)
		if ((unsigned char)line[length] < ' ' || line[length] == ASCII_DELETE)
			line[length] = '?';
	length += snprintf(line + length, sizeof(line) - length, "%s\n", suffix);
	if (take) {
		line[length - 1] = '\0';
		take(line + sizeof(prefix) - 1);
	} else {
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

bool log_finding(enum finding_kind kind)
{
	return checking && kind < FINDING_KINDS;
}
