/* A page counts as gone once its mapping has lost its mark, or the program has discarded it. */
#include "pin/stale.h"

#include "base/sys.h"
#include "host/memory_map.h"
#include "pin/marks.h"

static size_t page_size(void)
{
	return (size_t)getpagesize();
}

static size_t page_index(const struct pin *pin, uintptr_t address)
{
	return (address - pin->start) / page_size();
}

void stale_note(struct pin *pin, uintptr_t start, uintptr_t end)
{
	start = MAX(start, pin->start);
	end = MIN(end, pin->end);
	if (start >= end)
		return;
	pin->stand_in = pin->stand_in ?: sys_pages(pin->end - pin->start);
	if (pin->stand_in && !pin->gone)
		pin->gone = sys_pages(page_index(pin, pin->end));
	if (pin->gone)
		memset(pin->gone + page_index(pin, start), true, (end - start) / page_size());
}

static void note_unmarked(struct pin *pin, uintptr_t start, uintptr_t end)
{
	start = MAX(start, pin->start);
	end = MIN(end, pin->end);
	if (!pin->marked || start >= end || !marks_missing(start, end))
		return;
	for (uintptr_t page = start; page < end; page += page_size())
		if (marks_missing(page, page + page_size()))
			stale_note(pin, page, page + page_size());
}

bool stale_watch(struct pin *pin)
{
	uintptr_t start = pin->start, end = pin->end;
	struct mapping first, last;

	pin->marked = marks_in_force() && !marks_missing(start, end);
	if (pin->marked)
		return true;
	/* A mark on a part of a mapping would cut it in two, and mremap() would then refuse it. */
	if (memory_find_mapping(start, &first) && memory_find_mapping(end - 1, &last)) {
		start = first.start;
		end = last.end;
	}
	/* The new mark would hide that older pins have lost their pages there. */
	list_for_each(older, &pins, struct pin, node)
		note_unmarked(older, start, end);
	pin->marked = marks_set(start, end);
	return pin->marked;
}

bool stale_find(struct pin *pin, uintptr_t address, uint64_t length)
{
	uintptr_t start = address - address % page_size(),
		  end = align_up(address + length, page_size());

	note_unmarked(pin, start, end);
	return pin->gone &&
	       memchr(pin->gone + page_index(pin, start), true, (end - start) / page_size());
}

bool stale_page(const struct pin *pin, uintptr_t address)
{
	return pin->gone && pin->gone[page_index(pin, address)];
}

void stale_forget(struct pin *pin)
{
	sys_unmap(pin->gone, page_index(pin, pin->end));
	sys_unmap(pin->stand_in, pin->end - pin->start);
}
