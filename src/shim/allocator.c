/*
 * The hooks on free(), realloc() and malloc_trim(). Other allocators unmap through libc's
 * functions, but glibc's own does so by internal calls. A block that has a mapping of its own, or
 * that ends a heap which will shrink, is known beforehand, so its pages are kept. What else a heap
 * gives back is known only afterwards, so those pages are lost. A block that stays in its heap
 * keeps its pages, and a region goes on reaching them, as on a card: registration caches rely on
 * that.
 */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "host/memory_map.h"
#include "memory/pin/departure.h"
#include "shim/symbols.h"
#include "shim/unmapping.h"

/* Two words lie before each block. The second has its size, and these flags. */
#define HEADER_SIZE (2 * sizeof(size_t))
#define BLOCK_IS_MAPPED 2
#define BLOCK_IN_THREAD_HEAP 4
#define BLOCK_FLAGS 7
/* A thread's heap lies in a range of this size and alignment. */
#define HEAP_SPAN (64UL << 20)
#define PAGES_AT_ONCE 256
/* These are from mallopt(3). No smaller block than the last makes free() look at its heap's end. */
#define DEFAULT_TRIM_THRESHOLD (128UL << 10)
#define DEFAULT_TOP_PAD (128UL << 10)
#define MAX_MMAP_THRESHOLD (32UL << 20)
#define MIN_TRIMMING_BLOCK (64UL << 10)

#define TRIMMED "malloc() has given it back to the kernel, after the program had freed it"

/* How a thread's heap begins. */
struct heap {
	const void *arena;
	const struct heap *previous; /* NULL in an arena's first, which is never unmapped */
	size_t size;
};

/* Where the heap of a block ended before a call. */
struct heap_end {
	uint64_t serial;
	uintptr_t program_break;
	const struct heap *heap; /* NULL for the main one */
	struct heap was;
};

extern void *libc_break __asm__("__curbrk");

DECLARE_HIDDEN(free);
DECLARE_HIDDEN(realloc);
DECLARE_HIDDEN(malloc_trim);
DECLARE_HIDDEN(mallopt);

static bool is_in_libc(const void *function)
{
	const struct link_map *object = object_at(function);

	return object && object_names(object, DT_SONAME, "libc.so");
}

/* Valgrind's allocator needs no test, since it replaces these hooks along with libc's functions. */
static bool allocator_is_glibcs(void)
{
	/* Not by a constructor, since other libraries' may free before ours. */
	static enum {
		UNKNOWN,
		GLIBCS,
		ANOTHER
	} allocator;

	if (unlikely(!load_relaxed(&allocator)))
		store_relaxed(&allocator, is_in_libc(HIDDEN(free)) && is_in_libc(HIDDEN(realloc))
						  ? GLIBCS
						  : ANOTHER);
	return load_relaxed(&allocator) == GLIBCS;
}

/* With huge pages, a thread's heap has another span. */
static bool heaps_are_usual;

/* Our copy of glibc's rule: a heap with `threshold` free bytes at its end keeps `pad` of them. */
static struct {
	size_t threshold, pad;
	bool fixed; /* otherwise the threshold is twice the largest mapping that was freed */
} trimming = { .threshold = DEFAULT_TRIM_THRESHOLD, .pad = DEFAULT_TOP_PAD };

EXPORT int mallopt(int parameter, int value)
{
	if (parameter == M_TRIM_THRESHOLD) {
		store_relaxed(&trimming.fixed, true);
		store_relaxed(&trimming.threshold, (size_t)value);
	} else if (parameter == M_TOP_PAD) {
		store_relaxed(&trimming.pad, (size_t)value);
	}
	return HIDDEN(mallopt)(parameter, value);
}

static __attribute__((constructor)) void find_allocator(void)
{
	const char *tunables = getenv("GLIBC_TUNABLES");

	heaps_are_usual = !tunables || !strstr(tunables, "glibc.malloc.hugetlb");
	/* The rule is then not known, and no trim is foreseen. */
	if (getenv("MALLOC_TRIM_THRESHOLD_") || getenv("MALLOC_TOP_PAD_") ||
	    (tunables && strstr(tunables, "glibc.malloc.")))
		trimming.pad = SIZE_MAX;
}

static bool concerns_pins(const void *block)
{
	return pins_exist() && block && allocator_is_glibcs();
}

static size_t size_word(const void *block)
{
	return load_relaxed((const size_t *)((uintptr_t)block - sizeof(size_t)));
}

static size_t size_of(const void *block)
{
	return size_word(block) & ~(size_t)BLOCK_FLAGS;
}

