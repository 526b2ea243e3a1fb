/* Device memory: pages that the program reaches only through copies and zero-based regions. */
#include <sys/mman.h>

#include "verbs/limits.h"
#include "verbs/mr.h"
#include "verbs/ops.h"

#define to_dm(handle) container_of(handle, struct dm, ibv)
/* Cards move device memory in words. */
#define DM_WORD 4
#define MAX_LOG_ALIGNMENT 12

static size_t allocated;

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

static int destroy_dm(struct object *object)
{
	struct dm *dm = container_of(object, struct dm, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	if (object_ends_for_all(object, dm->ibv.handle)) {
		syscall(SYS_madvise, dm->memory, dm->length, MADV_REMOVE);
		share_remove(&object->context->share, dm->ibv.handle);
	}
	sys_unmap(dm->memory, dm->length);
	if (!object->imported)
		atomic_add(&allocated, -dm->length);
	dm->length = 0;
	object_free(object);
	return 0;
}

static void map_block(struct dm *dm, uint32_t handle)
{
	struct context *context = dm->object.context;

	dm->ibv = (struct ibv_dm){ &context->verbs.context, copy_to_dm, copy_from_dm,
				   IBV_DM_MASK_HANDLE, handle };
	dm->memory = share_map_block(&context->share, handle);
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

	struct dm *dm = OBJECT_NEW(context, OBJECT_DM, struct dm, destroy_dm);
	if (!dm)
		return NULL;
	dm->length = attr->length;
	if (atomic_add(&allocated, dm->length) <= device_limit(LIMIT_DEVICE_MEMORY)) {
		/* The program may have closed the file that shared blocks lie in. */
		struct share_facts facts = { .kind = SHARE_DM, .length = dm->length };

		map_block(dm, to_context(context)->command_fd < 0
				      ? share_unlisted_handle()
				      : share_add(&to_context(context)->share, &facts));
		dm->memory = dm->memory ?: sys_pages(dm->length);
	}
	if (!dm->memory) {
		destroy_dm(&dm->object);
		return refuse_null(ENOMEM, "alloc_dm refused: the device's memory is used up");
	}
	return &dm->ibv;
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t handle)
{
	struct share_facts facts;
	int err = object_find_shared(context, handle, SHARE_DM, &facts);
	struct dm *dm =
		err ? null_with(err) : OBJECT_NEW(context, OBJECT_DM, struct dm, destroy_dm);

	if (!dm)
		return NULL;
	dm->object.imported = true;
	dm->length = facts.length;
	map_block(dm, handle);
	if (dm->memory)
		return &dm->ibv;
	object_unimport(&dm->object);
	return refuse_null(ENOMEM, "import_dm refused: the block cannot be mapped");
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	object_unimport(&to_dm(dm)->object);
}

static int free_dm(struct ibv_dm *dm)
{
	return verb_result(object_destroy(&to_dm(dm)->object));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *handle, uint64_t offset,
				size_t length, unsigned int access)
{
	struct dm *dm = to_dm(handle);
	struct region region = { .access = access,
				 .length = length,
				 .base = (uintptr_t)dm->memory + offset };
	int err = mr_check_access(access) ?: mr_check_persistence(&region);

	if (err)
		return null_with(err);
	if (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND ||
	    pd->context != handle->context || offset > dm->length || length > dm->length - offset)
		return refuse_null(
			EINVAL,
			"reg_dm_mr refused: it must be zero-based, and lie within the block's %zu bytes",
			dm->length);

	struct mr *mr = mr_new(pd, &region);
	if (!mr)
		return NULL;
	mr->ibv.addr = NULL;
	mr->dm = dm;
	object_use(&dm->object);
	return &mr->ibv;
}

void dm_set_ops(struct verbs_context *verbs)
{
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
