/* Binding, fast registration and invalidation: their rules, under the key's own lock. */
#include "memory/mw.h"

#include <inttypes.h>

#include "base/log.h"
#include "memory/layout.h"

#define WRITE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

#define deny(by, action, key, format, ...)                                              \
	refuse(false, "QP %#x: " action " of key %#x refused: " format, (by)->qpn, key, \
	       ##__VA_ARGS__)

/* Finds a changeable key of the accessor's PD, whatever its tag, and locks it. */
static struct region *lock_key(const struct accessor *by, uint32_t key)
{
	struct region *region = load_acquire(key_place(by->table, key));

	if (!region || region->kind == REGION_PLAIN || load_relaxed(&region->pd) != by->pd)
		return NULL;
	lock_take(&region->lock, RANK_REGION);
	if ((region->key ^ key) <= KEY_TAG_MASK)
		return region;
	lock_release(&region->lock, RANK_REGION);
	return NULL;
}

void mw_unbind(struct region *window)
{
	if (window->parent)
		atomic_add(&window->parent->windows, -1);
	window->parent = NULL;
	window->valid = false;
}

static bool may_bind_to(const struct accessor *by, const struct region *parent,
			const struct wqe_bind *bind)
{
	if (!parent || parent->kind != REGION_PLAIN || parent->key != bind->region_key ||
	    load_relaxed(&parent->pd) != by->pd)
		return deny(by, "bind", bind->key, "%#x is no region of the QP's PD",
			    bind->region_key);
	if (!(parent->access & IBV_ACCESS_MW_BIND))
		return deny(by, "bind", bind->key, "the region lacks IBV_ACCESS_MW_BIND");
	if (bind->access & WRITE_RIGHTS && !(parent->access & IBV_ACCESS_LOCAL_WRITE))
		return deny(by, "bind", bind->key, "the region lacks IBV_ACCESS_LOCAL_WRITE");
	if (!region_covers(parent, bind->iova, bind->length))
		return deny(by, "bind", bind->key,
			    "the region does not cover the %" PRIu64 " bytes at %#" PRIx64,
			    bind->length, bind->iova);
	return true;
}

static bool bind_locked(const struct accessor *by, struct region *window,
			const struct wqe_bind *bind)
{
	struct region *parent = load_acquire(key_place(by->table, bind->region_key));
	bool zero_based = bind->access & IBV_ACCESS_ZERO_BASED;

	if (window->kind != bind->window_type)
		return deny(by, "bind", bind->key, "it is no window of type %d", bind->window_type);
	if (window->kind == REGION_WINDOW_2 && (window->valid || !bind->length))
		return deny(by, "bind", bind->key,
			    "a type 2 window must be invalidated first, and needs a length");
	if (window->kind == REGION_WINDOW_1 && zero_based)
		return deny(by, "bind", bind->key, "a type 1 window cannot be zero-based");
	if (bind->length && !may_bind_to(by, parent, bind))
		return false;

	mw_unbind(window);
	store_relaxed(&window->key, bind->key);
	if (!bind->length)
		return true;

	atomic_add(&parent->windows, 1);
	window->parent = parent;
	window->access = bind->access;
	window->base = region_position(parent, bind->iova);
	window->iova = zero_based ? 0 : bind->iova;
	window->length = bind->length;
	window->qpn = by->qpn;
	window->valid = true;
	return true;
}

static bool register_locked(const struct accessor *by, struct region *region,
			    const struct wqe_bind *bind)
{
	uint64_t page_mask = (1ULL << bind->page_shift) - 1;

	if (region->kind != REGION_FAST || bind->page_count > region->max_pages)
		return deny(by, "fast registration", bind->key, "it has no room for %u pages",
			    bind->page_count);
	if (region->valid)
		return deny(by, "fast registration", bind->key, "it must be invalidated first");
	if (!guard_copy(region->pages, bind->pages, bind->page_count * sizeof(uint64_t),
			COPY_PLAIN))
		return deny(by, "fast registration", bind->key, "the page list is unmapped");
	for (uint32_t i = 0; i < bind->page_count; i++)
		if (region->pages[i] & page_mask)
			return deny(by, "fast registration", bind->key, "page %u is misaligned", i);

	store_relaxed(&region->key, bind->key);
	region->access = bind->access;
	region->backing = &page_list_backing;
	region->page_shift = bind->page_shift;
	region->base = bind->iova & page_mask;
	region->iova = bind->iova;
	region->length = bind->length;
	region->valid = true;
	return true;
}

static bool invalidate_locked(const struct accessor *by, struct region *region,
			      const struct wqe_bind *bind)
{
	if (region->kind == REGION_WINDOW_1)
		return deny(by, "invalidation", bind->key,
			    "a type 1 window is unbound by binding 0 bytes");
	if (region->key != bind->key)
		return deny(by, "invalidation", bind->key, "its current key is %#x", region->key);
	if (region->valid && region->kind == REGION_WINDOW_2 && region->qpn != by->qpn)
		return deny(by, "invalidation", bind->key, "it is bound to QP %#x", region->qpn);
	mw_unbind(region);
	return true;
}

static bool change(const struct accessor *by, const struct wqe_bind *bind,
		   bool (*apply)(const struct accessor *by, struct region *region,
				 const struct wqe_bind *bind))
{
	struct region *region = lock_key(by, bind->key);

	if (!region)
		return deny(by, "change", bind->key,
			    "it is no window, fast region or indirect key of the QP's PD");
	bool ok = apply(by, region, bind);
	lock_release(&region->lock, RANK_REGION);
	return ok;
}

bool mw_bind(const struct accessor *by, const struct wqe_bind *bind)
{
	return change(by, bind, bind_locked);
}

bool region_register(const struct accessor *by, const struct wqe_bind *bind)
{
	return change(by, bind, register_locked);
}

bool key_invalidate(const struct accessor *by, uint32_t key)
{
	return change(by, &(struct wqe_bind){ .key = key }, invalidate_locked);
}

bool indirect_change(const struct accessor *by, struct region *region,
		     const struct wqe_layout *layout, const struct key_piece *pieces)
{
	uint32_t changes = layout->changes;

	if (region->kind != REGION_INDIRECT)
		return deny(by, "layout", layout->key, "it is no indirect key");
	if (changes & LAYOUT_IF_INVALID && region->valid)
		return deny(by, "layout", layout->key, "it must be invalidated first");
	if (changes & LAYOUT_PIECES && layout->count > region->layout->capacity)
		return deny(by, "layout", layout->key, "it has room for %u entries, and not for %u",
			    region->layout->capacity, layout->count);

	store_relaxed(&region->key, layout->key);
	if (changes & LAYOUT_PIECES) {
		layout_set(region->layout, pieces, layout->count, layout->rounds);
		region->base = layout->offset;
	}
	if (changes & LAYOUT_ACCESS)
		region->access = layout->access & (IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS);
	if (changes & LAYOUT_IOVA)
		region->iova = layout->iova;
	if (changes & LAYOUT_LENGTH)
		region->length = layout->length;
	region->valid |= (changes & LAYOUT_VALIDATE) != 0;
	return true;
}

bool key_set_layout(const struct accessor *by, const struct wqe_layout *layout,
		    const struct key_piece *pieces)
{
	struct region *region = lock_key(by, layout->key);

	if (!region)
		return deny(by, "layout", layout->key, "it is no indirect key of the QP's PD");

	bool ok = indirect_change(by, region, layout, pieces);

	lock_release(&region->lock, RANK_REGION);
	return ok;
}
