/* Makes the domains, and shows each PD to the contexts that import its own. */
#include "objects/domain.h"

#include "device/regions.h"
#include "memory/share/foreign.h"

static int stop_pd(struct object *object)
{
	if (!object_ends_for_all(object))
		return 0;
	if (foreign_regions_exist(&object->context->share, object->shared))
		return refuse(EBUSY,
			      "destruction of a PD refused: another context has a region in it");
	share_remove(&object->context->share, object->shared);
	return 0;
}

static struct pd *finish_pd(struct pd *pd, uint32_t handle)
{
	pd->protection = pd;
	pd->object.shared = handle;
	pd->object.stop = stop_pd;
	return object_finish(&pd->object, 0);
}

struct pd *pd_create(struct builder builder)
{
	struct share_facts facts = { .kind = SHARE_PD };
	struct pd *pd = object_new(builder, OBJECT_PD, sizeof(*pd));

	log_note_use();
	return pd ? finish_pd(pd, share_add(&builder.context->share, &facts)) : NULL;
}

struct pd *pd_import(struct builder builder, uint32_t handle)
{
	struct share_facts facts;
	int err = object_find_shared(builder.context, handle, SHARE_PD, &facts);
	struct pd *pd = err ? null_with(err) : object_new(builder, OBJECT_PD, sizeof(*pd));

	if (!pd)
		return NULL;
	pd->object.imported = true;
	return finish_pd(pd, handle);
}

struct td *td_create(struct builder builder)
{
	struct td *td = object_new(builder, OBJECT_TD, sizeof(*td));

	return td ? object_finish(&td->object, 0) : NULL;
}

struct pd *parent_domain_create(struct builder builder, struct pd *pd, struct td *td,
				const struct queue_allocator *allocator)
{
	if (!belongs_to(pd, builder.context) || (td && !belongs_to(td, builder.context)))
		return refuse_null(
			EINVAL, "alloc_parent_domain refused: it needs a PD of the same context");

	struct pd *parent = object_new(builder, OBJECT_PARENT_DOMAIN, sizeof(*parent));

	if (!parent)
		return NULL;
	parent->protection = pd->protection;
	parent->object.shared = pd->object.shared;
	parent->td = td;
	parent->allocator = allocator;
	object_depend(&parent->object, &pd->protection->object);
	object_depend(&parent->object, OBJECT_OF(td));
	return object_finish(&parent->object, 0);
}

static enum outcome find_shared(const struct access *access, struct stand_in *stand_in,
				struct region **found)
{
	const struct pd *pd = access->by->pd;

	return pd ? foreign_region_find(&pd->object.context->share, pd->object.shared, access->key,
					stand_in, found)
		  : ACCESS_FAULT;
}

struct key_table *shared_key_table(struct context *context)
{
	struct key_table *table = regions_table();

	store_relaxed(&table->find_shared, find_shared);
	regions_join(&context->share);
	return table;
}
