/* Shows each access to the program's tools, and keeps it from being taken for the program's own. */
#include "check/watch/observer.h"

#include <stdio.h>

#include "base/valgrind.h"
#include "check/watch/buffers.h"
#include "check/watch/contents.h"
#include "check/watch/requests.h"
#include "check/watch/tools.h"

static const char *name_owner(uintptr_t address, char *text, size_t size)
{
	const struct ranges *sets[] = { &owned.exclusive, &owned.shared, &owned.read };

	*text = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(sets) && !*text; i++) {
		struct range *range = ranges_find(sets[i], address, address + 1, NULL);
		const struct watched_request *request = range ? buffer_of(range)->request : NULL;

		if (request)
			snprintf(text, size, ", for %s %#llx, which was posted at %s",
				 request_kind(request), (unsigned long long)request->wr_id,
				 PLACE_TEXT(&request->place));
	}
	return text;
}

static COLD void report(const struct sighting *sighting)
{
	const struct access *access = sighting->access;
	char owner[2 * PLACE_TEXT_SIZE];

	complain(
		"QP %#x: a %s %s %llu bytes at %p, in memory that is freed or was never allocated%s",
		access->by->qpn, access->what, sighting->writing ? "writes" : "reads",
		(unsigned long long)access->length, (const void *)sighting->address,
		name_owner(sighting->address, owner, sizeof(owner)));
	tools_report(sighting->address, access->length, sighting->writing);
}

static void begin(const struct sighting *sighting)
{
	uintptr_t start = sighting->address, end = start + sighting->access->length;

	watch_lock();
	if (!tools_allow(start, end - start))
		report(sighting);
	tools_mute();
	if (sighting->writing && sighting->access->right & REMOTE_RIGHTS)
		requests_take_arrival(sighting->access->by->qpn);
	ranges_for_each(range, &owned.read, start, sighting->writing ? end : 0)
	{
		contents_check(buffer_of(range));
		buffer_end(buffer_of(range));
	}
	ranges_for_each(range, &owned.exclusive, start, end)
	{
		contents_check(buffer_of(range));
		if (sighting->writing)
			contents_check_tail(buffer_of(range), end);
		contents_restore(buffer_of(range));
		buffer_of(range)->summed = false;
	}
}

static void end(const struct sighting *sighting)
{
	const struct transfer *transfer = sighting->transfer;
	uintptr_t start = sighting->address, length = sighting->access->length;

	if (!sighting->writing || !sighting->displaced)
		valgrind_define(sighting->writing ? (const void *)start : transfer->buffer, length);
	if (transfer && transfer->crc)
		valgrind_define(transfer->crc, sizeof(*transfer->crc));
	/* Only after a message's last bytes, or a long one would be summed for each packet. */
	if (!transfer || (sighting->writing && transfer->mode & COPY_ENDS))
		ranges_for_each(range, &owned.exclusive, start, start + length)
			contents_sum(buffer_of(range));
	tools_unmute();
	watch_unlock();
}

const struct observer watch_observer = { begin, end, name_owner };
