/* Registering, changing and deregistering memory regions. */
#include "verbs/mr.h"

#include <infiniband/urnicdv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "device/regions.h"
#include "engine/gate/gate.h"
#include "host/memory_map.h"
#include "memory/pin/pin.h"
#include "memory/registry.h"
#include "verbs/check/objects.h"
#include "verbs/limits.h"
#include "verbs/ops.h"
#include "verbs/watch/watch.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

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
	    memory_has_files(region->base, MAX(region->length, 1)))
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
	bool writable = region_is_writable(region);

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
	if (!on_demand && !memory_is_mapped(region->base, MAX(region->length, 1), writable))
		return refuse(EFAULT,
			      "registration refused: not all of the %" PRIu64 " bytes at %#" PRIxPTR
			      " are mapped and %s",
			      region->length, region->base, writable ? "writable" : "readable");
	return mr_check_persistence(region);
}

/* An on-demand region follows its addresses, and any other keeps its pages. */
static int hold_pages(struct region *region)
{
	region->table = regions_table();
	region->pin = NULL;
	region->backing = region->access & IBV_ACCESS_ON_DEMAND ? &on_demand_backing : NULL;
	return region->backing ? 0 : pin_new(region);
}

/* What --hostile and the watch need to know of a plain region. */
static void prepare_for_races(struct region *region)
{
	if (region->kind != REGION_PLAIN)
		return;
	if (watching && !region->backing)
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
	if (watching)
		watch_forget_region(region);
}

static int destroy_mr(struct object *object)
{
	struct mr *mr = container_of(object, struct mr, object);

	settle_races(&mr->region);

	int err = region_remove(&mr->region);

	if (err)
		return err;
	regions_withdraw(mr->region.access);
	/* Another thread may have posted meanwhile. */
	if (watching)
		watch_forget_region(&mr->region);
	object_unpublish(object);
	object_release(&to_pd(mr->ibv.pd)->object);
	if (mr->dm)
		object_release(&mr->dm->object);
	free(mr->region.pages);
	sys_unmap(mr->mapping, mr->mapping_size);
	object_free(object);
	return 0;
}

struct mr *mr_new(struct ibv_pd *pd, const struct region *region)
{
	struct mr *mr = OBJECT_NEW(pd->context, OBJECT_MR, struct mr, destroy_mr);

	if (!mr)
		return NULL;
	mr->region = *region;
	mr->region.pd = to_pd(pd)->protection;
	mr->region.pd_handle = to_pd(pd)->protection->ibv.handle;
	mr->region.table = regions_table();
	mr->region.share = &to_context(pd->context)->share;
	mr->region.origin = mr->object.origin;
	/* Some cards have two keys for a region, but none of those that --card knows. */
	mr->region.keys_differ = wary() && !provider_is_known() && region->kind == REGION_PLAIN &&
				 region->backing != &null_backing;
	prepare_for_races(&mr->region);
	regions_join(mr->region.share);

	int err = regions_grant(region->access);

	if (!err && (err = region_add(&mr->region)))
		regions_withdraw(region->access);
	if (err) {
		object_free(&mr->object);
		return null_with(err);
	}
	object_use(&to_pd(pd)->object);
	mr->ibv = (struct ibv_mr){ pd->context,
				   pd,
				   (void *)region->base,
				   region->length,
				   mr->region.handle,
				   mr->region.key,
				   region_key(&mr->region, REMOTE_RIGHTS) };
	mr->object.number = object_handle();
	object_publish(&mr->object);
	return mr;
}

