/* The list of open contexts, and what becomes of it at a fork. */
#include "verbs/contexts.h"

#include "client/fork.h"

struct list open_contexts = LIST_INIT(open_contexts);
struct lock contexts_lock;

void contexts_take_lock(void)
{
	lock_take(&contexts_lock, RANK_CONTEXTS);
}

void contexts_release_lock(void)
{
	lock_release(&contexts_lock, RANK_CONTEXTS);
}

static void freeze(void)
{
	contexts_take_lock();
	list_for_each(context, &open_contexts, struct context, node)
		lock_take(&context->lock, RANK_OBJECTS);
}

static void thaw(void)
{
	list_for_each(context, &open_contexts, struct context, node)
		lock_release(&context->lock, RANK_OBJECTS);
	contexts_release_lock();
}

void contexts_add(struct context *context)
{
	static const struct fork_hooks hooks = { freeze, thaw };

	on_fork(FORK_OBJECTS, &hooks);
	contexts_take_lock();
	list_append(&open_contexts, &context->node);
	contexts_release_lock();
}

void contexts_remove(struct context *context)
{
	contexts_take_lock();
	list_remove(&context->node);
	contexts_release_lock();
}
