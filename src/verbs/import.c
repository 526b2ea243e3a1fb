/* Importing a region. PDs and device memory are imported beside their other verbs. */
#include "verbs/import.h"

#include "device/regions.h"
#include "memory/share/foreign.h"
#include "verbs/objects.h"

enum outcome import_find_region(const struct access *access, struct stand_in *stand_in,
				struct region **found)
{
	const struct pd *pd = access->by->pd;

	return pd ? foreign_region_find(&pd->object.context->share, pd->ibv.handle, access->key,
					stand_in, found)
		  : ACCESS_FAULT;
}

static void forget(struct mr *mr)
{
	object_release(&to_pd(mr->ibv.pd)->object);
	object_free(&mr->object);
}

static int destroy_imported(struct object *object)
{
	struct mr *mr = container_of(object, struct mr, object);
	int err = object_ends_for_all(object, mr->ibv.handle)
			  ? regions_remove_foreign(&object->context->share, mr->ibv.handle)
			  : 0;

	if (!err)
		forget(mr);
	return err;
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t handle)
{
	struct share_facts facts;

	if (verb_result(object_find_shared(pd->context, handle, SHARE_MR, &facts)))
		return NULL;
	if (facts.pd != to_pd(pd)->protection->ibv.handle)
		return refuse_null(EINVAL, "import_mr refused: the region is of another PD");

	struct mr *mr = OBJECT_NEW(pd->context, OBJECT_MR, struct mr, destroy_imported);

	if (!mr)
		return NULL;
	mr->object.imported = true;
	mr->region = (struct region){ .key = facts.key, .keys_differ = facts.keys_differ };
	mr->ibv = (struct ibv_mr){ pd->context,
				   pd,
				   NULL,
				   facts.length,
				   handle,
				   facts.key,
				   region_key(&mr->region, REMOTE_RIGHTS) };
	object_use(&to_pd(pd)->object);
	return &mr->ibv;
}

/* A region that this context has registered stays, until it is deregistered or the context closes.
 */
EXPORT void ibv_unimport_mr(struct ibv_mr *ibv)
{
	struct object *object = &to_mr(ibv)->object;

	if (object->imported || !share_is_own(&object->context->share, ibv->handle))
		object_unimport(object);
}
