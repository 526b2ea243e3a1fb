/* Blocks of device memory, and the regions in them. */
#include <sys/mman.h>

#include "objects/mr.h"

static size_t allocated;

static int stop(struct object *object)
{
	struct dm *dm = container_of(object, struct dm, object);

	if (object_ends_for_all(object)) {
		syscall(SYS_madvise, dm->memory, dm->length, MADV_REMOVE);
		share_remove(&object->context->share, object->shared);
	}
	sys_unmap(dm->memory, dm->length);
	if (!object->imported)
		atomic_add(&allocated, -dm->length);
	dm->length = 0;
	return 0;
}

struct dm *dm_create(struct builder builder, size_t length)
{
	struct share *share = &builder.context->share;
	struct share_facts facts = { .kind = SHARE_DM, .length = length };
	struct dm *dm = object_new(builder, OBJECT_DM, sizeof(*dm));

	if (!dm)
		return NULL;
	dm->object.stop = stop;
	dm->length = length;
	if (atomic_add(&allocated, length) <= device_limit(LIMIT_DEVICE_MEMORY)) {
		/* The program may have closed the file that shared blocks lie in. */
		dm->object.shared =
			*share->fd < 0 ? share_unlisted_handle() : share_add(share, &facts);
		dm->memory = share_map_block(share, dm->object.shared) ?: sys_pages(length);
	}
	return object_finish(
		&dm->object,
		dm->memory ? 0
			   : refuse(ENOMEM, "alloc_dm refused: the device's memory is used up"));
}

struct dm *dm_import(struct builder builder, uint32_t handle)
{
	struct share_facts facts;
	int err = object_find_shared(builder.context, handle, SHARE_DM, &facts);
	struct dm *dm = err ? null_with(err) : object_new(builder, OBJECT_DM, sizeof(*dm));

	if (!dm)
		return NULL;
	dm->memory = share_map_block(&builder.context->share, handle);
	if (!dm->memory)
		return object_finish(
			&dm->object,
			refuse(ENOMEM, "import_dm refused: the block cannot be mapped"));
	dm->object.stop = stop;
	dm->object.imported = true;
	dm->object.shared = handle;
	dm->length = facts.length;
	return object_finish(&dm->object, 0);
}

struct mr *mr_register_dm(struct builder builder, struct pd *pd, struct dm *dm, uint64_t offset,
			  size_t length, unsigned int access)
{
	struct region region = { .access = access,
				 .length = length,
				 .base = (uintptr_t)dm->memory + offset };
	int err = mr_check_access(access) ?: mr_check_persistence(&region);

	if (err)
		return null_with(err);
	if (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND ||
	    !belongs_to(dm, builder.context) || offset > dm->length || length > dm->length - offset)
		return refuse_null(
			EINVAL,
			"reg_dm_mr refused: it must be zero-based, and lie within the block's %zu bytes",
			dm->length);

	struct mr *mr = mr_add(builder, pd, &region);

	if (mr)
		object_depend(&mr->object, &dm->object);
	return mr;
}
