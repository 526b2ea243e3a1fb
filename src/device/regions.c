/* Draws keys, and makes sure that no engine still uses a region that has left the table. */
#include "device/regions.h"

#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "client/fork.h"
#include "device/card.h"
#include "memory/mw.h"

/* Taken by ibv_dereg_mr(), so nothing allocates under it. */
static struct mutex mutex = MUTEX_INIT(RANK_KEYS);
static struct key_table *table;
static uint32_t region_count;
/* Keeps the place of a region that is being changed. No key or PD matches it. */
static struct region placeholder;

static void lock(void)
{
	mutex_lock(&mutex);
}

static void unlock(void)
{
	mutex_unlock(&mutex);
}

static bool persist(uintptr_t address, uint64_t length)
{
	uintptr_t offset = address % (uintptr_t)getpagesize();
	int saved_errno = errno;
	/* ENOMEM means holes, which an on-demand region may have. The rest is written all the same.
	 */
	bool done =
		!syscall(SYS_msync, address - offset, MIN(length, INTPTR_MAX) + offset, MS_SYNC) ||
		errno == ENOMEM;

	errno = saved_errno;
	return done;
}

struct key_table *regions_table(void)
{
	static const struct fork_hooks hooks = { lock, unlock };

	on_fork(FORK_KEYS, &hooks);
	guard_install();
	lock();
	if (!table && (table = sys_pages(sizeof(*table))))
		table->persist = persist;

	struct key_table *result = table;

	unlock();
	return result;
}

int region_add(struct region *region)
{
	if (!regions_table())
		return refuse(ENOMEM, "registration failed: no memory for the key table");

	lock();
	bool full = region_count == MAX_MR;
	if (!full) {
		/* Programs take 0 and all ones for "no key". */
		do
			region->key = (uint32_t)sys_random();
		while (*key_place(table, region->key) ||
		       (region->key & ~RKEY_BIT) <= KEY_TAG_MASK ||
		       ~either_key(region->key) <= KEY_TAG_MASK);
		store_release(key_place(table, region->key), region);
		region_count++;
	}
	unlock();
	return full ? refuse(ENOMEM, "registration refused: the process has %d regions and windows",
			     MAX_MR)
		    : 0;
}

/* Leaves the placeholder in the region's place. */
static int withdraw(struct region *region, struct region **place)
{
	if (!load_acquire(&region->windows)) {
		store_fenced(place, &placeholder);
		card_quiesce(region->kind == REGION_PLAIN ? either_key(region->key) : 0);
		/* A bind may have been under way. */
		if (!load_acquire(&region->windows))
			return 0;
		store_release(place, region);
	}
	return refuse(EBUSY, "region %#x is busy: a window is bound to it", region->key);
}

static struct region **place_of(struct region *region)
{
	lock_take(&region->lock, RANK_REGION);
	struct region **place = key_place(table, region->key);
	lock_release(&region->lock, RANK_REGION);
	return place;
}

int region_remove(struct region *region)
{
	struct region **place = place_of(region);
	int err = withdraw(region, place);

	if (err)
		return err;
	mw_unbind(region);
	lock();
	store_release(place, NULL);
	region_count--;
	unlock();
	return 0;
}

int region_change(struct region *region, const struct region *changed)
{
	struct region **place = place_of(region);
	uint32_t key = region->key;
	int err = withdraw(region, place);

	if (err)
		return err;
	*region = *changed;
	region->key = key;
	store_release(place, region);
	return 0;
}
