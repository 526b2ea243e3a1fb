/* Protection, thread, parent and XRC domains. */
#include "verbs/ops.h"

/* For confidential guests, and newer than the headers that we build with. It only permits. */
#define ALLOW_UNPROTECTED_MEMORY (1 << 2)

static struct ibv_pd *show_pd(struct pd *pd, struct ibv_context *context)
{
	return SHOW(pd, struct ibv_pd, .context = context, .handle = pd->object.shared);
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return show_pd(pd_create(on(context)), context);
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t handle)
{
	return show_pd(pd_import(on(context), handle), context);
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	object_unimport(&to_pd(pd)->object);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return destroy_pd(pd);
}

/* What a parent domain's allocator is told. Programs may have come to rely on these. */
static const uint8_t resources[OBJECT_KINDS] = {
	[OBJECT_QP] = 0, [OBJECT_SRQ] = 3, [OBJECT_CQ] = 5
};

static void *allocate_queue(struct pd *own, size_t size, enum object_kind kind)
{
	struct verbs_pd *pd = handle_of(own);

	return pd->parent.alloc(&pd->ibv, pd->parent.pd_context, size, CACHE_LINE, resources[kind]);
}

static void free_queue(struct pd *own, void *memory, enum object_kind kind)
{
	struct verbs_pd *pd = handle_of(own);

	pd->parent.free(&pd->ibv, pd->parent.pd_context, memory, resources[kind]);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	static const struct queue_allocator allocator = { .allocate = allocate_queue,
							  .free = free_queue };
	bool allocators = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;

	if (verb_result(
		    check_feature("alloc_parent_domain", "parent domains", LIMIT_PARENT_DOMAINS)))
		return NULL;
	if (attr->comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
				IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT | ALLOW_UNPROTECTED_MEMORY))
		return refuse_null(EOPNOTSUPP, "alloc_parent_domain refused: unknown comp_mask");
	if (allocators && (!attr->alloc || !attr->free))
		return refuse_null(EINVAL,
				   "alloc_parent_domain refused: it needs both alloc and free");

	struct pd *own = parent_domain_create(on(context), to_pd(attr->pd), to_td(attr->td),
					      allocators ? &allocator : NULL);
	struct verbs_pd *pd = handle_of(own);

	if (pd && allocators) {
		pd->parent.alloc = attr->alloc;
		pd->parent.free = attr->free;
	}
	if (pd && attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		pd->parent.pd_context = attr->pd_context;
	return show_pd(own, context);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	if (verb_result(check_feature("alloc_td", "thread domains", LIMIT_PARENT_DOMAINS)))
		return NULL;
	if (attr->comp_mask)
		return refuse_null(EOPNOTSUPP, "alloc_td refused: unknown comp_mask");

	struct td *td = td_create(on(context));

	return SHOW(td, struct ibv_td, .context = context);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	if (verb_result(check_xrc("open_xrcd")))
		return NULL;
	if (attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED)
		return refuse_null(EOPNOTSUPP, "open_xrcd refused: unknown comp_mask");
	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return refuse_null(
			EINVAL,
			"open_xrcd refused: its comp_mask must have both the descriptor and the flags");

	struct xrcd *xrcd = xrcd_open(on(context), attr->fd, attr->oflags);

	return SHOW(xrcd, struct ibv_xrcd, .context = context);
}

void domain_set_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = destroy_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = destroy_xrcd;
}
