/*
 * Before any page moves, its regions are paused: they get the backing that looks for each page, and
 * the accesses that had begun are waited for. Importers wait until the regions are resumed.
 */
#include "memory/pin/departure.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "memory/pin/access.h"
#include "memory/revoke.h"

/* One change to the pins, under the key table's lock. */
struct change {
	struct key_table *table;
	struct pin *paused; /* a list */
	int saved_errno;
};

/* Which extents a change is for, by their pins' age and by the program's new rights. */
struct filter {
	uint64_t serial; /* no newer pin's; 0 for all */
	bool by_rights;
	int rights;
	bool gains; /* those that are protected and get enough; otherwise the opposite */
};

static const struct filter all;

/* The table never goes away, so it is remembered past the last pin. */
static struct key_table *table_of_pins(void)
{
	static struct key_table *known;
	struct key_table *table = load_acquire(&pinned_table);

	if (table)
		store_relaxed(&known, table);
	return load_relaxed(&known);
}

static bool passes(const struct filter *filter, const struct extent *extent)
{
	int needed = extent->pin->writable ? PROT_READ | PROT_WRITE : PROT_READ;
	bool enough = (filter->rights & needed) == needed;
	bool is_protected = extent->flags & EXTENT_PROTECTED;

	if (filter->serial && extent->pin->serial > filter->serial)
		return false;
	return !filter->by_rights || (enough == filter->gains && is_protected == filter->gains);
}

/* The first extent in the range that passes the filter, or NULL. */
static struct extent *first_passing(uintptr_t start, uintptr_t end, const struct filter *filter)
{
	ranges_for_each(now, &located, start, end)
	{
		if (passes(filter, extent_at(now)))
			return extent_at(now);
	}
	return NULL;
}

/* Takes only the short lock, so that a call for other memory never waits for a change. */
static bool concerns_a_pin(uintptr_t start, uintptr_t end, const struct filter *filter)
{
	if (!pins_exist() || start % (uintptr_t)getpagesize() || end <= start)
		return false;
	extents_take_lock();

	bool found = first_passing(start, end, filter);

	extents_release_lock();
	return found;
}

static struct change change_begin(void)
{
	struct change change = { .table = table_of_pins(), .saved_errno = errno };

	lock_take(&change.table->lock, RANK_KEYS);
	return change;
}

static void pause_pin(struct change *change, struct pin *pin)
{
	struct region *region = pin->region;

	if (!region || pin->paused)
		return;
	pin->paused = true;
	pin->next_paused = change->paused;
	change->paused = pin;
	store_relaxed(&region->displaced, true);
	store_fenced(&region->backing, &pin_backing);
	region_revoke(region);
}

static void pause_pins(struct change *change, const struct ranges *set, uintptr_t start,
		       uintptr_t end, const struct filter *filter)
{
	ranges_for_each(now, set, start, end)
	{
		if (passes(filter, extent_at(now)))
			pause_pin(change, extent_at(now)->pin);
	}
}

static void change_end(const struct change *change)
{
	struct share_span spans[SHARE_SPANS];

	for (struct pin *pin = change->paused; pin; pin = pin->next_paused) {
		pin->paused = false;
		pin_attach(pin->region);
		if (pin->moving)
			continue;
		pin_describe(pin->region, spans);
		shared_region_restore(pin->region, spans);
	}
	lock_release(&change->table->lock, RANK_KEYS);
	errno = change->saved_errno;
}

static uintptr_t end_of(uintptr_t start, size_t length)
{
	return align_up(start + length, (uintptr_t)getpagesize());
}

static void open_departure(struct departure *departure)
{
	open_departures += !departure->open;
	departure->open = true;
}

void departure_keep(struct departure *departure, uintptr_t start, size_t length, enum fate fate)
{
	uintptr_t end = end_of(start, length);

	if (!concerns_a_pin(start, end, &all))
		return;

	struct change change = change_begin();

	open_departure(departure);
	pause_pins(&change, &located, start, end, &all);
	extents_take_lock();
	park(start, end, fate, &departure->receipt);
	extents_release_lock();
	change_end(&change);
}