static uint64_t first_iova(unsigned int access, uint64_t iova)
{
	return access & IBV_ACCESS_ZERO_BASED ? 0 : iova;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct region region = { .access = access,
				 .iova = first_iova(access, iova),
				 .length = length,
				 .base = (uintptr_t)addr };
	int err = mr_check_access(access) ?: fit_to_card(&region) ?: check_range(&region);

	if (err)
		return null_with(err);
	/* A card translates whole pages. */
	if ((iova ^ (uintptr_t)addr) % (uintptr_t)getpagesize())
		return refuse_null(EINVAL,
				   "registration refused: iova %#" PRIx64
				   " and address %p differ within the page",
				   iova, addr);

	if (verb_result(reentered() ? EDEADLK : hold_pages(&region)))
		return NULL;

	struct mr *mr = mr_new(pd, &region);

	if (mr)
		return &mr->ibv;
	err = errno;
	pin_free(region.pin);
	return null_with(err);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned int)access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

EXPORT struct ibv_mr *urnicdv_alloc_fast_mr(struct ibv_pd *pd, uint32_t max_pages)
{
	if (!max_pages || max_pages > URNICDV_MAX_FAST_PAGES)
		return refuse_null(EINVAL, "alloc_fast_mr refused: %u pages are not 1 to %d",
				   max_pages, URNICDV_MAX_FAST_PAGES);

	struct region region = { .kind = REGION_FAST,
				 .max_pages = max_pages,
				 .pages = calloc(max_pages, sizeof(uint64_t)) };
	struct mr *mr = region.pages ? mr_new(pd, &region) : NULL;

	if (!mr)
		free(region.pages);
	return mr ? &mr->ibv : NULL;
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	/* As on a ConnectX, a peer may use the lkey as an rkey. perftest's --use-null-mr does. */
	struct region region = { .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					   IBV_ACCESS_REMOTE_READ,
				 .length = SIZE_MAX,
				 .backing = &null_backing };
	int err = check_feature("alloc_null_mr", "null regions", LIMIT_NULL_MR);
	struct mr *mr = err ? null_with(err) : mr_new(pd, &region);

	if (!mr)
		return NULL;
	store_relaxed(&mr->ibv.rkey, 0);
	return &mr->ibv;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	int err = injected_failure(TARGET_DEREG_MR);

	if (checking && !err && !to_mr(mr)->object.context->closing)
		check_unused(to_mr(mr));
	return verb_result(err ?: object_destroy(&to_mr(mr)->object));
}

/* What libibverbs checks by itself, before it asks the kernel. */
static int check_rereg_input(const struct mr *mr, int flags, const void *addr, size_t length,
			     int access)
{
	if (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)) ||
	    (flags & IBV_REREG_MR_CHANGE_TRANSLATION && (!addr || !length)))
		return refuse(
			EINVAL,
			"rereg_mr refused: its flags are unknown, or do not fit its arguments");
	if (mr->region.kind != REGION_PLAIN || mr->dm || mr->mapping || mr->object.imported ||
	    mr->region.backing == &null_backing)
		return refuse(
			EINVAL,
			"rereg_mr refused: it is a fast, null, imported, dmabuf or device memory region");
	return 0;
}

static int check_rereg_command(const struct mr *mr, int flags, const struct ibv_pd *pd)
{
	if (!device_limit(LIMIT_REREG))
		return refuse_lacking("rereg_mr", "way to change a region", LIMIT_REREG);
	if (!flags)
		return refuse(EINVAL, "rereg_mr refused: its flags ask for no change");
	if (flags & IBV_REREG_MR_CHANGE_PD && (!pd || pd->context != mr->ibv.context))
		return refuse(EINVAL, "rereg_mr refused: the PD is not of the region's context");
	return context_check_open(mr->ibv.context);
}

/* A region that keeps its pages no longer depends on what is mapped at their addresses. */
static int check_change(const struct region *region, const struct region *changed, bool repin)
{
	if (repin || !region->pin)
		return check_range(changed);
	return region->access & RIGHT_FLUSH_PERSISTENT ? 0 : mr_check_persistence(changed);
}

