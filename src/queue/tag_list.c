/* Adds, removes and matches tags, in the order in which they were posted. */
#include "queue/tag_list.h"

#include "base/limits.h"

void tag_list_init(struct tag_list *list, uint32_t size)
{
	list_init(&list->matching);
	list_init(&list->waiting);
	list_init(&list->spare);
	list->size = size;
	for (uint32_t i = 0; i < size; i++) {
		list->entries[i].handle = i;
		list_append(&list->spare, &list->entries[i].node);
	}
}

static void admit_waiting(struct tag_list *list)
{
	while (tag_list_in_step(list) && !list_empty(&list->waiting)) {
		list_first(&list->waiting, struct tag_entry, node)->since = list->admitted++;
		list_move(&list->matching, list->waiting.next);
	}
}

void tag_list_add(struct tag_list *list, struct tag_entry *entry)
{
	struct tag_entry *place = list_first(&list->spare, struct tag_entry, node);

	list_remove(&place->node);
	entry->handle = place->handle;
	*place = *entry;
	place->posted = true;
	list_append(&list->waiting, &place->node);
	admit_waiting(list);
}

static void retire(struct tag_list *list, struct tag_entry *entry)
{
	entry->posted = false;
	entry->handle += MAX_TAGS;
	list_move(&list->spare, &entry->node);
}

bool tag_list_remove(struct tag_list *list, uint32_t handle)
{
	uint32_t index = handle % MAX_TAGS;
	bool found = index < list->size && list->entries[index].posted &&
		     list->entries[index].handle == handle;

	if (found)
		retire(list, &list->entries[index]);
	return found;
}

void tag_list_report(struct tag_list *list, uint32_t seen)
{
	list->reported = seen;
	admit_waiting(list);
}

void tag_list_count(struct tag_list *list, uint32_t began)
{
	list->unexpected++;
	while (!list_empty(&list->matching)) {
		struct tag_entry *newest =
			container_of(list->matching.prev, struct tag_entry, node);

		if (newest->since - began >= list->admitted - began)
			break;
		list_remove(&newest->node);
		/* It goes in front of the others that wait, which are all younger. */
		list_append(list->waiting.next, &newest->node);
	}
}

void tag_list_discount(struct tag_list *list, uint32_t count)
{
	list->unexpected -= count;
	admit_waiting(list);
}

bool tag_list_take(struct tag_list *list, uint64_t tag, struct tag_entry *entry)
{
	list_for_each(posted, &list->matching, struct tag_entry, node) {
		if ((tag & posted->mask) == posted->tag) {
			*entry = *posted;
			retire(list, posted);
			return true;
		}
	}
	return false;
}
