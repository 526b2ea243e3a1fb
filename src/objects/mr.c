/* Registering, changing and deregistering memory regions and windows. */
#include "objects/mr.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/trace.h"
#include "device/gpu.h"
#include "device/regions.h"
#include "engine/gate/gate.h"
#include "host/memory_map.h"
#include "memory/layout.h"
#include "memory/mw.h"
#include "memory/pin/pin.h"
#include "memory/pin/stacks.h"
#include "memory/registry.h"
#include "objects/providers/provider.h"

/* From this long on, --trace shows it. */
#define SLOW_REGISTRATION (100 * MICROSECOND)

#define KNOWN_ACCESS ((2 * IBV_ACCESS_HUGETLB - 1) | FLUSH_RIGHTS)
#define REMOTE_WRITES (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

int mr_check_access(unsigned int access)
{
	access &= ~IBV_ACCESS_OPTIONAL_RANGE;
	if (access & ~KNOWN_ACCESS)
		return refuse(EINVAL, "registration refused: access flags %#x are not supported",
			      access & ~KNOWN_ACCESS);
	if (access & FLUSH_RIGHTS && !device_limit(LIMIT_FLUSH))
		return refuse_lacking("registration", "FLUSH", LIMIT_FLUSH);
	if (access & REMOTE_WRITES && !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(
			EINVAL,
			"registration refused: remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too");
	return 0;
}

/* Also takes away the right to atomics where the card has none on demand. */
static int fit_to_card(struct region *region)
{
	bool on_demand = region->access & IBV_ACCESS_ON_DEMAND;
	bool implicit = on_demand && region->length == SIZE_MAX;

	if (on_demand && !(device_limit(LIMIT_ODP) & IBV_ODP_SUPPORT))
		return refuse_lacking("registration", "on-demand paging", LIMIT_ODP);
	if (implicit && !(device_limit(LIMIT_ODP) & IBV_ODP_SUPPORT_IMPLICIT))
		return refuse_lacking("registration", "implicit on-demand regions", LIMIT_ODP);
	if (on_demand && !(device_limit(LIMIT_RC_ODP) & IBV_ODP_SUPPORT_ATOMIC))
		region->access &= ~IBV_ACCESS_REMOTE_ATOMIC;
	return implicit ? 0
			: check_limit("registration", "the length", region->length, LIMIT_MR_SIZE);
}

int mr_check_persistence(const struct region *region)
{
	if (!(region->access & RIGHT_FLUSH_PERSISTENT) ||
	    (!region->far && memory_has_files(region->base, MAX(region->length, 1))))
		return 0;
	return refuse(
		EINVAL,
		"registration refused: IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory, and the range at %#" PRIxPTR
		" has no file, or is no shared mapping of it",
		region->base);
}

static int check_range(const struct region *region)
{
	bool on_demand = region->access & IBV_ACCESS_ON_DEMAND;

	/* Linux counts pages, so it takes 0 bytes that lie within one. */
	bool has_page = region->length || region->base % (uintptr_t)getpagesize();

	if (!has_page || region->base + region->length < region->base ||
	    region->iova + (MAX(region->length, 1) - 1) < region->iova)
		return refuse(EINVAL,
			      "registration refused: %" PRIu64 " bytes at %#" PRIxPTR
			      " are no range",
			      region->length, region->base);
	if (region->access & IBV_ACCESS_HUGETLB && on_demand && region->length == SIZE_MAX)
		return refuse(
			EINVAL,
			"registration refused: an implicit on-demand region cannot have IBV_ACCESS_HUGETLB");
	return 0;
}

/* Finds out what its range lies in. After a success, let_go() must follow in the end. */
static int find_memory(struct region *region)
{
	bool writable = region_is_writable(region);
	int err = check_range(region);

	if (err || region->access & IBV_ACCESS_ON_DEMAND)
		return err ?: mr_check_persistence(region);

	bool mapped = memory_is_mapped(region->base, MAX(region->length, 1), writable);

	err = gpu_adopt(region, mapped);
	if (!err && !mapped && !region->far)
		err = refuse(EFAULT,
			     "registration refused: not all of the %" PRIu64 " bytes at %#" PRIxPTR
			     " are mapped and %s",
			     region->length, region->base, writable ? "writable" : "readable");
	if (!err && (err = mr_check_persistence(region)))
		gpu_release(region->far);
	return err;
}

/* An on-demand region follows its addresses, and any other keeps its pages. */
static int hold_pages(struct region *region)
{
	region->table = regions_table();
	region->pin = NULL;
	if (!region->far)
		region->backing = region->access & IBV_ACCESS_ON_DEMAND ? &on_demand_backing : NULL;
	if (region->backing)
		return 0;
	stacks_note_region(region->base, region->length);
	return pin_new(region);
}

/* For one that has not entered the table. */
static void let_go(const struct region *region)
{
	pin_free(region->pin);
	gpu_release(region->far);
}

/* What --hostile and the watch need to know of a plain region. */
static void prepare_for_races(struct region *region)
{
	if (region->kind != REGION_PLAIN || region->far)
		return;
	if (inspector && !region->backing)
		region->backing = &address_backing;
	region->is_private = takes_liberty(&settings_get()->hostility, LIBERTY_ATOMICS) &&
			     region->access & IBV_ACCESS_REMOTE_ATOMIC &&
			     region->base + region->length > region->base &&
			     memory_is_private(region->base, region->length);
}

/* While its key still works: late bytes land, and junk is taken out. */
static void settle_races(const struct region *region)
{
	if (settings_get()->hostility.liberties)
		card_drain();
	if (inspector)
		inspector->region_ends(region);
}

static int stop_mr(struct object *object)
{
	struct mr *mr = container_of(object, struct mr, object);

	settle_races(&mr->region);

	int err = region_remove(&mr->region);

	if (err)
		return err;
	if (mr->region.kind == REGION_INDIRECT)
		gpu_await_all();
	gpu_release(mr->region.far);
	regions_withdraw(mr->region.access);
	/* Another thread may have posted meanwhile. */
	if (inspector)
		inspector->region_ends(&mr->region);
	free(mr->region.pages); /* or its layout */
	sys_unmap(mr->mapping, mr->mapping_size);
	return 0;
}

/* Gives it the keys that its region has. */
static struct mr *finish_mr(struct mr *mr, struct pd *pd, uint32_t handle)
{
	mr->pd = pd;
	mr->length = mr->region.length;
	mr->object.shared = handle;
	mr->object.number = mr->region.key;
	mr->rkey = mr->region.backing == &null_backing ? 0 : region_key(&mr->region, REMOTE_RIGHTS);
	object_depend(&mr->object, &pd->object);
	return object_finish(&mr->object, 0);
}

static void place_in(struct region *region, const struct pd *pd)
{
	region->pd = pd->protection;
	region->pd_handle = pd->object.shared;
	region->table = regions_table();
	region->share = &pd->object.context->share;
	regions_join(region->share);
}

struct mr *mr_add(struct builder builder, struct pd *pd, const struct region *region)
{
	struct mr *mr = object_new(builder, OBJECT_MR, sizeof(*mr));

	if (!mr)
		return NULL;
	mr->region = *region;
	mr->region.origin = mr->object.origin;
	/* Some cards have two keys for a region, but none of those that --card knows. */
	mr->region.keys_differ = wary() && !provider_is_known() && region->kind == REGION_PLAIN &&
				 region->backing != &null_backing;
	prepare_for_races(&mr->region);
	place_in(&mr->region, pd);

	int err = regions_grant(region->access);

	if (!err && (err = region_add(&mr->region)))
		regions_withdraw(region->access);
	if (err)
		return object_finish(&mr->object, err);
	mr->object.stop = stop_mr;
	gpu_name(&mr->region);
	return finish_mr(mr, pd, mr->region.handle);
}

static uint64_t first_iova(unsigned int access, uint64_t iova)
{
	return access & IBV_ACCESS_ZERO_BASED ? 0 : iova;
}

static struct mr *register_range(struct builder builder, struct pd *pd, void *address,
				 size_t length, uint64_t iova, unsigned int access)
{
	struct region region = { .access = access,
				 .iova = first_iova(access, iova),
				 .length = length,
				 .base = (uintptr_t)address };
	int err = mr_check_access(access) ?: fit_to_card(&region) ?: find_memory(&region);

	if (err)
		return null_with(err);
	/* A card translates whole pages. */
	if ((iova ^ (uintptr_t)address) % (uintptr_t)getpagesize())
		err = refuse(EINVAL,
			     "registration refused: iova %#" PRIx64
			     " and address %p differ within the page",
			     iova, address);
	else
		err = reentered() ? EDEADLK : hold_pages(&region);

	struct mr *mr = err ? null_with(err) : mr_add(builder, pd, &region);

	if (mr) {
		mr->can_change = true;
		return mr;
	}
	err = errno;
	let_go(&region);
	return null_with(err);
}

struct mr *mr_register(struct builder builder, struct pd *pd, void *address, size_t length,
		       uint64_t iova, unsigned int access)
{
	nanos began = trace_is_on() ? sys_now() : 0;
	struct mr *mr = register_range(builder, pd, address, length, iova, access);
	nanos took = began && mr ? sys_now() - began : 0;

	if (took >= SLOW_REGISTRATION)
		trace_mark(TRACE_REGISTRATION, .value = length,
			   .length = (uint32_t)(took / MICROSECOND));
	return mr;
}

struct mr *mr_create_fast(struct builder builder, struct pd *pd, uint32_t max_pages)
{
	struct region region = { .kind = REGION_FAST,
				 .max_pages = max_pages,
				 .pages = calloc(max_pages, sizeof(uint64_t)) };
	struct mr *mr = region.pages ? mr_add(builder, pd, &region) : NULL;

	if (!mr)
		free(region.pages);
	return mr;
}

struct mr *mr_create_indirect(struct builder builder, struct pd *pd, uint32_t max_pieces,
			      uint8_t tag)
{
	if (max_pieces > MAX_KEY_PIECES)
		return refuse_null(EINVAL, "an indirect key has at most %u entries, and not %u",
				   MAX_KEY_PIECES, max_pieces);

	struct layout *layout = calloc(1, sizeof(*layout) + max_pieces * sizeof(*layout->pieces));

	if (!layout)
		return NULL;
	layout->capacity = max_pieces;

	struct mr *mr =
		mr_add(builder, pd,
		       &(struct region){ .kind = REGION_INDIRECT, .key = tag, .layout = layout });

	if (!mr)
		free(layout);
	return mr;
}

int mr_set_layout(struct mr *mr, const struct wqe_layout *layout, const struct key_piece *pieces)
{
	struct region *region = &mr->region;

	if ((layout->key ^ load_relaxed(&region->key)) > KEY_TAG_MASK)
		return refuse(EINVAL, "layout refused: %#x is another key", layout->key);
	lock_take(&region->lock, RANK_REGION);

	bool ok = indirect_change(&(struct accessor){ .table = region->table }, region, layout,
				  pieces);

	store_relaxed(&mr->length, region->length);
	lock_release(&region->lock, RANK_REGION);
	return ok ? 0 : EINVAL;
}

struct mr *mr_create_null(struct builder builder, struct pd *pd)
{
	/* As on a ConnectX, a peer may use the lkey as an rkey. perftest's --use-null-mr does. */
	struct region region = { .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					   IBV_ACCESS_REMOTE_READ,
				 .length = SIZE_MAX,
				 .backing = &null_backing };
	int err = check_feature("alloc_null_mr", "null regions", LIMIT_NULL_MR);

	return err ? null_with(err) : mr_add(builder, pd, &region);
}

static int stop_imported(struct object *object)
{
	return object_ends_for_all(object)
		       ? regions_remove_foreign(&object->context->share, object->shared)
		       : 0;
}

struct mr *mr_import(struct builder builder, struct pd *pd, uint32_t handle)
{
	struct share_facts facts;
	int err = object_find_shared(builder.context, handle, SHARE_MR, &facts);

	if (!err && facts.pd != pd->object.shared)
		err = refuse(EINVAL, "import_mr refused: the region is of another PD");

	struct mr *mr = err ? null_with(err) : object_new(builder, OBJECT_MR, sizeof(*mr));

	if (!mr)
		return NULL;
	mr->object.stop = stop_imported;
	mr->object.imported = true;
	mr->region = (struct region){ .key = facts.key,
				      .keys_differ = facts.keys_differ,
				      .length = facts.length };
	return finish_mr(mr, pd, handle);
}

/* A region that keeps its pages no longer depends on what is mapped at their addresses. */
static int check_change(const struct region *region, struct region *changed, bool repin)
{
	if (repin || !(region->pin || region->far))
		return find_memory(changed);
	return region->access & RIGHT_FLUSH_PERSISTENT ? 0 : mr_check_persistence(changed);
}

/* As on a card, the pages are pinned anew only for another range, or for a right that needs it. */
static int change_region(struct region *region, struct region *changed, bool new_range)
{
	struct far_memory *old_far = region->far;
	uint32_t old_access = region->access;
	bool repin = new_range || (changed->access ^ old_access) & IBV_ACCESS_ON_DEMAND ||
		     (region_is_writable(changed) && !region_is_writable(region));
	int err = mr_check_access(changed->access) ?: fit_to_card(changed) ?: check_change(region, changed, repin);

	if (err)
		return err;
	err = regions_grant(changed->access);
	if (err) {
		let_go(changed);
		return err;
	}
	if (repin) {
		err = hold_pages(changed);
	} else {
		changed->pin = region->pin;
		changed->far = region->far;
		changed->backing = region->pin ? NULL : region->backing;
	}
	if (!err) {
		prepare_for_races(changed);
		settle_races(region);
		err = region_change(region, changed);
	}
	if (err && repin)
		let_go(changed);
	else if (repin)
		gpu_release(old_far);
	else if (!err)
		gpu_await(old_far);
	gpu_name(region);
	regions_withdraw(err ? changed->access : old_access);
	return err;
}

int mr_change(struct mr *mr, struct pd *pd, unsigned int access, void *address, size_t length)
{
	struct region changed = { .access = access,
				  .pd = pd->protection,
				  .pd_handle = pd->object.shared,
				  .iova = mr->region.iova,
				  .length = address ? length : mr->region.length,
				  .base = address ? (uintptr_t)address : mr->region.base,
				  .keys_differ = mr->region.keys_differ,
				  .origin = mr->region.origin };

	if (address || (access ^ mr->region.access) & IBV_ACCESS_ZERO_BASED)
		changed.iova = first_iova(access, changed.base);

	int err = context_check_open(mr->object.context)
			  ?: change_region(&mr->region, &changed, address);

	if (err)
		return err;
	/* Its PD is all that it depends on. */
	mr->object.uses[0] = NULL;
	object_depend(&mr->object, &pd->object);
	atomic_add(&atomic_swap(&mr->pd, pd)->object.users, -1);
	store_relaxed(&mr->length, changed.length);
	return 0;
}

int mr_prefetch(const struct pd *pd, enum ibv_advise_mr_advice advice, const struct ibv_sge *sge)
{
	const struct region *region = load_acquire(key_place(regions_table(), sge->lkey));
	bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	if (!region || region->key != sge->lkey || !region_covers(region, sge->addr, sge->length))
		return refuse(EFAULT, "advise_mr refused: lkey %#x does not cover the range",
			      sge->lkey);
	if (load_relaxed(&region->pd) != pd->protection ||
	    (for_writing && !(region->access & IBV_ACCESS_LOCAL_WRITE)))
		return refuse(EPERM,
			      "advise_mr refused: lkey %#x is of another PD, or not writable",
			      sge->lkey);
	if (!(region->access & IBV_ACCESS_ON_DEMAND))
		return refuse(EINVAL, "advise_mr refused: lkey %#x is not an on-demand region's",
			      sge->lkey);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || !sge->length)
		return 0;

	uintptr_t start = region_position(region, sge->addr);
	uintptr_t offset = start % (uintptr_t)getpagesize();

	if (!memory_is_mapped(start, sge->length, for_writing))
		return refuse(EFAULT, "advise_mr refused: the range is not mapped");
	if (takes_liberty(&settings_get()->hostility, LIBERTY_PAGE_FAULT))
		gate_fetch_pages(sge->lkey, start, sge->length);
	/* Only advice: a kernel without it brings the pages in at the access. */
	syscall(SYS_madvise, start - offset, sge->length + offset,
		for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
	return 0;
}

static int stop_mw(struct object *object)
{
	struct region *region = &container_of(object, struct mw, object)->region;
	struct accessor owner = { .table = region->table };
	bool is_far =
		key_far_memory(&(struct access){ .by = &owner, .key = load_relaxed(&region->key) });

	region_remove(region);
	if (is_far)
		gpu_await_all();
	return 0;
}

struct mw *mw_create(struct builder builder, struct pd *pd, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse_null(EINVAL, "alloc_mw refused: there is no type %d", type);

	int err = check_feature("alloc_mw", "memory windows", LIMIT_MW);
	struct mw *mw = err ? null_with(err) : object_new(builder, OBJECT_MW, sizeof(*mw));

	if (!mw)
		return NULL;
	mw->region.kind = (uint8_t)type;
	place_in(&mw->region, pd);
	err = region_add(&mw->region);
	mw->object.stop = err ? NULL : stop_mw;
	object_depend(&mw->object, &pd->object);
	return object_finish(&mw->object, err);
}
