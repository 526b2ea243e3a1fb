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

static bool is_named(const struct suppression *one, const char *name, const char *end)
{
	const size_t lib = strlen("lib"), length = (size_t)(end - name);

	return begins_with(name, length, one->library) ||
	       (begins_with(name, length, "lib") &&
		begins_with(name + lib, length - lib, one->library));
}

/*
 * The file's path lies between `text` and `end`, and other words may come before it. Its name may
 * have spaces, so it begins after the last slash, or with the last word, or with an earlier word if
 * the user has given several.
 */
static bool names_file(const struct suppressions *list, unsigned int kind, const char *text,
		       const char *end)
{
	for (const struct suppression *one = list->all; one < list->all + list->count; one++) {
		bool takes_word = true;

		for (const char *name = end; one->kinds >> kind & 1; name--) {
			bool after_slash = name > text && name[-1] == '/';
			bool begins_word = name == text || name[-1] == ' ';

			if ((after_slash || (begins_word && takes_word)) &&
			    is_named(one, name, end))
				return true;
			if (after_slash || name == text)
				break;
			if (begins_word)
				takes_word = strchr(one->library, ' ');
		}
	}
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