void departure_follow(struct departure *departure, uintptr_t start, size_t length)
{
	uintptr_t end = end_of(start, length);

	if (!concerns_a_pin(start, end, &all))
		return;

	struct change change = change_begin();

	open_departure(departure);
	departure->moving_from = start;
	pause_pins(&change, &located, start, end, &all);
	extents_take_lock();
	extents_cut(&located, start, end);
	/* They leave `located`, since another thread may soon map something else there. */
	for (struct range *now; (now = ranges_find(&located, start, end, NULL));)
		extent_move(extent_at(now), &departure->moving, now->start,
			    extent_at(now)->flags | EXTENT_MOVING);
	extents_release_lock();
	change_end(&change);
}

static void land(struct departure *departure, uintptr_t start, size_t length)
{
	uintptr_t from = departure->moving_from;

	extents_cut(&departure->moving, from, from + length);
	while (departure->moving.root) {
		struct extent *extent = extent_at(departure->moving.root);
		uintptr_t offset = extent->now.start - from;

		if (offset < length)
			extent_move(extent, &located, start + offset,
				    extent->flags & ~EXTENT_MOVING);
		else
			extent_remove(extent, "the allocator has cut it off the end of its block");
	}
}

static void close_departure(struct departure *departure, bool undo, uintptr_t start, size_t length)
{
	if (!departure->open)
		return;

	struct change change = change_begin();

	pause_pins(&change, &departure->moving, 0, UINTPTR_MAX, &all);
	ranges_for_each(home, &departure->receipt.extents, 0, undo ? UINTPTR_MAX : 0)
	{
		const struct range *now = &extent_from(home)->now;

		pause_pins(&change, &located, now->start, now->end, &all);
	}
	extents_take_lock();
	land(departure, start, length);
	(undo ? unpark : stay_parked)(&departure->receipt);
	extents_release_lock();
	open_departures--;
	change_end(&change);
}

void departure_end(struct departure *departure, uintptr_t start, size_t length)
{
	close_departure(departure, false, start, end_of(0, length));
}

void departure_undo(struct departure *departure)
{
	close_departure(departure, true, departure->moving_from,
			UINTPTR_MAX - departure->moving_from);
}

static void change_rights(uintptr_t start, uintptr_t end, const struct filter *filter)
{
	struct pin receipt = { 0 };

	if (!concerns_a_pin(start, end, filter))
		return;

	struct change change = change_begin();

	/* All the pins there get the second address, so all are paused. */
	pause_pins(&change, &located, start, end, filter->gains ? filter : &all);
	extents_take_lock();
	if (!filter->gains)
		park(start, end, FATE_PROTECTED, &receipt);
	stay_parked(&receipt);
	extents_cut(&located, start, end);
	if (!filter->gains && first_passing(start, end, filter))
		pins_open_memory();
	for (struct extent *extent; (extent = first_passing(start, end, filter));)
		extent_move(extent, &located, extent->now.start, extent->flags ^ EXTENT_PROTECTED);
	extents_release_lock();
	change_end(&change);
}

void pins_protect(uintptr_t start, size_t length, int rights)
{
	change_rights(start, end_of(start, length),
		      &(struct filter){ .by_rights = true, .rights = rights });
}

void pins_unprotect(uintptr_t start, size_t length, int rights)
{
	change_rights(start, end_of(start, length),
		      &(struct filter){ .by_rights = true, .rights = rights, .gains = true });
}

void pins_lose(uintptr_t start, uintptr_t end, uint64_t serial, const char *loss)
{
	const struct filter older = { .serial = serial };

	if (!concerns_a_pin(start, end, &older))
		return;

	struct change change = change_begin();

	pause_pins(&change, &located, start, end, &older);
	extents_take_lock();
	extents_cut(&located, start, end);
	for (struct extent *extent; (extent = first_passing(start, end, &older));)
		extent_remove(extent, loss);
	extents_release_lock();
	change_end(&change);
}

bool pins_next_range(uintptr_t *start, uintptr_t *end)
{
	const struct range *now = NULL;

	if (!pins_exist())
		return false;
	extents_take_lock();
	while ((now = ranges_find(&located, *end, UINTPTR_MAX, now)) && extent_at(now)->flags)
		;
	if (now) {
		*start = MAX(now->start, *end);
		*end = now->end;
	}
	extents_release_lock();
	return now;
}
