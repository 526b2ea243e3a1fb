/* Files extents in their two sets, and gives back the mappings that no extent covers any more. */
#include "memory/pin/extents.h"

#include <sys/mman.h>

#include "base/invariant.h"
#include "base/sys.h"

#define POOL_SIZE 65536
/* From 80 to 84 TiB, where Linux puts nothing by itself. */
#define FAR_BASE (80ULL << 40)
#define FAR_RANGE (4ULL << 40)
/* A range that keeps its place within a huge page is moved by whole page tables. */
#define HUGE_PAGE (2UL << 20)

union pooled {
	struct extent extent;
	union pooled *next;
};

struct lock extents_lock;
struct ranges located;
static union pooled *spare;

void *extents_map(uintptr_t like, size_t size, int rights)
{
	static uintptr_t used;

	if (size >= HUGE_PAGE)
		used = align_up(used, HUGE_PAGE) + like % HUGE_PAGE;

	long pages = syscall(SYS_mmap, FAR_BASE + used % FAR_RANGE, size, rights,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0L);

	used += size;
	return pages == -1 ? NULL : (void *)pages;
}

static void give_back(union pooled *pooled)
{
	pooled->next = spare;
	spare = pooled;
}

static struct extent *take_spare(void)
{
	union pooled *pool = spare ? NULL : extents_map(0, POOL_SIZE, PROT_READ | PROT_WRITE);

	for (size_t i = 0; pool && i < POOL_SIZE / sizeof(*pool); i++)
		give_back(&pool[i]);
	if (!spare)
		return NULL;

	union pooled *taken = spare;

	spare = taken->next;
	return &taken->extent;
}

static uint64_t bytes_at_home(const struct extent *extent)
{
	return !extent->flags && extent->now.start == extent->home.start
		       ? extent->home.end - extent->home.start
		       : 0;
}

static void file(struct extent *extent)
{
	extent->now.end = extent->now.start + (extent->home.end - extent->home.start);
	ranges_add(&extent->pin->extents, &extent->home);
	ranges_add(extent->set, &extent->now);
	extent->pin->at_home += bytes_at_home(extent);
	extent->pin->moving += !!(extent->flags & EXTENT_MOVING);
}

static void unfile(struct extent *extent)
{
	invariant(extent->pin->at_home >= bytes_at_home(extent));
	ranges_remove(&extent->pin->extents, &extent->home);
	ranges_remove(extent->set, &extent->now);
	extent->pin->at_home -= bytes_at_home(extent);
	invariant(extent->pin->moving || !(extent->flags & EXTENT_MOVING));
	extent->pin->moving -= !!(extent->flags & EXTENT_MOVING);
	extent->pin->changes++;
}

bool extent_add(struct pin *pin, uintptr_t home, uintptr_t now, size_t length, unsigned int flags)
{
	struct extent *extent = take_spare();

	if (!extent)
		return false;
	*extent = (struct extent){ .home = { .start = home, .end = home + length },
				   .now.start = now,
				   .set = &located,
				   .pin = pin,
				   .flags = flags };
	file(extent);
	return true;
}

static void cut(struct extent *low, uintptr_t address)
{
	struct extent *high = take_spare();

	if (!high) {
		extent_remove(low, "there was no memory to keep its pages");
		return;
	}
	invariant(low->now.start < address && address < low->now.end);
	unfile(low);
	*high = *low;
	low->home.end = high->home.start = low->home.start + (address - low->now.start);
	high->now.start = address;
	file(low);
	file(high);
}

static void cut_all_at(struct ranges *set, uintptr_t address)
{
	/* An empty range overlaps exactly those that it lies within. */
	for (struct range *range; (range = ranges_find(set, address, address, NULL));)
		cut(extent_at(range), address);
}

void extents_cut(struct ranges *set, uintptr_t start, uintptr_t end)
{
	cut_all_at(set, start);
	cut_all_at(set, end);
}

void extent_move(struct extent *extent, struct ranges *set, uintptr_t now, unsigned int flags)
{
	unfile(extent);
	extent->set = set;
	extent->now.start = now;
	extent->flags = flags;
	file(extent);
}

/* Regions that overlap share their kept pages, as they did the program's. */
static void unmap_uncovered(uintptr_t start, uintptr_t end)
{
	while (start < end) {
		const struct range *other = ranges_find(&located, start, end, NULL);
		uintptr_t gap_end = other ? other->start : end;

		if (start < gap_end)
			sys_unmap((void *)start, gap_end - start);
		start = other ? other->end : end;
	}
}

void extent_remove(struct extent *extent, const char *loss)
{
	unfile(extent);
	extent->pin->loss = loss;
	if (extent->flags & EXTENT_OURS)
		unmap_uncovered(extent->now.start, extent->now.end);
	give_back((union pooled *)extent);
}

void extents_remove_all(struct pin *pin)
{
	while (pin->extents.root)
		extent_remove(extent_from(pin->extents.root), NULL);
}

void extents_reset(void)
{
	located = (struct ranges){ 0 };
	spare = NULL;
}