/* For each block that is freed, also while there is no pin. */
static void follow_threshold(const void *block)
{
	if (!block || !allocator_is_glibcs() || likely(!(size_word(block) & BLOCK_IS_MAPPED)))
		return;

	size_t size = size_of(block);

	if (!load_relaxed(&trimming.fixed) && size <= MAX_MMAP_THRESHOLD &&
	    2 * size > load_relaxed(&trimming.threshold))
		store_relaxed(&trimming.threshold, 2 * size);
}

static struct heap read_heap(const struct heap *heap)
{
	return (struct heap){ .arena = heap->arena,
			      .previous = heap->previous,
			      .size = load_relaxed(&heap->size) };
}

static struct heap_end note_heap_end(const void *block)
{
	struct heap_end end = { .serial = pins_serial(),
				.program_break = (uintptr_t)load_relaxed(&libc_break) };

	if (block && size_word(block) & BLOCK_IN_THREAD_HEAP && heaps_are_usual) {
		end.heap = (const void *)((uintptr_t)block & -HEAP_SPAN);
		end.was = read_heap(end.heap);
	}
	return end;
}

/* Returns false if no heap of that arena is there. */
static bool find_heap(uintptr_t address, const void *arena, struct heap *heap)
{
	return guard_copy(heap, (const void *)address, sizeof(*heap), COPY_PLAIN) &&
	       heap->arena == arena && heap->size <= HEAP_SPAN;
}

/* A heap has been unmapped, and then those before it may have shrunk, or have gone too. */
static COLD void check_all_heaps(const struct heap_end *end)
{
	struct heap heap;

	lose_unmapped_pages(end->serial, TRIMMED);
	for (uintptr_t start = 0, stop = 0; pins_next_range(&start, &stop);) {
		uintptr_t address = start & -HEAP_SPAN;

		if (find_heap(address, end->was.arena, &heap))
			pins_lose(page_up(address + heap.size), address + HEAP_SPAN, end->serial,
				  TRIMMED);
	}
}

static void check_heap_end(const struct heap_end *end)
{
	uintptr_t program_break = (uintptr_t)load_relaxed(&libc_break);
	uintptr_t address = (uintptr_t)end->heap;
	struct heap heap;

	if (unlikely(program_break < end->program_break))
		pins_lose(page_up(program_break), page_up(end->program_break), end->serial,
			  TRIMMED);
	if (!address)
		return;
	if (!end->was.previous) {
		heap = read_heap(end->heap);
	} else if (!find_heap(address, end->was.arena, &heap)) {
		check_all_heaps(end);
		return;
	}
	if (unlikely(heap.size < end->was.size))
		pins_lose(page_up(address + heap.size), address + end->was.size, end->serial,
			  TRIMMED);
}

static uintptr_t mapping_start(const void *block)
{
	return ((uintptr_t)block - HEADER_SIZE) & -(uintptr_t)getpagesize();
}

static uintptr_t mapping_end(void *block)
{
	return page_up((uintptr_t)block + malloc_usable_size(block));
}

/* The allocator still needs the header, and finds an empty page in its place. */
static NOINLINE void free_mapping(void *block)
{
	struct departure departure = { 0 };
	char *header = (char *)block - HEADER_SIZE, saved[HEADER_SIZE];
	uintptr_t start = mapping_start(block);

	memcpy(saved, header, sizeof(saved));
	departure_keep(&departure, start, mapping_end(block) - start, FATE_UNMAPPED);
	if (departure.open)
		memcpy(header, saved, sizeof(saved));
	departure_end(&departure, 0, 0);
	HIDDEN(free)(block);
}

/*
 * Another thread may grow the heap again before free() returns, which would hide that it shrank. So
 * the pinned pages that it is about to give back are discarded first, while the block is still the
 * caller's. That goes through madvise(), where regions keep them and registration caches hear of
 * it.
 */
static void discard_before_trim(char *block, const struct heap_end *end)
{
	size_t size = size_of(block), pad = load_relaxed(&trimming.pad);

	if (size < MIN_TRIMMING_BLOCK || size <= pad)
		return;

	uintptr_t start = (uintptr_t)block - HEADER_SIZE, next = start + size;
	uintptr_t heap_end = end->heap ? (uintptr_t)end->heap + end->was.size : end->program_break;
	uintptr_t from = page_up(start + pad + 4 * HEADER_SIZE),
		  to = next & -(uintptr_t)getpagesize();
	uintptr_t pinned = 0, pinned_end = from;
	int saved_errno = errno;

	if (next + size_of(block + size) == heap_end &&
	    heap_end - start >= load_relaxed(&trimming.threshold) && from < to &&
	    pins_next_range(&pinned, &pinned_end) && pinned < to)
		madvise((void *)from, to - from, MADV_DONTNEED);
	errno = saved_errno;
}

