/* Makes and ends pins, with the checks that Linux makes when it pins a region. */
#include "memory/pin/pin.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "host/memory_map.h"
#include "memory/pin/access.h"
#include "memory/pin/extents.h"

struct key_table *pinned_table;
uint32_t open_departures;
/* Both change under the key table's lock. */
static uint32_t pin_count;
static uint64_t last_serial;

uint64_t pins_serial(void)
{
	return load_acquire(&last_serial);
}

/* Linux brings every page in. For --check alone, the last tells enough. */
static int bring_in(const struct pin *pin)
{
	uintptr_t start = strict ? pin->start : pin->end - (uintptr_t)getpagesize();
	int advice = strict && pin->writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	/* The first call fails before Linux 5.14, which has no such advice. */
	if (syscall(SYS_madvise, start, 0L, advice) ||
	    !syscall(SYS_madvise, start, pin->end - start, advice))
		return 0;
	return mistake(errno == ENOMEM ? ENOMEM : EFAULT,
		       "registration: the pages at %#" PRIxPTR
		       " cannot be pinned: they pass the end of their file, or are a device's",
		       pin->start);
}

static int check_not_on_disk(const struct pin *pin)
{
	if (!pin->writable || !memory_is_on_disk(pin->start, pin->end - pin->start))
		return 0;
	return mistake(EFAULT,
		       "registration: the pages at %#" PRIxPTR
		       " cannot be pinned for writing: they are a shared mapping of a file on disk",
		       pin->start);
}

static int check_as_linux(struct pin *pin)
{
	return memlock_charge(&pin->charge, pin->end - pin->start, "registration")
		       ?: check_not_on_disk(pin)
		       ?: bring_in(pin);
}

static int enter(struct key_table *table, struct pin *pin)
{
	lock_take(&table->lock, RANK_KEYS);
	extents_take_lock();

	bool added = extent_add(pin, pin->start, pin->start, pin->end - pin->start, 0);

	extents_release_lock();
	if (added) {
		pin->serial = atomic_add(&last_serial, 1);
		pin_count++;
		store_release(&pinned_table, table);
	}
	lock_release(&table->lock, RANK_KEYS);
	return added ? 0 : refuse(ENOMEM, "registration failed: no memory");
}

int pin_new(struct region *region)
{
	uintptr_t page = (uintptr_t)getpagesize();
	struct pin *pin = malloc(sizeof(*pin));

	if (!pin)
		return refuse(ENOMEM, "registration failed: no memory");
	*pin = (struct pin){ .start = region->base - region->base % page,
			     .end = align_up(region->base + region->length, page),
			     .writable = region_is_writable(region) };

	int err = wary() ? check_as_linux(pin) : 0;

	if (!err)
		err = enter(region->table, pin);
	if (err) {
		memlock_refund(&pin->charge);
		free(pin);
		return err;
	}
	region->pin = pin;
	return 0;
}

void pin_free(struct pin *pin)
{
	struct key_table *table = load_acquire(&pinned_table);

	if (!pin)
		return;
	lock_take(&table->lock, RANK_KEYS);
	extents_take_lock();
	extents_remove_all(pin);
	if (!--pin_count) {
		pins_close_memory();
		store_release(&pinned_table, NULL);
	}
	extents_release_lock();
	lock_release(&table->lock, RANK_KEYS);
	memlock_refund(&pin->charge);
	free(pin);
}

void pin_attach(struct region *region)
{
	struct pin *pin = region->pin;

	if (!pin)
		return;
	pin->region = region;
	store_relaxed(&region->displaced, !pin_is_at_home(pin));
	/* The observer must see every access, and makes its own outside the lanes' locks. */
	store_release(&region->backing,
		      pin_is_at_home(pin) && !region->table->observer ? NULL : &pin_backing);
}

void pin_detach(struct region *region)
{
	if (region->pin)
		region->pin->region = NULL;
}

void pin_describe(const struct region *region, struct share_span *spans)
{
	uintptr_t start = region->base, end = start + region->length;
	struct share_span *last = NULL;

	memset(spans, 0, SHARE_SPANS * sizeof(*spans));
	if (!region->pin) {
		*spans = (struct share_span){ .length = region->length, .address = start };
		return;
	}
	ranges_for_each(home, &region->pin->extents, start, end)
	{
		uintptr_t from = MAX(home->start, start);
		struct share_span span = {
			.offset = from - start,
			.length = MIN(home->end, end) - from,
			.address = extent_from(home)->now.start + (from - home->start),
		};

		if (last && last->offset + last->length == span.offset &&
		    last->address + last->length == span.address)
			last->length += span.length;
		else if (last == spans + SHARE_SPANS - 1)
			return;
		else
			*(last = last ? last + 1 : spans) = span;
	}
}

/* Only a pin that nothing was moving is known to have its pages at their addresses. */
static void start_afresh(struct region *region)
{
	struct pin *pin = region->pin;
	bool known = !region->displaced;

	pin->extents = (struct ranges){ 0 };
	pin->at_home = 0;
	pin->moving = 0;
	pin->paused = false;
	pin->loss = "the process was forked while pages of regions were being moved";
	if (known)
		extent_add(pin, pin->start, pin->start, pin->end - pin->start, 0);
	pin_attach(region);
}

/* fork() does not wait for these locks, since their holder may hold one of the allocator's. */
void pins_forked(struct key_table *table, bool interrupted)
{
	extents_lock = (struct lock){ 0 };
	if (!interrupted && !open_departures)
		return;
	open_departures = 0;
	extents_reset();
	for (struct region **place = table->regions; place < table->regions + KEY_TABLE_SIZE;
	     place++)
		if (*place && (*place)->pin)
			start_afresh(*place);
}
