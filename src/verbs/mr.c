/* Memory regions, windows and device memory. */
#include <infiniband/urnicdv.h>

#include "check/objects.h"
#include "verbs/ops.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* Cards move device memory in words. */
#define DM_WORD 4
#define MAX_LOG_ALIGNMENT 12

static struct ibv_mr *show_mr(struct mr *mr, struct ibv_pd *pd, void *addr)
{
	return SHOW(mr, struct ibv_mr, .context = pd->context, .pd = pd, .addr = addr,
		    .length = mr->length, .handle = mr->object.shared, .lkey = mr->object.number,
		    .rkey = mr->rkey);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	return show_mr(mr_register(on(pd->context), to_pd(pd), addr, length, iova, access), pd,
		       addr);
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

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					uint64_t iova, int fd, int access)
{
	/* NCCL, UCX and libfabric pass -1, and take any other error to mean that GPU memory works.
	 */
	if (fd < 0)
		return null_with(EOPNOTSUPP);
	return show_mr(mr_register_dmabuf(on(pd->context), to_pd(pd), fd, offset, length, iova,
					  (unsigned int)access),
		       pd, (void *)(uintptr_t)offset);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	return show_mr(
		mr_register_dm(on(pd->context), to_pd(pd), to_dm(dm), offset, length, access), pd,
		NULL);
}

EXPORT struct ibv_mr *urnicdv_alloc_fast_mr(struct ibv_pd *pd, uint32_t max_pages)
{
	if (!max_pages || max_pages > URNICDV_MAX_FAST_PAGES)
		return refuse_null(EINVAL, "alloc_fast_mr refused: %u pages are not 1 to %d",
				   max_pages, URNICDV_MAX_FAST_PAGES);
	return show_mr(mr_create_fast(on(pd->context), to_pd(pd), max_pages), pd, NULL);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	return show_mr(mr_create_null(on(pd->context), to_pd(pd)), pd, NULL);
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return show_mr(mr_import(on(pd->context), to_pd(pd), handle), pd, NULL);
}

/* A region that this context has registered stays until it is deregistered. */
EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	struct object *object = &to_mr(mr)->object;

	if (object->imported || !share_is_own(&object->context->share, object->shared))
		object_unimport(object);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *ibv)
{
	struct mr *mr = to_mr(ibv);
	int err = injected_failure(TARGET_DEREG_MR);

	if (checking && !err && !mr->object.context->closing)
		check_unused(mr);
	return verb_result(err) ?: destroy_mr(ibv);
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
	if (!mr->can_change)
		return refuse(
			EINVAL,
			"rereg_mr refused: it is a fast, null, imported, dmabuf or device memory region");
	return 0;
}

static int check_rereg_command(const struct mr *mr, int flags, const struct pd *pd)
{
	if (!device_limit(LIMIT_REREG))
		return refuse_lacking("rereg_mr", "way to change a region", LIMIT_REREG);
	if (!flags)
		return refuse(EINVAL, "rereg_mr refused: its flags ask for no change");
	if (flags & IBV_REREG_MR_CHANGE_PD && !belongs_to(pd, mr->object.context))
		return refuse(EINVAL, "rereg_mr refused: the PD is not of the region's context");
	return 0;
}

/* Any refusal leaves the region as it was, though only IBV_REREG_MR_ERR_INPUT promises that. */
EXPORT int ibv_rereg_mr(struct ibv_mr *ibv, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	struct mr *mr = to_mr(ibv);

	if (verb_result(check_rereg_input(mr, flags, addr, length, access)))
		return IBV_REREG_MR_ERR_INPUT;
	pd = flags & IBV_REREG_MR_CHANGE_PD ? pd : ibv->pd;
	addr = flags & IBV_REREG_MR_CHANGE_TRANSLATION ? addr : NULL;
	access = flags & IBV_REREG_MR_CHANGE_ACCESS ? access : (int)mr->region.access;
	if (verb_result(check_rereg_command(mr, flags, to_pd(pd))
				?: mr_change(mr, to_pd(pd), (unsigned int)access, addr, length)))
		return IBV_REREG_MR_ERR_CMD;
	show_mr(mr, pd, (void *)mr->region.base);
	return 0;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sg_list, uint32_t num_sge)
{
	int err = check_feature("advise_mr", "on-demand paging", LIMIT_ODP)
			  ?: context_check_present(to_context(pd->context));

	if (err)
		return verb_result(err);
	if ((unsigned int)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		err = refuse(EOPNOTSUPP, "advise_mr refused: unknown advice %d", advice);
	else if (flags & ~IBV_ADVISE_MR_FLAG_FLUSH || !num_sge)
		err = refuse(EINVAL, "advise_mr refused: unknown flags, or an empty list");
	for (uint32_t i = 0; i < num_sge && !err; i++)
		err = mr_prefetch(to_pd(pd), advice, &sg_list[i]);
	return verb_result(err);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct mw *mw = mw_create(on(pd->context), to_pd(pd), type);

	return SHOW(mw, struct ibv_mw, .context = pd->context, .pd = pd, .rkey = mw->region.key,
		    .handle = mw->object.serial, .type = type);
}

static int check_dm_range(const struct dm *dm, uint64_t offset, size_t length)
{
	if (offset > dm->length || length > dm->length - offset)
		return refuse(EFAULT,
			      "device memory access refused: it passes the block's %zu bytes",
			      dm->length);
	return (offset | length) % DM_WORD
		       ? refuse(EINVAL,
				"device memory access refused: it is not in aligned words of 4 bytes")
		       : 0;
}

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	int err = check_dm_range(to_dm(dm), offset, length);

	if (!err)
		memcpy(to_dm(dm)->memory + offset, from, length);
	return verb_result(err);
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int err = check_dm_range(to_dm(dm), offset, length);

	if (!err)
		memcpy(to, to_dm(dm)->memory + offset, length);
	return verb_result(err);
}

static struct ibv_dm *show_dm(struct dm *dm, struct ibv_context *context)
{
	return SHOW(dm, struct ibv_dm, .context = context, .memcpy_to_dm = copy_to_dm,
		    .memcpy_from_dm = copy_from_dm, .comp_mask = IBV_DM_MASK_HANDLE,
		    .handle = dm->object.shared);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	if (attr->comp_mask)
		return refuse_null(EOPNOTSUPP, "alloc_dm refused: unknown comp_mask");
	if (verb_result(check_feature("alloc_dm", "device memory", LIMIT_DEVICE_MEMORY)
				?: check_limit("alloc_dm", "the length", attr->length,
					       LIMIT_DEVICE_MEMORY)))
		return NULL;
	if (!attr->length || attr->log_align_req > MAX_LOG_ALIGNMENT)
		return refuse_null(
			EINVAL,
			"alloc_dm refused: a block has at least 1 byte, and is aligned to at most a page");
	return show_dm(dm_create(on(context), attr->length), context);
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	return show_dm(dm_import(on(context), handle), context);
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	object_unimport(&to_dm(dm)->object);
}

void mr_set_ops(struct verbs_context *verbs)
{
	verbs->advise_mr = advise_mr;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->reg_dm_mr = reg_dm_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = destroy_mw;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = destroy_dm;
}
