/* The checks of an access against its key, with the reason for each refusal. */
#include "memory/keys.h"

#include <inttypes.h>

#include "base/log.h"

#define OWNER_TEXT_SIZE 320

#define deny(access, format, ...)                                                                \
	refuse(false, "QP %#x: %s of %" PRIu64 " bytes at %#" PRIx64 " refused: %s %#x " format, \
	       (access)->by->qpn, (access)->what, (access)->length, (access)->iova,              \
	       (access)->right &RKEY_RIGHTS ? "rkey" : "lkey", (access)->key, ##__VA_ARGS__)

static const char *right_name(uint32_t right)
{
	switch (right) {
	case IBV_ACCESS_LOCAL_WRITE:
		return "IBV_ACCESS_LOCAL_WRITE";
	case IBV_ACCESS_REMOTE_WRITE:
		return "IBV_ACCESS_REMOTE_WRITE";
	case IBV_ACCESS_REMOTE_READ:
		return "IBV_ACCESS_REMOTE_READ";
	case RIGHT_FLUSH_GLOBAL:
		return "IBV_ACCESS_FLUSH_GLOBAL";
	case RIGHT_FLUSH_PERSISTENT:
		return "IBV_ACCESS_FLUSH_PERSISTENT";
	default:
		return "IBV_ACCESS_REMOTE_ATOMIC";
	}
}

static COLD bool deny_range(const struct region *region, const struct access *access)
{
	if (region_covers(region, access->iova, 0))
		return deny(access, "covers only %" PRIu64 " bytes from there",
			    region->length - (access->iova - region->iova));
	return deny(access, "covers the %" PRIu64 " bytes at %#" PRIx64, region->length,
		    region->iova);
}

static const struct observer *observer_of(const struct region *region, const struct access *access)
{
	return region_backing(region)->has_addresses ? access->by->table->observer : NULL;
}

static COLD bool deny_fault(const struct region *region, const struct access *access)
{
	const struct observer *observer = observer_of(region, access);
	uintptr_t address = region_position(region, access->iova);
	char owner[OWNER_TEXT_SIZE];

	/* A card would have gone on with the pages that it had pinned. */
	if (checking && !(region->access & IBV_ACCESS_ON_DEMAND))
		finding(FINDING_REGION,
			"memory region %#x, from %s: unmapped or protected while a %s of QP %#x uses its %" PRIu64
			" bytes at %#" PRIx64 "%s",
			access->key, region->origin ?: "a work request", access->what,
			access->by->qpn, access->length, access->iova,
			observer ? observer->name_owner(address, owner, sizeof(owner)) : "");
	return deny(access, "covers memory that is unmapped or protected");
}

static COLD bool permits_other_key(const struct region *region, const struct access *access)
{
	bool remote = access->right & RKEY_RIGHTS;

	if (!region || !region->keys_differ || either_key(region->key) != either_key(access->key))
		return deny(access, "is not the key of any region");
	return !mistake(true, "QP %#x: a %s has the region's %s %#x in place of its %s",
			access->by->qpn, access->what, remote ? "lkey" : "rkey", access->key,
			remote ? "rkey" : "lkey");
}

static inline bool permits(const struct region *region, const struct access *access)
{
	if (unlikely(!region || region_key(region, access->right) != access->key) &&
	    !permits_other_key(region, access))
		return false;
	if (unlikely(region->pd != access->by->pd))
		return deny(access, "belongs to another protection domain");
	if (unlikely(region->kind != REGION_PLAIN)) {
		if (!region->valid)
			return deny(access, "is not bound, or was invalidated");
		if (region->kind != REGION_FAST && !(access->right & RKEY_RIGHTS))
			return deny(access, "is a window, which only a peer can use");
		if (region->kind == REGION_WINDOW_2 && region->qpn != access->by->qpn)
			return deny(access, "is a window bound to QP %#x", region->qpn);
	}
	if (unlikely(access->right & ~region->access))
		return deny(access, "lacks %s", right_name(access->right));
	return likely(region_covers(region, access->iova, access->length)) ||
	       deny_range(region, access);
}

static inline void put_region(struct region *region)
{
	if (unlikely(region && region->kind != REGION_PLAIN))
		lock_release(&region->lock, RANK_REGION);
}

static struct region *find_region(const struct access *access)
{
	struct key_table *table = access->by->table;
	struct region *region = load_acquire(key_place(table, access->key));
	__typeof__(table->find_shared) find_shared = load_relaxed(&table->find_shared);

	if (!find_shared ||
	    (region && region->pd == access->by->pd &&
	     (region->kind != REGION_PLAIN || either_key(region->key) == either_key(access->key))))
		return region;
	return find_shared(access) ?: region;
}

/* The lock is held during the copy, so that no byte moves after an invalidation completes. */
static inline struct region *get_region(const struct access *access)
{
	struct region *region = find_region(access);

	if (unlikely(region && region->kind != REGION_PLAIN))
		lock_take(&region->lock, RANK_REGION);
	if (likely(permits(region, access)))
		return region;
	put_region(region);
	return NULL;
}

/* The arguments come by value, so that the usual case need not build them in memory. */
bool key_transfer(struct access access, struct transfer transfer)
{
	struct region *region = get_region(&access);

	if (!region)
		return false;

	const struct observer *observer =
		transfer.by_observer ? NULL : observer_of(region, &access);
	struct sighting sighting = { &access, region_position(region, access.iova),
				     transfer.writing, &transfer };

	if (observer)
		observer->begin(&sighting);

	bool ok = region_backing(region)->transfer(region, sighting.address, &transfer) ||
		  (!transfer.by_observer && deny_fault(region, &access));

	if (observer)
		observer->end(&sighting);
	put_region(region);
	return ok;
}

bool key_locate(const struct access *access, struct location *where)
{
	const struct region *region = load_acquire(key_place(access->by->table, access->key));

	if (!region || region->kind != REGION_PLAIN || !region_backing(region)->has_addresses ||
	    region_key(region, access->right) != access->key || region->pd != access->by->pd ||
	    access->right & ~region->access || !region_covers(region, access->iova, access->length))
		return false;
	*where = (struct location){ region_position(region, access->iova),
				    region->access & IBV_ACCESS_RELAXED_ORDERING,
				    region->is_private };
	return true;
}

bool key_check(const struct access *access)
{
	struct region *region = get_region(access);

	put_region(region);
	return region;
}

bool key_flush(struct access access, bool whole)
{
	struct key_table *table = access.by->table;
	const struct region *named = find_region(&access);

	/* Only a plain region can have the right, and its range never changes. */
	if (whole && named && named->kind == REGION_PLAIN) {
		access.iova = named->iova;
		access.length = named->length;
	}

	struct region *region = get_region(&access);

	if (!region)
		return false;

	bool done = access.right != RIGHT_FLUSH_PERSISTENT || !table->persist ||
		    !region_backing(region)->has_addresses ||
		    table->persist(region_position(region, access.iova), access.length) ||
		    deny(&access, "covers memory that could not be written to its file");

	put_region(region);
	full_fence();
	return done;
}

bool key_update(const struct access *access, word_update *update, const void *argument,
		uint64_t *old)
{
	struct region *region = get_region(access);

	if (!region)
		return false;

	const struct observer *observer = observer_of(region, access);
	struct sighting sighting = { access, region_position(region, access->iova), true };

	if (observer)
		observer->begin(&sighting);

	enum update_result result =
		region_backing(region)->update(region, sighting.address, update, argument, old);

	if (result == UPDATE_MISALIGNED)
		(void)deny(access, "maps it to a misaligned address");
	else if (result == UPDATE_FAULT)
		deny_fault(region, access);
	if (observer)
		observer->end(&sighting);
	put_region(region);
	return result == UPDATE_DONE;
}
