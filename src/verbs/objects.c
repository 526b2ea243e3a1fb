/* What all objects share: their counts, their users, and the order in which they go. */
#include "verbs/objects.h"

#include <stdio.h>
#include <stdlib.h>

#include "verbs/check/objects.h"
#include "verbs/contexts.h"
#include "verbs/device_list.h"
#include "verbs/limits.h"

static const struct {
	const char *name, *verb;
	enum limit limit;
	enum fault_target target; /* 0 if --fault cannot aim at its creation */
} kinds[OBJECT_KINDS] = {
	[OBJECT_FLOW] = { "flow rule", "ibv_create_flow", LIMIT_FLOWS, TARGET_CREATE_FLOW },
	[OBJECT_QP] = { "QP", "ibv_create_qp", LIMIT_QP, TARGET_CREATE_QP },
	[OBJECT_COUNTERS] = { "set of counters", "ibv_create_counters", LIMIT_FLOWS },
	[OBJECT_RSS_TABLE] = { "indirection table", "ibv_create_rwq_ind_table", LIMIT_QP },
	[OBJECT_WQ] = { "work queue", "ibv_create_wq", LIMIT_QP },
	[OBJECT_MW] = { "memory window", "ibv_alloc_mw", LIMIT_MW, TARGET_ALLOC_MW },
	[OBJECT_AH] = { "address handle", "ibv_create_ah", LIMIT_AH, TARGET_CREATE_AH },
	[OBJECT_SRQ] = { "SRQ", "ibv_create_srq", LIMIT_SRQ, TARGET_CREATE_SRQ },
	[OBJECT_XRCD] = { "XRC domain", "ibv_open_xrcd", LIMIT_PD },
	[OBJECT_MR] = { "memory region", "ibv_reg_mr", LIMIT_MR, TARGET_REG_MR },
	[OBJECT_CQ] = { "CQ", "ibv_create_cq", LIMIT_CQ, TARGET_CREATE_CQ },
	[OBJECT_DM] = { "device memory block", "ibv_alloc_dm", LIMIT_MR, TARGET_ALLOC_DM },
	[OBJECT_PARENT_DOMAIN] = { "parent domain", "ibv_alloc_parent_domain", LIMIT_PD },
	[OBJECT_TD] = { "thread domain", "ibv_alloc_td", LIMIT_PD },
	[OBJECT_PD] = { "PD", "ibv_alloc_pd", LIMIT_PD, TARGET_ALLOC_PD },
};

const enum ibv_event_type qp_event_types[QP_EVENTS] = {
	[QP_EVENT_FATAL] = IBV_EVENT_QP_FATAL,
	[QP_EVENT_REQ_ERR] = IBV_EVENT_QP_REQ_ERR,
	[QP_EVENT_ACCESS_ERR] = IBV_EVENT_QP_ACCESS_ERR,
	[QP_EVENT_COMM_EST] = IBV_EVENT_COMM_EST,
	[QP_EVENT_SQ_DRAINED] = IBV_EVENT_SQ_DRAINED,
	[QP_EVENT_LAST_WQE] = IBV_EVENT_QP_LAST_WQE_REACHED,
};

static uint32_t counts[OBJECT_KINDS];

void *object_new(struct ibv_context *context, enum object_kind kind, size_t size, size_t offset,
		 int (*destroy)(struct object *object))
{
	int err = context_check_open(context);

	if (!err && kinds[kind].target)
		err = injected_failure(kinds[kind].target);

	if (err)
		return null_with(err);
	if (load_relaxed(&to_context(context)->failed))
		return refuse_null(
			EIO, "new %s refused: the device has failed; close it, and open it again",
			kinds[kind].name);

	/* Whole lines, so that two threads' objects never share one. */
	size_t rounded = align_up(size, CACHE_LINE);
	uint32_t limit = (uint32_t)device_limit(kinds[kind].limit);
	bool allowed = atomic_add(&counts[kind], 1) <= limit;
	char *whole = allowed ? aligned_alloc(CACHE_LINE, rounded) : NULL;

	if (!whole) {
		atomic_add(&counts[kind], -1);
		if (allowed)
			return refuse_null(ENOMEM, "new %s refused: no memory", kinds[kind].name);
		return refuse_null(ENOMEM, "new %s refused: the limit is reached; %s allows %u",
				   kinds[kind].name, device_limit_source(kinds[kind].limit), limit);
	}
	memset(whole, 0, size);

	struct object *object = (void *)(whole + offset);

	*object = (struct object){ .context = to_context(context),
				   .kind = kind,
				   .offset = (uint32_t)offset,
				   .destroy = destroy };
	if (checking) {
		object->origin = check_origin(kinds[kind].verb);
		object->creator = getpid();
	}
	lock_take(&object->context->lock, RANK_OBJECTS);
	list_append(&object->context->objects[kind], &object->node);
	lock_release(&object->context->lock, RANK_OBJECTS);
	return whole;
}

