/*
 * The hooks on munmap() and its like. Each goes on to libc's own function, since UCX, libfabric and
 * Open MPI have patched that to hear of unmappings. They then call syscall(), whose hook comes here
 * a second time and finds the pages gone.
 */
#include "shim/unmapping.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/sys.h"
#include "host/memory_map.h"
#include "memory/pin/departure.h"
#include "shim/symbols.h"

/* These are newer than our headers. */
#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL 102

static void keep_discarded(struct departure *departure, uintptr_t start, size_t length, int advice)
{
	if (advice == MADV_REMOVE)
		departure_keep(departure, start, length, FATE_REMOVED);
	else if (advice == MADV_DONTNEED)
		departure_keep(departure, start, length, FATE_DISCARDED_UNLESS_LOCKED);
	else if (advice == ADVICE_DONTNEED_LOCKED)
		departure_keep(departure, start, length, FATE_DISCARDED);
	else if (advice == ADVICE_GUARD_INSTALL)
		departure_keep(departure, start, length, FATE_UNMAPPED);
}

/* Linux never reclaims a page that a card has pinned, so MADV_FREE is given for the others only. */
static long free_unpinned(memory_call *call, const long *arguments)
{
	uintptr_t at = (uintptr_t)arguments[0], end = page_up(at + (size_t)arguments[1]);
	uintptr_t pinned = 0, pinned_end = at;
	long result = 0;

	if (at != page_up(at) || end <= at)
		return call(SYS_madvise, arguments);
	for (; at < end; at = pinned_end) {
		if (!pins_next_range(&pinned, &pinned_end) || pinned >= end)
			pinned = pinned_end = end;
		if (at < pinned)
			result |= call(SYS_madvise,
				       (long[6]){ (long)at, (long)(pinned - at), MADV_FREE });
	}
	return result;
}

static void keep_remapped(struct departure *departure, const long *arguments)
{
	uintptr_t start = (uintptr_t)arguments[0];
	size_t old_length = page_up((size_t)arguments[1]), length = page_up((size_t)arguments[2]);
	int flags = (int)arguments[3];

	if (!length)
		return;
	if (flags & MREMAP_FIXED)
		departure_keep(departure, (uintptr_t)arguments[4], length, FATE_UNMAPPED);
	if (length < old_length)
		departure_keep(departure, start + length, old_length - length, FATE_UNMAPPED);
	if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ||
	    (flags & MREMAP_MAYMOVE && length > old_length))
		departure_follow(departure, start, MIN(length, old_length));
}

/* mprotect() may have cut the segment into several mappings. */
static void keep_segment(struct departure *departure, uintptr_t start)
{
	struct mapping first, next;

	if (!memory_find_mapping(start, start + (uintptr_t)getpagesize(), &first) ||
	    (first.described && !first.shared))
		return;
	while (first.described && memory_find_mapping(first.end, first.end + 1, &next) &&
	       next.shared && next.inode == first.inode && next.offset)
		first.end = next.end;
	departure_keep(departure, start, first.end - start, FATE_UNMAPPED);
}

static void keep_under_segment(struct departure *departure, int id, uintptr_t start, int flags)
{
	struct shmid_ds segment;

	if (flags & SHM_REMAP && !shmctl(id, IPC_STAT, &segment))
		departure_keep(departure,
			       flags & SHM_RND ? start - start % (uintptr_t)SHMLBA : start,
			       segment.shm_segsz, FATE_UNMAPPED);
}

static uintptr_t present_break(void)
{
	return (uintptr_t)syscall(SYS_brk, 0L);
}

static void keep_above_break(struct departure *departure, uintptr_t wanted)
{
	uintptr_t now = present_break();

	if (wanted < now)
		departure_keep(departure, page_up(wanted), page_up(now) - page_up(wanted),
			       FATE_UNMAPPED);
}

static void prepare(struct departure *departure, long number, const long *arguments)
{
	uintptr_t start = (uintptr_t)arguments[0];
	size_t length = (size_t)arguments[1];

	switch (number) {
	case SYS_mmap:
		if (!(arguments[3] & MAP_FIXED) || arguments[3] & MAP_FIXED_NOREPLACE)
			break;
		/* fallthrough */
	case SYS_munmap:
		departure_keep(departure, start, length, FATE_UNMAPPED);
		break;
	case SYS_madvise:
		keep_discarded(departure, start, length, (int)arguments[2]);
		break;
	case SYS_mremap:
		keep_remapped(departure, arguments);
		break;
	case SYS_shmdt:
		keep_segment(departure, start);
		break;
	case SYS_shmat:
		keep_under_segment(departure, (int)arguments[0], (uintptr_t)arguments[1],
				   (int)arguments[2]);
		break;
	case SYS_brk:
		keep_above_break(departure, start);
		break;
	default:
		pins_protect(start, length, (int)arguments[2]);
	}
}

static bool has_failed(long number, const long *arguments, long result)
{
	/* It gives its advice to all that is mapped, and then complains of the holes. */
	if (number == SYS_madvise)
		return result && errno != ENOMEM;
	return number == SYS_brk ? present_break() != (uintptr_t)arguments[0] : result == -1;
}

