/* What all objects share: their counts, their users, their events, and the order in which they go.
 */
#include "objects/object.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/invariant.h"

static const struct {
	const char *name;
	enum limit limit;
	enum fault_target target; /* 0 if --fault cannot aim at its creation */
} kinds[OBJECT_KINDS] = {
	[OBJECT_FLOW] = { "flow rule", LIMIT_FLOWS, TARGET_CREATE_FLOW },
	[OBJECT_QP] = { "QP", LIMIT_QP, TARGET_CREATE_QP },
	[OBJECT_COUNTERS] = { "set of counters", LIMIT_FLOWS },
	[OBJECT_RSS_TABLE] = { "indirection table", LIMIT_QP },
	[OBJECT_WQ] = { "work queue", LIMIT_QP },
	[OBJECT_MW] = { "memory window", LIMIT_MW, TARGET_ALLOC_MW },
	[OBJECT_AH] = { "address handle", LIMIT_AH, TARGET_CREATE_AH },
	[OBJECT_SRQ] = { "SRQ", LIMIT_SRQ, TARGET_CREATE_SRQ },
	[OBJECT_XRCD] = { "XRC domain", LIMIT_PD },
	[OBJECT_MR] = { "memory region", LIMIT_MR, TARGET_REG_MR },
	[OBJECT_CQ] = { "CQ", LIMIT_CQ, TARGET_CREATE_CQ },
	[OBJECT_DM] = { "device memory block", LIMIT_MR, TARGET_ALLOC_DM },
	[OBJECT_UMEM] = { "block of user memory", LIMIT_MR },
	[OBJECT_UAR] = { "doorbell page", LIMIT_PD },
	[OBJECT_PARENT_DOMAIN] = { "parent domain", LIMIT_PD },
	[OBJECT_TD] = { "thread domain", LIMIT_PD },
	[OBJECT_PD] = { "PD", LIMIT_PD, TARGET_ALLOC_PD },
};

const struct inspector *inspector;
bool destroys_after_removal;

static uint32_t counts[OBJECT_KINDS], last_serial;

void *object_new(struct builder builder, enum object_kind kind, size_t size)
{
	int err = context_check_open(builder.context);

	if (!err && kinds[kind].target)
		err = injected_failure(kinds[kind].target);
	if (err)
		return null_with(err);
	if (load_relaxed(&builder.context->failed))
		return refuse_null(
			EIO, "new %s refused: the device has failed; close it, and open it again",
			kinds[kind].name);

	size_t room = builder.front->kinds[kind].room;
	uint32_t limit = (uint32_t)device_limit(kinds[kind].limit);
	bool allowed = atomic_add(&counts[kind], 1) <= limit;
	/* Whole lines, so that two threads' objects never share one. */
	char *handle =
		allowed ? aligned_alloc(CACHE_LINE, align_up(room + size, CACHE_LINE)) : NULL;

	if (!handle) {
		atomic_add(&counts[kind], -1);
		if (allowed)
			return refuse_null(ENOMEM, "new %s refused: no memory", kinds[kind].name);
		return refuse_null(ENOMEM, "new %s refused: the limit is reached; %s allows %u",
				   kinds[kind].name, device_limit_source(kinds[kind].limit), limit);
	}
	memset(handle, 0, room + size);
	if (builder.draft)
		memcpy(handle, builder.draft, room);

	struct object *object = (void *)(handle + room);

	*object = (struct object){ .node = LIST_INIT(object->node),
				   .context = builder.context,
				   .front = builder.front,
				   .kind = kind,
				   .serial = atomic_add(&last_serial, 1) };
	if (inspector)
		inspector->allocated(object);
	return object;
}

void object_depend(struct object *object, struct object *used)
{
	int free_at = 0;

	if (!used)
		return;
	invariant(!object->uses[MAX_USES - 1]);
	while (object->uses[free_at])
		free_at++;
	object->uses[free_at] = used;
	atomic_add(&used->users, 1);
}

static void free_memory(struct object *object)
{
	if (wary() && object->front->bury)
		object->context = object->front->bury(object);
	free_warily(object->origin);
	free_warily(object_handle(object));
}