static void free_memory(struct object *object)
{
	if (wary()) {
		destroyed_keep_object(object);
		return;
	}
	free(object->origin);
	free((char *)object - object->offset);
}

void object_free(struct object *object)
{
	struct context *context = object->context;
	int saved_errno = errno;

	lock_take(&context->lock, RANK_OBJECTS);
	list_remove(&object->node);
	if (context->closing)
		list_append(&context->leftovers, &object->node);
	lock_release(&context->lock, RANK_OBJECTS);
	atomic_add(&counts[object->kind], -1);
	if (!context->closing)
		free_memory(object);
	errno = saved_errno;
}

/* Takes a leftover, or with NULL nothing, off a closed context. Frees what is no longer needed. */
static void shrink_closed(struct context *context, struct object *leftover)
{
	/* The list only keeps them from leak checkers, which know that libibverbs' leak too. */
	static struct list closed = LIST_INIT(closed);

	contexts_take_lock();
	if (leftover)
		list_remove(&leftover->node);
	else
		list_append(&closed, &context->node);

	bool unused = list_empty(&context->leftovers) && !context->pinned;

	if (unused)
		list_remove(&context->node);
	contexts_release_lock();
	if (leftover)
		free_memory(leftover);
	if (unused && wary())
		destroyed_keep(context);
	else if (unused)
		free(context);
}

void context_free(struct context *context)
{
	shrink_closed(context, NULL);
}

int context_check_present(struct ibv_context *context)
{
	return load_acquire(&to_context(context)->listener.removed)
		       ? refuse(EIO, "verb refused: its device has been removed")
		       : 0;
}

/* The kernel has destroyed its half already, so libibverbs gets EIO, and keeps its own. */
static int check_destroyable(const struct object *object)
{
	bool is_kernels = object->kind != OBJECT_TD && object->kind != OBJECT_PARENT_DOMAIN &&
			  !object->unimported;

	if (!strict || !is_kernels || destroys_after_removal ||
	    !load_acquire(&object->context->listener.removed))
		return 0;
	return refuse(
		EIO,
		"destruction of a %s refused: its device has been removed; RDMAV_ALLOW_DISASSOC_DESTROY=1 allows it",
		kinds[object->kind].name);
}

int object_destroy(struct object *object)
{
	/* UCX deregisters from inside munmap(), which our own free() may have called. */
	if (reentered_at(object->kind == OBJECT_MR ? RANK_CONTEXTS : RANK_LIFE))
		return 0;
	if (destroyed_check(object, "it is destroyed again"))
		return EINVAL;
	if (!object->context->closing)
		return check_destroyable(object) ?: object->destroy(object);
	shrink_closed(object->context, object);
	return 0;
}

int context_check_open(struct ibv_context *context)
{
	if (reentered())
		return EDEADLK;
	if (context_check_handle(context))
		return EINVAL;
	return to_context(context)->closing ? refuse(EBADF, "verb refused: its context is closed")
					    : context_check_present(context);
}

const char *object_format(const struct object *object, char text[OBJECT_TEXT_SIZE])
{
	char number[16] = "";

	if (object->kind == OBJECT_QP)
		snprintf(number, sizeof(number), " %#x",
			 container_of(object, struct verbs_qp, object)->ibv.qp_num);
	else if (object->kind == OBJECT_MR)
		snprintf(number, sizeof(number), " %#x",
			 container_of(object, struct mr, object)->ibv.lkey);
	snprintf(text, OBJECT_TEXT_SIZE, "%s%s, from %s", kinds[object->kind].name, number,
		 object->origin ?: kinds[object->kind].verb);
	return text;
}

int object_check_unused(const struct object *object)
{
	uint32_t users = load_acquire(&object->users);

	return users ? refuse(EBUSY, "destruction of a %s refused: %u other objects still use it",
			      kinds[object->kind].name, users)
		     : 0;
}

