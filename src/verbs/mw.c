/* Memory windows. Work requests bind them: see post.c. */
#include "device/regions.h"
#include "memory/registry.h"
#include "verbs/limits.h"
#include "verbs/ops.h"

static int destroy_mw(struct object *object)
{
	struct mw *mw = container_of(object, struct mw, object);

	region_remove(&mw->region);
	object_release(&to_pd(mw->ibv.pd)->object);
	object_free(object);
	return 0;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse_null(EINVAL, "alloc_mw refused: there is no type %d", type);

	if (verb_result(check_feature("alloc_mw", "memory windows", LIMIT_MW)))
		return NULL;

	struct mw *mw = OBJECT_NEW(pd->context, OBJECT_MW, struct mw, destroy_mw);
	if (!mw)
		return NULL;
	mw->region = (struct region){ .kind = (uint8_t)type,
				      .pd = to_pd(pd)->protection,
				      .table = regions_table(),
				      .share = &to_context(pd->context)->share };
	regions_join(mw->region.share);

	int err = region_add(&mw->region);
	if (err) {
		object_free(&mw->object);
		return null_with(err);
	}
	object_use(&to_pd(pd)->object);
	mw->ibv = (struct ibv_mw){ pd->context, pd, mw->region.key, object_handle(), type };
	return &mw->ibv;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return verb_result(object_destroy(&container_of(mw, struct mw, ibv)->object));
}

void mw_set_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