static int end(struct object *object)
{
	struct context *context = object->context;
	uint32_t users = load_acquire(&object->users);

	if (users)
		return refuse(EBUSY, "destruction of a %s refused: %u other objects still use it",
			      kinds[object->kind].name, users);

	int (*stop)(struct object *) = object->addition ? object->addition->stop : object->stop;
	int err = stop ? stop(object) : 0, saved_errno = errno;

	if (err)
		return err;
	if (inspector)
		inspector->stopped(object);
	/* A listing reads the objects that this one uses, so it leaves the list first. */
	lock_take(&context->lock, RANK_OBJECTS);
	list_remove(&object->node);
	if (context->closing)
		list_append(&context->leftovers, &object->node);
	lock_release(&context->lock, RANK_OBJECTS);
	for (int i = 0; i < MAX_USES && object->uses[i]; i++)
		atomic_add(&object->uses[i]->users, -1);
	atomic_add(&counts[object->kind], -1);
	if (!context->closing)
		free_memory(object);
	errno = saved_errno;
	return 0;
}

void *object_finish(struct object *object, int err)
{
	if (!err && inspector && !inspector->finished(object))
		err = ENOMEM;
	if (err) {
		end(object);
		return null_with(err);
	}
	lock_take(&object->context->lock, RANK_OBJECTS);
	list_append(&object->context->objects[object->kind], &object->node);
	lock_release(&object->context->lock, RANK_OBJECTS);
	return object;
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
	if (object_check_alive(object, "it is destroyed again"))
		return EINVAL;
	if (!object->context->closing)
		return check_destroyable(object) ?: end(object);
	context_shrink(object->context, &object->node);
	free_memory(object);
	return 0;
}

void objects_close(struct context *context)
{
	list_init(&context->leftovers);
	context->closing = true;
	for (int kind = 0; kind < OBJECT_KINDS; kind++)
		list_for_each_safe(object, &context->objects[kind], struct object, node)
			end(object);
}

void object_add_events(struct object *object, struct event *events,
		       const enum ibv_event_type *types, uint8_t count)
{
	object->events = events;
	object->event_count = count;
	for (int i = 0; i < count; i++)
		event_init(&events[i], types[i], object_handle(object));
}

struct event *object_event(const struct object *object, enum ibv_event_type type)
{
	for (int i = 0; i < object->event_count; i++)
		if (object->events[i].type == (int)type)
			return &object->events[i];
	return NULL;
}

static void name_subject(const struct object *object, struct event *event)
{
	store_relaxed(&event->subject, object->kind == OBJECT_QP ? object->number : object->serial);
}

void object_raise(struct object *object, enum ibv_event_type type, struct wakeups *wakeups)
{
	struct event *event = object_event(object, type);

	if (!event)
		return;
	name_subject(object, event);
	event_raise(&object->context->async, event, wakeups);
}

void object_retire_event(struct object *object, struct event_queue *queue, struct event *event)
{
	if (object->context->closing) {
		event_withdraw(queue, event);
		return;
	}
	if (inspector)
		inspector->awaits(object, event);
	name_subject(object, event);
	event_retire(queue, event);
}

void object_retire_events(struct object *object)
{
	for (int i = 0; i < object->event_count; i++)
		object_retire_event(object, &object->context->async, &object->events[i]);
}

int object_check_alive(const struct object *object, const char *action)
{
	if (!object->context->graveyard)
		return 0;
	(void)misuse(0, "%s: %s after it was destroyed", OBJECT_TEXT(object), action);
	return EINVAL;
}

const char *object_kind_name(const struct object *object)
{
	return kinds[object->kind].name;
}

const char *object_format(const struct object *object, char text[OBJECT_TEXT_SIZE])
{
	char number[16] = "";

	if (object->kind == OBJECT_QP || object->kind == OBJECT_MR)
		snprintf(number, sizeof(number), " %#x", object->number);
	snprintf(text, OBJECT_TEXT_SIZE, "%s%s, from %s", kinds[object->kind].name, number,
		 object->origin ?: object_verb(object));
	return text;
}

int object_find_shared(struct context *context, uint32_t handle, enum share_kind kind,
		       struct share_facts *facts)
{
	int err = context_check_open(context) ?: check_feature("import", "imports", LIMIT_IMPORT);

	if (err)
		return err;
	if (!share_read(&context->share, handle, kind, facts))
		return refuse(ENOENT,
			      "import refused: the context has no such object with handle %#x",
			      handle);
	store_fenced(&context->share.table->imported, true);
	return 0;
}

void object_unimport(struct object *object)
{
	if (load_acquire(&object->users))
		return;
	object->unimported = true;
	object_destroy(object);
}

bool object_ends_for_all(const struct object *object)
{
	return !object->unimported && !object->context->closing &&
	       (object->imported || share_is_own(&object->context->share, object->shared));
}