/* As on a card, the pages are pinned anew only for another range, or for a right that needs it. */
static int change_region(struct region *region, struct region *changed, bool new_range)
{
	uint32_t old_access = region->access;
	bool repin = new_range || (changed->access ^ old_access) & IBV_ACCESS_ON_DEMAND ||
		     (region_is_writable(changed) && !region_is_writable(region));
	int err = mr_check_access(changed->access) ?: fit_to_card(changed) ?: check_change(region, changed, repin) ?: regions_grant(changed->access);

	if (err)
		return err;
	changed->pin = region->pin;
	changed->backing = region->pin ? NULL : region->backing;
	err = repin ? hold_pages(changed) : 0;
	if (!err) {
		prepare_for_races(changed);
		settle_races(region);
		err = region_change(region, changed);
	}
	if (err && repin)
		pin_free(changed->pin);
	regions_withdraw(err ? changed->access : old_access);
	return err;
}

/* Any refusal leaves the region as it was, though only IBV_REREG_MR_ERR_INPUT promises that. */
EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	struct mr *mr = to_mr(ibv);
	struct region changed = { .access = mr->region.access,
				  .iova = mr->region.iova,
				  .length = mr->region.length,
				  .base = mr->region.base,
				  .keys_differ = mr->region.keys_differ,
				  .origin = mr->region.origin };

	if (verb_result(check_rereg_input(mr, flags, addr, length, access)))
		return IBV_REREG_MR_ERR_INPUT;
	if (verb_result(check_rereg_command(mr, flags, pd)))
		return IBV_REREG_MR_ERR_CMD;
	pd = flags & IBV_REREG_MR_CHANGE_PD ? pd : ibv->pd;
	changed.pd = to_pd(pd)->protection;
	changed.pd_handle = to_pd(pd)->protection->ibv.handle;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		changed.access = (uint32_t)access;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		changed.base = (uintptr_t)addr;
		changed.length = length;
	}
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION ||
	    (changed.access ^ mr->region.access) & IBV_ACCESS_ZERO_BASED)
		changed.iova = first_iova(changed.access, changed.base);
	if (verb_result(
		    change_region(&mr->region, &changed, flags & IBV_REREG_MR_CHANGE_TRANSLATION)))
		return IBV_REREG_MR_ERR_CMD;

	object_use(&to_pd(pd)->object);
	object_release(&to_pd(atomic_swap(&ibv->pd, pd))->object);
	ibv->addr = (void *)changed.base;
	store_relaxed(&ibv->length, changed.length);
	return 0;
}

static int prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, const struct ibv_sge *sge)
{
	struct key_table *table = regions_table();
	const struct region *region = table ? load_acquire(key_place(table, sge->lkey)) : NULL;
	bool for_writing = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;

	if (!region || region->key != sge->lkey || !region_covers(region, sge->addr, sge->length))
		return refuse(EFAULT, "advise_mr refused: lkey %#x does not cover the range",
			      sge->lkey);
	if (load_relaxed(&region->pd) != to_pd(pd)->protection ||
	    (for_writing && !(region->access & IBV_ACCESS_LOCAL_WRITE)))
		return refuse(EPERM,
			      "advise_mr refused: lkey %#x is of another PD, or not writable",
			      sge->lkey);
	if (!(region->access & IBV_ACCESS_ON_DEMAND))
		return refuse(EINVAL, "advise_mr refused: lkey %#x is not an on-demand region's",
			      sge->lkey);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || !sge->length)
		return 0;

	uintptr_t start = region->base + (sge->addr - region->iova);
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

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sge)
{
	int err = 0;

	if (!device_limit(LIMIT_ODP))
		err = refuse_lacking("advise_mr", "on-demand paging", LIMIT_ODP);
	else if ((unsigned int)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		err = refuse(EOPNOTSUPP, "advise_mr refused: unknown advice %d", advice);
	else if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH || !num_sge)
		err = refuse(EINVAL, "advise_mr refused: unknown flags, or an empty list");
	for (uint32_t i = 0; i < num_sge && !err; i++)
		err = prefetch(pd, advice, &sg_list[i]);
	return verb_result(err);
}

void mr_set_ops(struct verbs_context *verbs)
{
	verbs->advise_mr = advise_mr;
	verbs->alloc_null_mr = alloc_null_mr;
}