NOINLINE long unmapping_call(memory_call *call, long number, const long *arguments)
{
	struct departure departure = { 0 };
	uint64_t serial = pins_serial();
	int saved_errno = errno;

	/* This only asks where the break is. */
	if (number == SYS_brk && !arguments[0])
		return call(number, arguments);
	if (number == SYS_madvise && (int)arguments[2] == MADV_FREE)
		return free_unpinned(call, arguments);
	prepare(&departure, number, arguments);
	errno = saved_errno;

	long result = call(number, arguments);

	if (departure.open && has_failed(number, arguments, result))
		departure_undo(&departure);
	else
		departure_end(&departure, (uintptr_t)result, (size_t)arguments[2]);
	if ((number == SYS_mprotect || number == SYS_pkey_mprotect) && !result)
		pins_unprotect((uintptr_t)arguments[0], (size_t)arguments[1], (int)arguments[2]);
	if (number == SYS_shmdt && !result)
		lose_unmapped_pages(
			serial,
			"shmdt() has detached it, and without /proc its size was not known");
	return result;
}

void lose_unmapped_pages(uint64_t serial, const char *loss)
{
	struct mapping mapping;
	int saved_errno = errno;

	for (uintptr_t start = 0, end = 0; pins_next_range(&start, &end);) {
		if (!syscall(SYS_msync, start, end - start, MS_ASYNC))
			continue;
		for (; start < end && memory_find_mapping(start, end, &mapping);
		     start = mapping.end)
			pins_lose(start, mapping.start, serial, loss);
		pins_lose(start, end, serial, loss);
	}
	errno = saved_errno;
}

/* Sanitizers and allocators call these before dlsym() works. */
DECLARE_HIDDEN(mmap);
DECLARE_HIDDEN(munmap);
DECLARE_HIDDEN(mremap);
DECLARE_HIDDEN(madvise);
DECLARE_HIDDEN(mprotect);
DECLARE_HIDDEN(pkey_mprotect);
DECLARE_HIDDEN(shmat);
DECLARE_HIDDEN(shmdt);
DECLARE_HIDDEN(brk);
DECLARE_HIDDEN(sbrk);

static long call_libc(long number, const long *arguments)
{
	void *start = (void *)arguments[0];
	size_t length = (size_t)arguments[1];
	int third = (int)arguments[2], fourth = (int)arguments[3];

	switch (number) {
	case SYS_mmap:
		return (long)HIDDEN(mmap)(start, length, third, fourth, (int)arguments[4],
					  arguments[5]);
	case SYS_munmap:
		return HIDDEN(munmap)(start, length);
	case SYS_mremap:
		return (long)HIDDEN(mremap)(start, length, (size_t)arguments[2], fourth,
					    (void *)arguments[4]);
	case SYS_madvise:
		return HIDDEN(madvise)(start, length, third);
	case SYS_mprotect:
		return HIDDEN(mprotect)(start, length, third);
	case SYS_pkey_mprotect:
		return HIDDEN(pkey_mprotect)(start, length, third, fourth);
	case SYS_shmat:
		return (long)HIDDEN(shmat)((int)arguments[0], (void *)arguments[1], third);
	case SYS_shmdt:
		return HIDDEN(shmdt)(start);
	default:
		return HIDDEN(brk)(start);
	}
}

/* Without a pin, a hook only jumps on. */
#define HOOK(type, name, number, parameters, arguments, ...)                              \
	EXPORT type name parameters                                                       \
	{                                                                                 \
		if (!pins_exist())                                                        \
			return HIDDEN(name) arguments;                                    \
		return (type)unmapping_call(call_libc, number, (long[6]){ __VA_ARGS__ }); \
	}

/* clang-format off */
HOOK(void *, mmap, SYS_mmap, (void *at, size_t size, int rights, int flags, int fd, off_t offset),
     (at, size, rights, flags, fd, offset), (long)at, (long)size, rights, flags, fd, offset)
HOOK(int, munmap, SYS_munmap, (void *at, size_t size), (at, size), (long)at, (long)size)
HOOK(int, madvise, SYS_madvise, (void *at, size_t size, int advice),
     (at, size, advice), (long)at, (long)size, advice)
HOOK(int, mprotect, SYS_mprotect, (void *at, size_t size, int rights),
     (at, size, rights), (long)at, (long)size, rights)
HOOK(int, pkey_mprotect, SYS_pkey_mprotect, (void *at, size_t size, int rights, int key),
     (at, size, rights, key), (long)at, (long)size, rights, key)
HOOK(void *, shmat, SYS_shmat, (int id, const void *at, int flags), (id, at, flags), id, (long)at, flags)
HOOK(int, shmdt, SYS_shmdt, (const void *at), (at), (long)at)
HOOK(int, brk, SYS_brk, (void *at), (at), (long)at)

EXPORT void *mmap64(void *at, size_t size, int rights, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));
/* clang-format on */

EXPORT void *mremap(void *at, size_t old_size, size_t size, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);

	void *to = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
	const long arguments[6] = { (long)at, (long)old_size, (long)size, flags, (long)to };

	va_end(rest);
	return (void *)(pins_exist() ? unmapping_call(call_libc, SYS_mremap, arguments)
				     : call_libc(SYS_mremap, arguments));
}

static NOINLINE void *lower_break(intptr_t increment)
{
	struct departure departure = { 0 };

	keep_above_break(&departure, present_break() + (uintptr_t)increment);

	void *old = HIDDEN(sbrk)(increment);

	if (old == (void *)-1)
		departure_undo(&departure);
	else
		departure_end(&departure, 0, 0);
	return old;
}

EXPORT void *sbrk(intptr_t increment)
{
	return increment < 0 && pins_exist() ? lower_break(increment) : HIDDEN(sbrk)(increment);
}

DECLARE_HIDDEN(dlclose);

/* The loader unmaps by a system call of its own. */
EXPORT int dlclose(void *library)
{
	if (!pins_exist())
		return HIDDEN(dlclose)(library);

	uint64_t serial = pins_serial();
	int result = HIDDEN(dlclose)(library);

	lose_unmapped_pages(serial, "dlclose() has unmapped its library");
	return result;
}
