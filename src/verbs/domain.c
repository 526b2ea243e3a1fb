/* Protection, thread and parent domains. */
#include "memory/share/foreign.h"
#include "verbs/limits.h"
#include "verbs/ops.h"

/* For confidential guests, and newer than the headers that we build with. It only permits. */
#define ALLOW_UNPROTECTED_MEMORY (1 << 2)

#define to_td(handle) container_of(handle, struct td, ibv)

static int destroy_pd(struct object *object)
{
	struct pd *pd = container_of(object, struct pd, object);
	int err = object_check_unused(object);

	if (err)
		return err;
	if (object->kind == OBJECT_PD && object_ends_for_all(object, pd->ibv.handle)) {
		if (foreign_regions_exist(&object->context->share, pd->ibv.handle))
			return refuse(
				EBUSY,
				"destruction of a PD refused: another context has a region in it");
		share_remove(&object->context->share, pd->ibv.handle);
	}
	if (pd->protection != pd)
		object_release(&pd->protection->object);
	if (pd->td)
		object_release(&pd->td->object);
	object_free(object);
	return 0;
}

static struct pd *new_pd(struct ibv_context *context, enum object_kind kind)
{
	struct pd *pd = OBJECT_NEW(context, kind, struct pd, destroy_pd);

	if (pd) {
		pd->object.number = object_handle();
		pd->ibv.context = context;
		pd->protection = pd;
	}
	return pd;
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd = new_pd(context, OBJECT_PD);

	if (!pd)
		return NULL;
	pd->ibv.handle = share_add(&to_context(context)->share, &(struct share_facts){ SHARE_PD });
	object_publish(&pd->object);
	return &pd->ibv;
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	struct share_facts facts;
	int err = object_find_shared(context, handle, SHARE_PD, &facts);
	struct pd *pd = err ? null_with(err) : new_pd(context, OBJECT_PD);

	if (!pd)
		return NULL;
	pd->ibv.handle = handle;
	pd->object.imported = true;
	object_publish(&pd->object);
	return &pd->ibv;
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	object_unimport(&to_pd(pd)->object);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return verb_result(object_destroy(&to_pd(pd)->object));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	bool allocators = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;

	if (verb_result(
		    check_feature("alloc_parent_domain", "parent domains", LIMIT_PARENT_DOMAINS)))
		return NULL;
	if (attr->comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
				IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | ALLOW_UNPROTECTED_MEMORY))
		return refuse_null(EOPNOTSUPP, "alloc_parent_domain refused: unknown comp_mask");
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return refuse_null(
			EINVAL, "alloc_parent_domain refused: it needs a PD of the same context");
	if (allocators && (!attr->alloc || !attr->free))
		return refuse_null(EINVAL,
				   "alloc_parent_domain refused: it needs both alloc and free");

	struct pd *pd = new_pd(context, OBJECT_PARENT_DOMAIN);
	if (!pd)
		return NULL;
	pd->protection = to_pd(attr->pd)->protection;
	pd->ibv.handle = pd->protection->ibv.handle;
	object_use(&pd->protection->object);
	if (attr->td) {
		pd->td = to_td(attr->td);
		object_use(&pd->td->object);
	}
	if (allocators) {
		pd->parent.alloc = attr->alloc;
		pd->parent.free = attr->free;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->parent.pd_context = attr->pd_context;
	return &pd->ibv;
}

static int destroy_td(struct object *object)
{
	int err = object_check_unused(object);

	if (!err)
		object_free(object);
	return err;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	if (verb_result(check_feature("alloc_td", "thread domains", LIMIT_PARENT_DOMAINS)))
		return NULL;
	if (attr->comp_mask)
		return refuse_null(EOPNOTSUPP, "alloc_td refused: unknown comp_mask");

	struct td *td = OBJECT_NEW(context, OBJECT_TD, struct td, destroy_td);
	if (!td)
		return NULL;
	td->ibv.context = context;
	return &td->ibv;
}

static int dealloc_td(struct ibv_td *td)
{
	return verb_result(object_destroy(&to_td(td)->object));
}

void domain_set_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
}
