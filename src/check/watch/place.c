/* Notes a verb's callers, and names them when a finding needs that. */
#include "check/watch/place.h"

#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "check/watch/tools.h"

#define MAX_FRAMES 8

struct place place_of(void *caller)
{
	struct place place = { { caller } };
	void *frames[MAX_FRAMES];
	int count = checking || tools_present() ? backtrace(frames, MAX_FRAMES) : 0;

	for (int i = 0; i + 1 < count; i++)
		if (frames[i] == caller)
			place.calls[1] = frames[i + 1];
	return place;
}

struct search {
	uintptr_t address; /* becomes the offset in the file */
	const char *file;
};

static int search_object(struct dl_phdr_info *object, size_t size, void *argument)
{
	struct search *search = argument;

	(void)size;
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    search->address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz) {
			search->address -= object->dlpi_addr;
			search->file =
				*object->dlpi_name ? object->dlpi_name : program_invocation_name;
			return 1;
		}
	}
	return 0;
}

/* Not by dladdr(), which waits for a library's constructor, and that may be waiting for us. */
const char *place_format(const struct place *place, char text[PLACE_TEXT_SIZE])
{
	for (int i = 0; i < PLACE_CALLS && place->calls[i]; i++) {
		/* The call itself, since the line after it may be another. */
		struct search search = { (uintptr_t)place->calls[i] - 1, "?" };
		size_t used = strlen(text);

		dl_iterate_phdr(search_object, &search);
		snprintf(text + used, PLACE_TEXT_SIZE - used, "%s%s+%#lx",
			 i ? ", called from " : "", search.file, (unsigned long)search.address);
	}
	return text;
}
