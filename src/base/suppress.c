/* Finds the library that a finding belongs to. */
#include "base/suppress.h"

#include <execinfo.h>
#include <string.h>

#include "base/loaded.h"

#define OFFSET_MARK "+0x"
#define MAX_FRAMES 24

static bool begins_with(const char *name, size_t length, const char *start)
{
	return strlen(start) <= length && !strncmp(name, start, strlen(start));
}

/* The file's path lies between `text` and `end`, and other words may come before it. */
static bool names_file(const struct suppressions *list, unsigned int kind, const char *text,
		       const char *end)
{
	const size_t lib = strlen("lib");
	const char *name = end;

	while (name > text && name[-1] != '/' && name[-1] != ' ')
		name--;

	size_t length = (size_t)(end - name);

	for (const struct suppression *one = list->all; one < list->all + list->count; one++)
		if (one->kinds >> kind & 1 &&
		    (begins_with(name, length, one->library) ||
		     (begins_with(name, length, "lib") &&
		      begins_with(name + lib, length - lib, one->library))))
			return true;
	return false;
}

/* The file of the code that has called us, or librdmacm for that. Empty if it is unknown. */
static const char *find_caller(void)
{
	void *frames[MAX_FRAMES];
	int count = backtrace(frames, MAX_FRAMES);
	const char *ours = loaded_file_at(&(uintptr_t){ (uintptr_t)find_caller });
	bool within = false;

	for (int i = 0; i < count; i++) {
		const char *file = loaded_file_at(&(uintptr_t){ (uintptr_t)frames[i] - 1 });

		within |= file == ours;
		if (within && file != ours && !strstr(file, "librdmacm"))
			return file;
	}
	return "";
}

bool is_suppressed(const struct suppressions *list, unsigned int kind, const char *text)
{
	if (!list || !list->count)
		return false;

	const char *mark = strstr(text, OFFSET_MARK);

	if (!mark) {
		const char *caller = find_caller();

		return names_file(list, kind, caller, strchr(caller, '\0'));
	}
	while (mark && !names_file(list, kind, text, mark))
		mark = strstr(mark + 1, OFFSET_MARK);
	return mark;
}
