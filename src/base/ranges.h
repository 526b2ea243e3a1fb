/* An intrusive set of address ranges, which may overlap. Nothing in it allocates. */
#pragma once

#include "base/base.h"

struct range {
	uintptr_t start, end; /* the end is past the last byte */
	uintptr_t reach;      /* the highest end in its subtree */
	struct range *left, *right;
};

/* Zeroed, it is empty. */
struct ranges {
	struct range *root;
};

void ranges_add(struct ranges *set, struct range *range);
void ranges_remove(struct ranges *set, struct range *range);

/*
 * The first range that overlaps [start, end), and that is sorted behind `after` unless that is
 * NULL. `after` may have been removed meanwhile.
 */
struct range *ranges_find(const struct ranges *set, uintptr_t start, uintptr_t end,
			  const struct range *after);

/* The body may remove `each`. */
#define ranges_for_each(each, set, start, end)                              \
	for (struct range *each = ranges_find(set, start, end, NULL); each; \
	     each = ranges_find(set, start, end, each))