static NOINLINE void free_block(void *block)
{
	if (size_word(block) & BLOCK_IS_MAPPED) {
		free_mapping(block);
		return;
	}

	struct heap_end end = note_heap_end(block);

	discard_before_trim(block, &end);
	HIDDEN(free)(block);
	check_heap_end(&end);
}

EXPORT void free(void *block)
{
	follow_threshold(block);
	if (concerns_pins(block))
		free_block(block);
	else
		HIDDEN(free)(block);
}

/* glibc calls mremap(), so the pages move with the block. If that fails, it copies the block. */
static void *resize_mapping(void *block, size_t size)
{
	struct departure departure = { 0 };
	uintptr_t start = mapping_start(block), end = mapping_end(block);
	uintptr_t needed = size < end - (uintptr_t)block
				   ? MIN(page_up((uintptr_t)block + size + HEADER_SIZE), end)
				   : end;

	departure_keep(&departure, needed, end - needed, FATE_UNMAPPED);
	departure_follow(&departure, start, needed - start);

	void *moved = HIDDEN(realloc)(block, size);
	bool remapped = moved && size_word(moved) & BLOCK_IS_MAPPED &&
			(uintptr_t)moved - mapping_start(moved) == (uintptr_t)block - start;

	if (!moved)
		departure_undo(&departure);
	else
		departure_end(&departure, mapping_start(moved),
			      remapped ? mapping_end(moved) - mapping_start(moved) : 0);
	return moved;
}

static NOINLINE void *resize_block(void *block, size_t size)
{
	if (!size) {
		free_block(block);
		return NULL;
	}
	if (size_word(block) & BLOCK_IS_MAPPED)
		return resize_mapping(block, size);

	struct heap_end end = note_heap_end(block);
	void *moved = HIDDEN(realloc)(block, size);

	check_heap_end(&end);
	return moved;
}

EXPORT void *realloc(void *block, size_t size)
{
	if (!size)
		follow_threshold(block);
	return concerns_pins(block) ? resize_block(block, size) : HIDDEN(realloc)(block, size);
}

/* Calls `visit` for the pinned pages that are private and have no file, as a heap's are. */
static void for_anonymous_pages(void (*visit)(uintptr_t start, uintptr_t end, uint64_t serial),
				uint64_t serial)
{
	struct mapping mapping;

	for (uintptr_t start = 0, end = 0; pins_next_range(&start, &end);)
		for (; start < end && memory_find_mapping(start, end, &mapping);
		     start = mapping.end)
			if (mapping.described && !mapping.shared && !mapping.inode &&
			    mapping.readable)
				visit(MAX(start, mapping.start), MIN(end, mapping.end), serial);
}

static void bring_in(uintptr_t start, uintptr_t end, uint64_t serial)
{
	(void)serial;
	for (uint64_t word; start < end; start += (uintptr_t)getpagesize())
		guard_copy(&word, (const void *)start, sizeof(word), COPY_PLAIN);
}

/* One that was only swapped out comes back with its contents. */
static bool is_empty(uintptr_t page)
{
	uint64_t words[8], any = 0;

	for (size_t at = 0; at < (size_t)getpagesize() && !any; at += sizeof(words)) {
		any = !guard_copy(words, (const void *)(page + at), sizeof(words), COPY_PLAIN);
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			any |= words[i];
	}
	return !any;
}

static void lose_discarded(uintptr_t start, uintptr_t end, uint64_t serial)
{
	uintptr_t page = (uintptr_t)getpagesize();
	uint8_t present[PAGES_AT_ONCE];

	for (size_t count; start < end; start += count * page) {
		count = MIN((end - start) / page, PAGES_AT_ONCE);
		if (syscall(SYS_mincore, start, count * page, present))
			continue;
		for (size_t i = 0; i < count; i++)
			if (!(present[i] & 1) && is_empty(start + i * page))
				pins_lose(start + i * page, start + (i + 1) * page, serial,
					  TRIMMED);
	}
}

/* It also discards pages in the midst of the heaps, which shows only in their being absent. */
EXPORT int malloc_trim(size_t pad)
{
	if (!pins_exist() || !allocator_is_glibcs())
		return HIDDEN(malloc_trim)(pad);

	struct heap_end end = note_heap_end(NULL);
	int saved_errno = errno;

	for_anonymous_pages(bring_in, end.serial);

	int trimmed = HIDDEN(malloc_trim)(pad);

	check_heap_end(&end);
	if (trimmed)
		for_anonymous_pages(lose_discarded, end.serial);
	errno = saved_errno;
	return trimmed;
}
