/* The objects of all of this user's processes, gathered for one request. */
#pragma once

#include "abi/objects.h"

struct inventory {
	struct object_facts *objects; /* by kind, and then by number; but see inventory_take() */
	size_t count;
	bool with_keys; /* the asker may see the regions' keys */
};

/*
 * `kinds` has a bit for each enum listed_kind. If it has SRQs, the QPs come in the order of their
 * SRQs, those with none first. Returns 0 or an errno. The caller frees `objects` either way.
 */
int inventory_take(struct inventory *inventory, uint32_t kinds);

/* The first of the QPs that use an SRQ, which lie in a row, and how many they are. */
const struct object_facts *inventory_srq_users(const struct inventory *inventory, uint32_t srq,
					       size_t *count);
