/* Draws keys, and makes sure that nothing still uses a region that has left the table. */
#include "memory/registry.h"

#include "base/invariant.h"
#include "base/log.h"
#include "base/sys.h"
#include "memory/flusher.h"
#include "memory/mw.h"
#include "memory/pin/pin.h"
#include "memory/revoke.h"
#include "memory/share/members.h"

/* At most half of the places are taken by one process, but several may share a context. */
#define DRAWS_BEFORE_BURIAL 16
#define MAX_DRAWS 1024

/* Keeps the place of a region that is being changed. No key or PD matches it. */
static struct region placeholder;

/* Programs take all ones for "no key", and also small numbers: 0, 0xff, 0x100 and more. */
static bool is_usable(uint32_t key)
{
	return (key & ~RKEY_BIT) > UINT16_MAX && ~either_key(key) > KEY_TAG_MASK;
}

static bool draw_key(struct region *region)
{
	uint32_t kept = region->kind == REGION_INDIRECT ? KEY_TAG_MASK : 0;

	for (int draws = 0; draws < MAX_DRAWS; draws++) {
		region->key = ((uint32_t)sys_random() & ~kept) | (region->key & kept);
		if (is_usable(region->key) && !*key_place(region->table, region->key) &&
		    shared_key_claim(region))
			return true;
		if (draws == DRAWS_BEFORE_BURIAL && region->share && region->share->table)
			share_bury_dead(region->share);
	}
	return false;
}

static void show_again(const struct region *region)
{
	struct share_span spans[SHARE_SPANS];

	pin_describe(region, spans);
	shared_region_restore(region, spans);
}

int region_add(struct region *region)
{
	struct key_table *table = region->table;
	struct share_span spans[SHARE_SPANS];

	region->handle = share_unlisted_handle();
	lock_take(&table->lock, RANK_KEYS);

	bool added = table->count < MAX_MR && draw_key(region);

	if (added) {
		pin_attach(region);
		table->count++;
		store_release(key_place(table, region->key), region);
	}
	if (added && region->kind == REGION_PLAIN && region_backing(region)->has_addresses) {
		pin_describe(region, spans);
		shared_region_add(region, spans);
	}
	lock_release(&table->lock, RANK_KEYS);
	return added ? 0
		     : refuse(ENOMEM, "registration refused: there are %d regions and windows",
			      MAX_MR);
}

static struct region **place_of(const struct region *region)
{
	return key_place(region->table, load_relaxed(&region->key));
}

/* Leaves the placeholder in the region's place, and its importers waiting. */
static int withdraw(struct region *region)
{
	invariant(load_relaxed(place_of(region)) == region);
	if (!load_acquire(&region->windows)) {
		store_fenced(place_of(region), &placeholder);
		region_revoke(region);
		/* A bind may have been under way. */
		if (!load_acquire(&region->windows))
			return 0;
		store_release(place_of(region), region);
		show_again(region);
	}
	return refuse(EBUSY, "region %#x is busy: a window is bound to it", region->key);
}

int region_remove(struct region *region)
{
	struct key_table *table = region->table;

	lock_take(&table->lock, RANK_KEYS);

	int err = withdraw(region);

	if (!err) {
		mw_unbind(region);
		pin_detach(region);
		shared_region_remove(region);
		store_release(place_of(region), NULL);
		table->count--;
	}
	lock_release(&table->lock, RANK_KEYS);
	if (err)
		return err;
	/* A flush may take seconds, so other registrations do not wait for it. */
	if (region->access & RIGHT_FLUSH_PERSISTENT)
		flusher_revoke(region);
	pin_free(region->pin);
	return 0;
}

int region_change(struct region *region, const struct region *changed)
{
	struct pin *old_pin = region->pin;

	lock_take(&region->table->lock, RANK_KEYS);

	bool was_persistent = region->access & RIGHT_FLUSH_PERSISTENT;
	int err = region->pd ? withdraw(region)
			     : refuse(EINVAL, "rereg_mr refused: an importer has deregistered it");

	if (!err) {
		pin_detach(region);
		region->access = changed->access;
		region->pd = changed->pd;
		region->pd_handle = changed->pd_handle;
		region->iova = changed->iova;
		region->length = changed->length;
		region->base = changed->base;
		region->backing = changed->backing;
		region->is_private = changed->is_private;
		region->displaced = false;
		region->pin = changed->pin;
		region->far = changed->far;
		pin_attach(region);
		store_release(place_of(region), region);
		show_again(region);
	}
	lock_release(&region->table->lock, RANK_KEYS);
	if (!err && was_persistent)
		flusher_revoke(region);
	if (!err && old_pin != changed->pin)
		pin_free(old_pin);
	return err;
}

static void answer(struct share *share, struct share_record *record)
{
	uint64_t request = load_acquire(&record->request);
	uint32_t handle = state_handle(request);
	struct share_facts facts;

	if ((uint32_t)request != REQUEST_MADE || !share_read(share, handle, SHARE_MR, &facts))
		return;

	struct region *region = *key_place(share->keys, facts.key);

	if (!region || region->share != share || region->handle != handle ||
	    !share_is_own(share, handle))
		return;
	if (withdraw(region)) {
		store_fenced(&record->request, (uint64_t)handle << 32 | REQUEST_BUSY);
		return;
	}
	store_relaxed(&region->pd, NULL);
	store_release(place_of(region), region);
	share_remove(share, handle);
}

void registry_answer(struct share *share)
{
	struct share_member *self = share->table ? share_self(share) : NULL;

	if (!self || !load_relaxed(&self->asked) || !atomic_swap(&self->asked, 0))
		return;
	for (uint32_t slot = 0; slot < MIN(load_relaxed(&share->table->used), SHARE_SLOTS); slot++)
		answer(share, &share->table->records[slot]);
}

void registry_forked(struct key_table *table)
{
	bool interrupted = lock_is_held(&table->lock);

	table->lock = (struct lock){ 0 };
	table->process = sys_random();
	flusher_forked();
	pins_forked(table, interrupted);
}
