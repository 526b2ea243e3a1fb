/* Notes a verb's callers, and names them when a finding needs that. */
#include "check/watch/place.h"

#include <execinfo.h>
#include <stdio.h>
#include <string.h>

#include "base/loaded.h"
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

const char *place_format(const struct place *place, char text[PLACE_TEXT_SIZE])
{
	for (int i = 0; i < PLACE_CALLS && place->calls[i]; i++) {
		/* The call itself, since the line after it may be another. */
		uintptr_t address = (uintptr_t)place->calls[i] - 1;
		const char *file = loaded_file_at(&address);
		size_t used = strlen(text);

		snprintf(text + used, PLACE_TEXT_SIZE - used, "%s%s+%#lx",
			 i ? ", called from " : "", file, (unsigned long)address);
	}
	return text;
}
