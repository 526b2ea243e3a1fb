/* Moves pages by mremap(), or where that is refused gives them a second address or copies them. */
#include "memory/pin/parking.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "host/memory_map.h"

#define READ_WRITE (PROT_READ | PROT_WRITE)
#define TO_FIXED (MREMAP_MAYMOVE | MREMAP_FIXED)
#define SMALL_PIECE (64UL << 10)

static bool remap(uintptr_t from, size_t old_length, size_t length, int flags, uintptr_t to)
{
	return syscall(SYS_mremap, from, old_length, length, flags, to) != -1;
}

static bool is_locked(uintptr_t start, size_t length)
{
	return syscall(SYS_msync, start, length, MS_INVALIDATE) && errno == EBUSY;
}

/* Linux would unlock the whole mapping that locked pages leave, so they are unlocked first. */
static bool move(uintptr_t from, size_t length, uintptr_t to)
{
	bool unlocked = is_locked(from, length) && !syscall(SYS_munlock, from, length);
	bool moved = remap(from, length, length, TO_FIXED | MREMAP_DONTUNMAP, to);

	if (unlocked)
		syscall(SYS_mlock2, from, length, MLOCK_ONFAULT);
	return moved;
}

/* Only shared pages can have two addresses. */
static bool alias(const struct mapping *mapping, uintptr_t from, size_t length, uintptr_t to)
{
	return (mapping->shared || !mapping->described) && remap(from, 0, length, TO_FIXED, to);
}

/* A remap that failed may have taken the place that was reserved for it. */
static bool copy(uintptr_t from, size_t length, uintptr_t to)
{
	if (syscall(SYS_mprotect, to, length, READ_WRITE) &&
	    syscall(SYS_mmap, to, length, READ_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0L) != (long)to)
		return false;
	return guard_copy((void *)to, (const void *)from, length, COPY_PLAIN);
}

static bool is_discard(enum fate fate)
{
	return fate == FATE_DISCARDED || fate == FATE_DISCARDED_UNLESS_LOCKED;
}

/* Returns the flags for the extents that are then at `to`, or 0 if they are not. */
static unsigned int take_pages(const struct mapping *mapping, uintptr_t from, size_t length,
			       uintptr_t to, enum fate fate)
{
	if (fate == FATE_PROTECTED)
		return alias(mapping, from, length, to) ? EXTENT_OURS | EXTENT_ALIAS : 0;
	/* Copies join into one mapping. Moved pieces would use up the program's vm.max_map_count.
	 */
	if (is_discard(fate) && length <= SMALL_PIECE && mapping->readable &&
	    copy(from, length, to))
		return EXTENT_OURS | EXTENT_COPIED;
	if (fate != FATE_REMOVED && (move(from, length, to) || alias(mapping, from, length, to)))
		return EXTENT_OURS;
	/* Nobody else sees private pages, so a copy is as good. Valgrind and huge pages need it. */
	if ((fate == FATE_REMOVED || (mapping->described && !mapping->shared)) &&
	    copy(from, length, to))
		return EXTENT_OURS | EXTENT_COPIED;
	return 0;
}

/* Moves the extents from `from` to `to`, and changes their flags. With a `to` of 0 they are lost.
 */
static void refile(uintptr_t from, size_t length, uintptr_t to, unsigned int set,
		   unsigned int clear)
{
	extents_cut(&located, from, from + length);
	for (struct range *now; (now = ranges_find(&located, from, from + length, NULL));) {
		struct extent *extent = extent_at(now);

		if (to)
			extent_move(extent, &located, to + (now->start - from),
				    (extent->flags & ~clear) | set);
		else
			extent_remove(
				extent,
				"the program has unmapped it, and that kind of memory could not be moved or copied");
	}
}

static bool is_spared(const struct mapping *mapping, enum fate fate)
{
	if (!mapping->described)
		return false;
	return is_discard(fate) ? mapping->shared : fate != FATE_UNMAPPED && !mapping->shared;
}

static bool is_in_the_way(uintptr_t place, size_t length, const struct pin *receipt)
{
	return place < receipt->end && receipt->start < place + length;
}