int object_find_shared(struct ibv_context *context, uint32_t handle, enum share_kind kind,
		       struct share_facts *facts)
{
	int err = context_check_open(context) ?: check_feature("import", "imports", LIMIT_IMPORT);
	const struct share *share = &to_context(context)->share;

	if (err)
		return err;
	if (!share_read(share, handle, kind, facts))
		return refuse(ENOENT,
			      "import refused: the context has no such object with handle %#x",
			      handle);
	store_fenced(&share->table->imported, true);
	return 0;
}

void object_unimport(struct object *object)
{
	if (load_acquire(&object->users))
		return;
	object->unimported = true;
	object_destroy(object);
}

bool object_ends_for_all(const struct object *object, uint32_t handle)
{
	return !object->unimported && !object->context->closing &&
	       (object->imported || share_is_own(&object->context->share, handle));
}

uint32_t object_handle(void)
{
	static uint32_t last;

	return atomic_add(&last, 1);
}

void object_retire_event(struct object *object, struct event_queue *queue, struct event *event)
{
	if (checking && !object->context->closing)
		check_acknowledged(object, event);
	if (object->context->closing)
		event_withdraw(queue, event);
	else
		event_retire(queue, event);
}

void objects_close(struct context *context)
{
	list_init(&context->leftovers);
	context->closing = true;
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_for_each_safe(object, &context->objects[kind], struct object, node)
			object->destroy(object);
}

/* The first doorbell in a page pins it. */
static int pin_doorbell(struct buffer *buffer, struct context *context, const char *verb)
{
	struct charge page;
	int err = 0;

	if (atomic_add(&context->doorbells, 1) % provider()->doorbells_per_page == 1)
		err = memlock_charge(&page, 1, verb);
	if (err)
		atomic_add(&context->doorbells, -1);
	else
		buffer->doorbell = context;
	return err;
}

static void unpin_queue(struct buffer *buffer)
{
	struct charge page = { .bytes = whole_pages(1), .pid = buffer->charge.pid };

	if (buffer->doorbell &&
	    atomic_add(&buffer->doorbell->doorbells, -1) % provider()->doorbells_per_page == 0)
		memlock_refund(&page);
	buffer->doorbell = NULL;
	memlock_refund(&buffer->charge);
}

static int pin_queue(struct buffer *buffer, const struct object *owner, uint64_t pinned)
{
	const char *verb = kinds[owner->kind].verb;

	if (!wary() || !settings_get()->model.is_card || !pinned)
		return 0;

	int err = memlock_charge(&buffer->charge, pinned, verb);

	if (!err && provider()->doorbells_per_page)
		err = pin_doorbell(buffer, owner->context, verb);
	if (err)
		unpin_queue(buffer);
	return err;
}

bool buffer_allocate(struct buffer *buffer, const struct object *owner, struct pd *pd, size_t size,
		     uint64_t pinned)
{
	enum object_kind kind = owner->kind;
	/* What a parent domain's allocator is told. Programs may have come to rely on these. */
	static const uint8_t resources[OBJECT_KINDS] = {
		[OBJECT_QP] = 0, [OBJECT_SRQ] = 3, [OBJECT_CQ] = 5
	};

	*buffer =
		(struct buffer){ .memory = IBV_ALLOCATOR_USE_DEFAULT, .resource = resources[kind] };
	size = align_up(MAX(size, 1), CACHE_LINE);
	if (verb_result(pin_queue(buffer, owner, pinned))) {
		buffer->memory = NULL;
		return false;
	}
	if (pd && pd->parent.alloc)
		buffer->memory = pd->parent.alloc(&pd->ibv, pd->parent.pd_context, size, CACHE_LINE,
						  buffer->resource);
	if (buffer->memory == IBV_ALLOCATOR_USE_DEFAULT)
		buffer->memory = aligned_alloc(CACHE_LINE, size);
	else
		buffer->allocator = pd;
	if (!buffer->memory)
		unpin_queue(buffer);
	return buffer->memory || refuse_null(ENOMEM, "new %s refused: no memory for %zu bytes",
					     kinds[kind].name, size);
}

void buffer_free(struct buffer *buffer)
{
	struct pd *pd = buffer->allocator;

	unpin_queue(buffer);
	if (!pd)
		free(buffer->memory);
	else if (buffer->memory)
		pd->parent.free(&pd->ibv, pd->parent.pd_context, buffer->memory, buffer->resource);
	buffer->memory = NULL;
}
