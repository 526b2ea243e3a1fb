/* The checks of an access against its key, with the reason for each refusal. */
#include "memory/keys.h"

#include <inttypes.h>

#include "base/log.h"
#include "memory/gpu/bus.h"
#include "memory/layout.h"
#include "memory/nesting.h"

#define OWNER_TEXT_SIZE 320

THREAD_LOCAL bool last_access_pending;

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

/* The region that has the bytes. */
static inline const struct region *holder_of(const struct region *region)
{
	return region->parent ? region->parent : region;
}

static const struct observer *observer_of(const struct region *region, const struct access *access)
{
	return region_backing(holder_of(region))->has_addresses ? access->by->table->observer
								: NULL;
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

static inline bool permits(const struct region *region, const struct access *access,
			   bool in_same_pd)
{
	if (unlikely(!region || region_key(region, access->right) != access->key) &&
	    !permits_other_key(region, access))
		return false;
	if (unlikely(!in_same_pd))
		return deny(access, "belongs to another protection domain");
	if (unlikely(region->kind != REGION_PLAIN)) {
		if (!region->valid)
			return deny(access, "is not bound, or was invalidated");
		if (region->kind < REGION_FAST && !(access->right & RKEY_RIGHTS))
			return deny(access, "is a window, which only a peer can use");
		if (region->kind == REGION_WINDOW_2 && region->qpn != access->by->qpn)
			return deny(access, "is a window bound to QP %#x", region->qpn);
	}
	if (unlikely(access->right & ~region->access))
		return deny(access, "lacks %s", right_name(access->right));
	return likely(region_covers(region, access->iova, access->length)) ||
	       deny_range(region, access);
}

static bool is_indirect(const struct region *region)
{
	return region && region->kind == REGION_INDIRECT;
}

static bool nests(const struct region *indirect)
{
	struct layout *layout = indirect->layout;

	if (layout->nesting == NESTING_UNKNOWN) {
		layout->nesting = NESTING_NONE;
		for (uint32_t i = 0; i < layout->count; i++)
			if (is_indirect(load_acquire(
				    key_place(indirect->table, layout->pieces[i].key))))
				layout->nesting = NESTING_SOME;
	}
	return layout->nesting == NESTING_SOME;
}

/* These two are for a region that is not plain. */
static NOINLINE void lock_region(struct region *region)
{
	lock_take(&region->lock, RANK_REGION);
	if (region->kind != REGION_INDIRECT || !nests(region))
		return;
	lock_release(&region->lock, RANK_REGION);
	lock_take(&region->table->nesting_lock, RANK_NESTING);
	lock_take(&region->lock, RANK_REGION);
}

static NOINLINE void unlock_region(struct region *region)
{
	lock_release(&region->lock, RANK_REGION);
	if (rank_is_held(RANK_NESTING))
		lock_release(&region->table->nesting_lock, RANK_NESTING);
}

static inline void put_region(struct region *region)
{
	if (unlikely(region && region->kind != REGION_PLAIN))
		unlock_region(region);
}

static inline bool is_in_pd(const struct region *region, const struct access *access)
{
	return region && load_relaxed(&region->pd) == access->by->pd;
}

/* A window's tag changes, so only its place and its random bits are compared. */
static bool has_key(const struct region *region, uint32_t key)
{
	uint32_t difference = either_key(load_relaxed(&region->key)) ^ either_key(key);

	return difference <= (region->kind == REGION_PLAIN ? 0 : KEY_TAG_MASK);
}

/*
 * Returns NULL if the key refuses, or is pending. With `whole`, it first sets the access's range to
 * a plain region's. The lock is held during the copy, so that no byte moves after an invalidation.
 */
static inline struct region *get_region(struct access *access, struct stand_in *stand_in,
					bool whole)
{
	struct key_table *table = access->by->table;
	struct region *region = load_acquire(key_place(table, access->key));
	__typeof__(table->find_shared) find_shared = load_relaxed(&table->find_shared);
	bool in_same_pd = is_in_pd(region, access);

	last_access_pending = false;
	if (find_shared && !(in_same_pd && has_key(region, access->key))) {
		enum outcome outcome = find_shared(access, stand_in, &region);

		last_access_pending = outcome == ACCESS_PENDING;
		if (last_access_pending)
			return NULL;
		in_same_pd |= outcome == ACCESS_DONE;
	}
	if (whole && region && region->kind == REGION_PLAIN) {
		access->iova = region->iova;
		access->length = region->length;
	}
	if (unlikely(region && region->kind != REGION_PLAIN))
		lock_region(region);
	if (likely(permits(region, access, in_same_pd)))
		return region;
	put_region(region);
	return NULL;
}

static bool conclude(const struct region *region, const struct access *access, enum outcome outcome)
{
	last_access_pending = outcome == ACCESS_PENDING;
	if (outcome == ACCESS_MISALIGNED)
		return deny(access, "maps it to a misaligned address");
	if (outcome == ACCESS_FAULT)
		return deny_fault(region, access);
	return outcome == ACCESS_DONE;
}

/*
 * The region one level down that has byte `done` of an access to an indirect key, or NULL. `part`
 * gets what lies in it. The outermost key grants the peer's rights, so the others need only local
 * ones.
 */
static const struct region *step_down(const struct region *indirect, struct access access,
				      uint64_t done, struct access *part, struct nest *nest)
{
	uint64_t at = region_position(indirect, access.iova);

	if (!layout_covers(indirect->layout, at, access.length)) {
		(void)deny(&access, "is longer than its entries");
		return NULL;
	}

	struct ibv_sge piece = layout_find(indirect->layout, at + done);

	*part = access;
	part->key = piece.lkey;
	part->iova = piece.addr;
	part->length = MIN(piece.length, access.length - done);
	part->right = access.right & ~IBV_ACCESS_REMOTE_READ ? IBV_ACCESS_LOCAL_WRITE : 0;

	struct region *region = load_acquire(key_place(access.by->table, part->key));

	if (region && region->kind != REGION_PLAIN &&
	    !(is_indirect(region) && nest_enter(nest, region))) {
		(void)deny(&access, "has an entry with key %#x, which %s", part->key,
			   is_indirect(region) ? "lies too deep, or within itself"
					       : "is a window's or a fast region's");
		return NULL;
	}
	if (!permits(region, part, is_in_pd(region, part)))
		return NULL;
	part->right = access.right;
	return region;
}

/* The same, down to a plain region. The keys of the previous part are unlocked first. */
static const struct region *get_part(const struct region *indirect, const struct access *access,
				     uint64_t done, struct access *part, struct nest *nest)
{
	nest_leave_all(nest);

	const struct region *region = step_down(indirect, *access, done, part, nest);

	while (is_indirect(region))
		region = step_down(region, *part, 0, part, nest);
	return region;
}

/* Each piece only moves up from round to round, so the first and the last round stand for all. */
static COLD bool parts_permit(const struct region *indirect, const struct access *access)
{
	uint64_t round = indirect->layout->round_size;
	struct nest nest = { .depth = 0 };
	struct access part = { .length = 0 };
	bool permitted = true;

	for (uint64_t done = 0; permitted && done < access->length; done += part.length) {
		if (done >= round && access->length - done > round && round)
			done = access->length - round;
		permitted = get_part(indirect, access, done, &part, &nest);
	}
	nest_leave_all(&nest);
	return permitted;
}

static inline bool transfer_in(const struct region *region, struct access access,
			       struct transfer transfer)
{
	const struct region *holder = holder_of(region);
	const struct observer *observer =
		transfer.by_observer ? NULL : observer_of(region, &access);
	struct sighting sighting = { .access = &access,
				     .address = region_position(region, access.iova),
				     .writing = transfer.writing,
				     .displaced = load_relaxed(&holder->displaced),
				     .transfer = &transfer };

	if (observer)
		observer->begin(&sighting);

	enum outcome outcome =
		region_backing(holder)->transfer(holder, sighting.address, &transfer);
	bool done =
		transfer.by_observer ? outcome == ACCESS_DONE : conclude(region, &access, outcome);

	if (observer)
		observer->end(&sighting);
	return done;
}

static NOINLINE bool transfer_in_parts(const struct region *indirect, const struct access *access,
				       struct transfer transfer)
{
	struct nest nest = { .depth = 0 };
	struct access part = { .length = 0 };
	bool moved = true;

	for (uint64_t done = 0; moved && done < access->length; done += part.length) {
		const struct region *region = get_part(indirect, access, done, &part, &nest);

		transfer.length = part.length;
		moved = region && transfer_in(region, part, transfer);
		transfer.buffer += part.length;
	}
	nest_leave_all(&nest);
	return moved;
}

/* The arguments come by value, so that the usual case need not build them in memory. */
bool key_transfer(struct access access, struct transfer transfer)
{
	struct stand_in stand_in;
	struct region *region = get_region(&access, &stand_in, false);

	if (!region)
		return false;

	bool done = region->kind == REGION_INDIRECT
			    ? parts_permit(region, &access) &&
				      transfer_in_parts(region, &access, transfer)
			    : transfer_in(region, access, transfer);

	put_region(region);
	return done;
}

bool key_locate(const struct access *access, struct location *where)
{
	const struct region *region = key_plain_region(access);

	if (!region || !region_backing(region)->has_addresses || load_relaxed(&region->displaced))
		return false;
	*where = (struct location){ .address = region_position(region, access->iova),
				    .relaxed = region->access & IBV_ACCESS_RELAXED_ORDERING,
				    .is_private = region->is_private,
				    .on_demand = region->access & IBV_ACCESS_ON_DEMAND };
	return true;
}

/* That of the piece's first byte. It may shorten the piece. */
static const struct far_memory *far_memory_under(struct key_table *table, struct ibv_sge *piece)
{
	struct region *region = load_acquire(key_place(table, piece->lkey));
	struct nest nest = { .depth = 0 };

	while (is_indirect(region) && nest_enter(&nest, region)) {
		uint64_t at = region_position(region, piece->addr);
		uint32_t most = piece->length;

		if (!layout_covers(region->layout, at, 1))
			break;
		*piece = layout_find(region->layout, at);
		piece->length = MIN(piece->length, most);
		region = load_acquire(key_place(table, piece->lkey));
	}
	nest_leave_all(&nest);
	return region ? region->far : NULL;
}

/* One round has all of the pieces. */
static const struct far_memory *far_part(const struct region *indirect, const struct access *access)
{
	uint64_t at = region_position(indirect, access->iova);
	uint64_t length = MIN(access->length, indirect->layout->round_size);
	const struct far_memory *found = NULL;

	if (!indirect->valid || !layout_covers(indirect->layout, at, length))
		return NULL;
	for (uint64_t done = 0; done < length && !found;) {
		struct ibv_sge piece = layout_find(indirect->layout, at + done);

		found = far_memory_under(access->by->table, &piece);
		done += piece.length;
	}
	return found;
}

const struct far_memory *key_far_memory(const struct access *access)
{
	struct region *region = load_acquire(key_place(access->by->table, access->key));

	if (!region || region->kind == REGION_PLAIN)
		return region ? region->far : NULL;
	lock_region(region);

	const struct far_memory *found =
		region->kind == REGION_INDIRECT ? far_part(region, access) : holder_of(region)->far;

	put_region(region);
	return found;
}

bool key_check(const struct access *access)
{
	struct stand_in stand_in;
	struct access checked = *access;
	struct region *region = get_region(&checked, &stand_in, false);
	bool permitted =
		region && (likely(region->kind != REGION_INDIRECT) || parts_permit(region, access));

	put_region(region);
	return permitted;
}

bool key_flush(struct access access, bool whole, uint32_t *ticket)
{
	struct key_table *table = access.by->table;
	struct stand_in stand_in;
	struct region *region = get_region(&access, &stand_in, whole);
	enum outcome outcome = ACCESS_DONE;

	if (!region)
		return false;
	if (access.right == RIGHT_FLUSH_PERSISTENT && table->persist)
		outcome = table->persist(holder_of(region), region_position(region, access.iova),
					 access.length, ticket);
	put_region(region);
	full_fence();
	last_access_pending = outcome == ACCESS_PENDING;
	if (outcome == ACCESS_FAULT)
		return deny(&access, "covers memory that could not be written to a file");
	return outcome == ACCESS_DONE;
}

/* An operation on one half of a word. */
struct half_update {
	word_update *update;
	const void *argument;
	bool second; /* in memory */
};

union halves {
	uint64_t word;
	uint32_t half[2];
};

static uint64_t update_half(uint64_t old, const void *argument)
{
	const struct half_update *how = argument;
	union halves value = { .word = old };

	value.half[how->second] = (uint32_t)how->update(value.half[how->second], how->argument);
	return value.word;
}

struct operation {
	word_update *update;
	const void *argument;
	uint64_t *old;
	struct bus_job *job; /* may be NULL */
};

/* Backings know only whole words. The other half lies in the same page, and keeps its value. */
static enum outcome update_at(const struct region *holder, uint64_t at, uint64_t size,
			      const struct operation *op)
{
	const struct backing *backing = region_backing(holder);

	if (op->job && backing->begin_update)
		return backing->begin_update(holder, at, size, op->job);
	if (size == sizeof(*op->old))
		return backing->update(holder, at, op->update, op->argument, op->old);

	struct half_update how = { .update = op->update,
				   .argument = op->argument,
				   .second = at & size };
	union halves value = { .word = 0 };
	enum outcome outcome = backing->update(holder, at & ~size, update_half, &how, &value.word);

	*op->old = value.half[how.second];
	return outcome;
}

static bool update_in(const struct region *region, const struct access *access,
		      const struct operation *op)
{
	const struct region *holder = holder_of(region);
	const struct observer *observer = observer_of(region, access);
	struct sighting sighting = { .access = access,
				     .address = region_position(region, access->iova),
				     .writing = true,
				     .displaced = load_relaxed(&holder->displaced) };

	if (observer)
		observer->begin(&sighting);

	bool done =
		conclude(region, access, update_at(holder, sighting.address, access->length, op));

	if (observer)
		observer->end(&sighting);
	return done;
}

static bool update_in_part(const struct region *indirect, const struct access *access,
			   const struct operation *op)
{
	struct nest nest = { .depth = 0 };
	struct access part;
	const struct region *region = get_part(indirect, access, 0, &part, &nest);
	bool done =
		region && (part.length == access->length ? update_in(region, &part, op)
							 : deny(access, "has it in two entries"));

	nest_leave_all(&nest);
	return done;
}

static NOINLINE bool update_in_backing(const struct access *access, struct operation op)
{
	struct stand_in stand_in;
	struct access checked = *access;
	struct region *region = get_region(&checked, &stand_in, false);

	if (!region)
		return false;

	bool done = region->kind == REGION_INDIRECT ? update_in_part(region, access, &op)
						    : update_in(region, access, &op);

	put_region(region);
	return done;
}

bool key_update(const struct access *access, word_update *update, const void *argument,
		uint64_t *old)
{
	uint64_t *word = key_plain_memory(access);

	return likely(word && ((uintptr_t)word | access->length) % sizeof(*word) == 0 &&
		      guard_update(word, update, argument, old)) ||
	       update_in_backing(
		       access,
		       (struct operation){ .update = update, .argument = argument, .old = old });
}

bool key_begin_update(const struct access *access, struct bus_job *job)
{
	return update_in_backing(access, (struct operation){ .update = job->update,
							     .argument = job->argument,
							     .old = &job->old,
							     .job = job });
}
