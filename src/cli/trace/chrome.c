/* Writes the JSON of a trace, with one event on each line. */
#include "cli/trace/chrome.h"

#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "base/sys.h"

#define SIGNATURE "\"otherData\":{\"version\":\"urnic "
#define ASCII_DELETE 0x7f
#define LAST_CODE_POINT 0x10ffff
/* Above every pid, since a reader takes a row that has a process's number for its main thread. */
#define FIRST_TID 10000000

/* How many bytes the character has; 0 unless it is sound UTF-8, and beyond ASCII. */
static size_t wide_length(const char *text)
{
	static locale_t utf8;
	wchar_t wide = 0;

	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	if (!utf8)
		return 0;

	locale_t old = uselocale(utf8);
	size_t length = mbrtowc(&wide, text, strlen(text), &(mbstate_t){ 0 });

	uselocale(old);
	return wide > ASCII_DELETE && wide <= LAST_CODE_POINT && length <= strlen(text) ? length
											: 0;
}

/* A byte that is no part of a character stands for the one with its number. */
static void put_text(FILE *file, const char *text)
{
	putc_unlocked('"', file);
	while (*text) {
		unsigned char byte = (unsigned char)*text;
		size_t length = byte > ASCII_DELETE ? wide_length(text) : 0;

		if (length)
			fwrite(text, length, 1, file);
		else if (byte < ' ' || byte >= ASCII_DELETE || byte == '"' || byte == '\\')
			fprintf(file, "\\u%04x", byte);
		else
			putc_unlocked(byte, file);
		text += MAX(length, 1);
	}
	putc_unlocked('"', file);
}

static void put_time(FILE *file, const char *name, nanos time)
{
	fprintf(file, ",\"%s\":%" PRIu64 ".%03u", name, time / MICROSECOND,
		(unsigned int)(time % MICROSECOND));
}

static void open_event(struct chrome *chrome, char phase, struct row row, const char *category,
		       const char *name)
{
	fprintf(chrome->file, "%s\n{\"ph\":\"%c\",\"pid\":%u,\"tid\":%u,\"cat\":\"%s\",\"name\":",
		chrome->has_events ? "," : "", phase, row.pid, row.tid, category);
	put_text(chrome->file, name);
	chrome->has_events = true;
}

static void open_argument(struct chrome *chrome, const char *name)
{
	fprintf(chrome->file, "%s\"%s\":", chrome->has_arguments ? "," : ",\"args\":{", name);
	chrome->has_arguments = true;
}

void chrome_number(struct chrome *chrome, const char *name, int64_t value)
{
	open_argument(chrome, name);
	fprintf(chrome->file, "%" PRId64, value);
}

void chrome_text(struct chrome *chrome, const char *name, const char *format, ...)
{
	char text[256];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	open_argument(chrome, name);
	put_text(chrome->file, text);
}

void chrome_close(struct chrome *chrome)
{
	fputs(chrome->has_arguments ? "}}" : "}", chrome->file);
	chrome->has_arguments = false;
}

static void describe(struct chrome *chrome, struct row row, const char *name)
{
	open_event(chrome, 'M', row, "__metadata", row.tid ? "thread_name" : "process_name");
	chrome_text(chrome, "name", "%s", name);
	chrome_close(chrome);
	open_event(chrome, 'M', row, "__metadata",
		   row.tid ? "thread_sort_index" : "process_sort_index");
	chrome_number(chrome, "sort_index", chrome->last_tid - FIRST_TID);
	chrome_close(chrome);
}

void chrome_process(struct chrome *chrome, uint32_t pid, const char *name)
{
	describe(chrome, (struct row){ .pid = pid }, name);
}

struct row chrome_row(struct chrome *chrome, uint32_t pid, const char *name)
{
	struct row row = { .pid = pid, .tid = ++chrome->last_tid };

	describe(chrome, row, name);
	return row;
}

void chrome_slice(struct chrome *chrome, struct row row, const char *category, const char *name,
		  nanos from, nanos to)
{
	open_event(chrome, 'X', row, category, name);
	put_time(chrome->file, "ts", from);
	put_time(chrome->file, "dur", to - from);
}

void chrome_mark(struct chrome *chrome, struct row row, const char *category, const char *name,
		 nanos time)
{
	open_event(chrome, 'i', row, category, name);
	put_time(chrome->file, "ts", time);
	fputs(",\"s\":\"t\"", chrome->file);
}

void chrome_arrow(struct chrome *chrome, struct row row, nanos time, size_t id, bool is_head)
{
	open_event(chrome, is_head ? 'f' : 's', row, "message", "message");
	put_time(chrome->file, "ts", time);
	fprintf(chrome->file, ",\"id\":%zu%s}", id, is_head ? ",\"bp\":\"e\"" : "");
}

void chrome_begin(struct chrome *chrome, FILE *file)
{
	*chrome = (struct chrome){ .file = file, .last_tid = FIRST_TID };
	fputs("{\"traceEvents\":[", file);
}

void chrome_end(struct chrome *chrome, uint64_t dropped, nanos began)
{
	fprintf(chrome->file,
		"\n],\"displayTimeUnit\":\"ns\"," SIGNATURE URNIC_VERSION
		"\",\"dropped_events\":%" PRIu64 ",\"began_unix_us\":%" PRIu64 "}}\n",
		dropped, began / MICROSECOND);
}

bool chrome_wrote(const char *path, off_t size)
{
	char tail[256];
	int fd = sys_open(path, O_RDONLY | O_NONBLOCK);
	ssize_t got = pread(fd, tail, sizeof(tail), MAX(size - (off_t)sizeof(tail), 0));

	fd_close(fd);
	return got > 0 && memmem(tail, (size_t)got, SIGNATURE, strlen(SIGNATURE));
}
