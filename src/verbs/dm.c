/* Device memory. */
#include "verbs/ops.h"

/* Cards move device memory in words. */
#define DM_WORD 4
#define MAX_LOG_ALIGNMENT 12

static int check_range(const struct dm *dm, uint64_t offset, size_t length)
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
	int err = check_range(to_dm(dm), offset, length);

	if (!err)
		memcpy(to_dm(dm)->memory + offset, from, length);
	return verb_result(err);
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int err = check_range(to_dm(dm), offset, length);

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

void dm_set_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = destroy_dm;
}