/* Reserves a place outside the range that the program is unmapping. Returns 0 if there is none. */
static uintptr_t reserve(uintptr_t from, size_t length, const struct pin *receipt)
{
	uintptr_t place = (uintptr_t)extents_map(from, length, PROT_NONE);

	if (!place || !is_in_the_way(place, length, receipt))
		return place;
	/* It is a hole of that range. An area this large has one of its ends outside. */
	size_t surplus = receipt->end - receipt->start + length;

	sys_unmap((void *)place, length);
	place = (uintptr_t)extents_map(from, surplus + length, PROT_NONE);
	if (!place)
		return 0;

	bool takes_last = is_in_the_way(place, length, receipt);

	sys_unmap((void *)(takes_last ? place : place + length), surplus);
	return takes_last ? place + surplus : place;
}

/* The range lies within the mapping, and is all pinned. */
static void park_piece(const struct mapping *mapping, uintptr_t from, size_t length, enum fate fate,
		       struct pin *receipt)
{
	if (is_spared(mapping, fate))
		return;
	if ((fate == FATE_DISCARDED_UNLESS_LOCKED || fate == FATE_REMOVED) &&
	    is_locked(from, length))
		return;

	uintptr_t to = reserve(from, length, receipt);
	unsigned int flags = to ? take_pages(mapping, from, length, to, fate) : 0;

	if (!flags)
		sys_unmap((void *)to, length);
	if (!flags && fate == FATE_PROTECTED)
		return;
	refile(from, length, flags ? to : 0, flags, 0);
	if (flags)
		extent_add(receipt, from, to, length, flags);
}

/* Where the pinned pages end that follow on from `start` without a gap. */
static uintptr_t end_of_run(uintptr_t start, uintptr_t end)
{
	for (const struct range *now;
	     start < end && (now = ranges_find(&located, start, start + 1, NULL));)
		start = now->end;
	return MIN(start, end);
}

void park(uintptr_t start, uintptr_t end, enum fate fate, struct pin *receipt)
{
	struct mapping mapping;

	receipt->start = start;
	receipt->end = end;
	for (const struct range *now;
	     start < end && (now = ranges_find(&located, start, end, NULL));) {
		start = MAX(start, now->start);

		uintptr_t run_end = end_of_run(start, end);
		bool found = memory_find_mapping(start, run_end, &mapping);
		uintptr_t from = found ? MAX(start, mapping.start) : run_end;

		/* These were unmapped by a call that we did not hear of. */
		if (start < from)
			refile(start, from - start, 0, 0, 0);
		start = found ? MIN(run_end, mapping.end) : run_end;
		if (found)
			park_piece(&mapping, from, start - from, fate, receipt);
	}
}

void unpark(struct pin *receipt)
{
	while (receipt->extents.root) {
		struct extent *entry = extent_from(receipt->extents.root);
		uintptr_t from = entry->now.start, to = entry->home.start;
		size_t length = entry->home.end - to;
		bool moved = !(entry->flags & EXTENT_COPIED) &&
			     remap(from, length, length, TO_FIXED, to);

		if (!moved) {
			guard_copy((void *)to, (const void *)from, length, COPY_PLAIN);
			sys_unmap((void *)from, length);
		}
		/* The address is no longer ours to unmap. */
		extent_move(entry, &located, from, 0);
		extent_remove(entry, NULL);
		refile(from, length, to, 0, EXTENT_OURS | EXTENT_COPIED);
	}
}

void stay_parked(struct pin *receipt)
{
	ranges_for_each(home, &receipt->extents, 0, UINTPTR_MAX)
	{
		const struct range *now = &extent_from(home)->now;

		/* A child's copy of the region expects the pages here too. */
		syscall(SYS_madvise, now->start, now->end - now->start, MADV_DOFORK);
		if (syscall(SYS_mprotect, now->start, now->end - now->start, READ_WRITE))
			continue;
		ranges_for_each(range, &located, now->start, now->end) extent_at(range)->flags &=
			~EXTENT_PROTECTED;
	}
	extents_remove_all(receipt);
}
