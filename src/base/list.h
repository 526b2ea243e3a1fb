/* Intrusive, circular, doubly linked lists. A node outside any list points at itself. */
#pragma once

#include "base/base.h"

struct list {
	struct list *next, *prev;
};

#define LIST_INIT(name)          \
	{                        \
		&(name), &(name) \
	}

#define list_first(head, type, member) container_of((head)->next, type, member)

#define list_for_each(item, head, type, member)                                             \
	for (struct list *item##_at = (head)->next; item##_at; item##_at = NULL)            \
		for (type * item;                                                           \
		     item##_at != (head) && (item = container_of(item##_at, type, member)); \
		     item##_at = item##_at->next)

/* The body may remove `item`, but no other node. */
#define list_for_each_safe(item, head, type, member)                                           \
	for (struct list *item##_at = (head)->next, *item##_next; item##_at; item##_at = NULL) \
		for (type * item;                                                              \
		     item##_at != (head) && (item##_next = item##_at->next,                    \
					    item = container_of(item##_at, type, member));     \
		     item##_at = item##_next)

static inline void list_init(struct list *node)
{
	node->next = node;
	node->prev = node;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* Harmless on a node that is in no list. */
static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

static inline void list_move(struct list *head, struct list *node)
{
	list_remove(node);
	list_append(head, node);
}

/* Makes `to` a list of all that `from` held, and leaves `from` empty. */
static inline void list_take_all(struct list *to, struct list *from)
{
	list_append(from, to);
	list_remove(from);
}
