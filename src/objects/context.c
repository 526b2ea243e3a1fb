/* Keeps the contexts, through a fork and past their closing. */
#include "objects/context.h"

#include <stdlib.h>

#include "client/fork.h"

#define KEPT_BLOCKS 8192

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
	static const struct fork_hooks hooks = { .freeze = freeze, .thaw = thaw };

	on_fork(FORK_OBJECTS, &hooks);
	contexts_take_lock();
	list_append(&open_contexts, &context->node);
	contexts_release_lock();
}

void context_shrink(struct context *context, struct list *leftover)
{
	/* The list only keeps them from leak checkers, which know that libibverbs' leak too. */
	static struct list closed = LIST_INIT(closed);

	contexts_take_lock();
	if (leftover)
		list_remove(leftover);
	else
		list_append(&closed, &context->node);

	bool unused = list_empty(&context->leftovers) && !context->pinned;

	if (unused)
		list_remove(&context->node);
	contexts_release_lock();
	if (unused)
		free_warily(context);
}

void free_warily(void *memory)
{
	static void *kept[KEPT_BLOCKS];
	static uint32_t count;

	free(wary() && memory ? atomic_swap(&kept[atomic_add(&count, 1) % KEPT_BLOCKS], memory)
			      : memory);
}

int context_check_alive(const struct context *context)
{
	if (!wary() || !context->graveyard)
		return 0;
	(void)misuse(0, "a verb was given an object that has been destroyed");
	return EINVAL;
}

int context_check_present(const struct context *context)
{
	if (load_acquire(&context->listener.removed))
		return refuse(EIO, "verb refused: its device has been removed");
	return context_check_alive(context);
}

int context_check_usable(const struct context *context)
{
	return reentered() ? EDEADLK : context_check_present(context);
}

int context_check_open(const struct context *context)
{
	if (context->closing && !context->graveyard && !reentered())
		return refuse(EBADF, "verb refused: its context is closed");
	return context_check_usable(context);
}
