/* A treap: sorted by start, and kept shallow by a hash of each node's address. */
#include "base/ranges.h"

static bool sorts_before(const struct range *one, const struct range *other)
{
	return one->start != other->start ? one->start < other->start : one < other;
}

static uint64_t weight(const struct range *range)
{
	return next_random(&(uint64_t){ (uintptr_t)range });
}

static struct range *mend(struct range *range)
{
	range->reach = MAX(range->end, range->left ? range->left->reach : 0);
	range->reach = MAX(range->reach, range->right ? range->right->reach : 0);
	return range;
}

/* All of `low` sorts before all of `high`. */
static struct range *join(struct range *low, struct range *high)
{
	if (!low || !high)
		return low ?: high;
	if (weight(low) > weight(high)) {
		low->right = join(low->right, high);
		return mend(low);
	}
	high->left = join(low, high->left);
	return mend(high);
}

/* Into what sorts before `at` and what sorts behind it. `at` itself is left out. */
static void split(struct range *tree, const struct range *at, struct range **low,
		  struct range **high)
{
	if (!tree || tree == at) {
		*low = tree ? tree->left : NULL;
		*high = tree ? tree->right : NULL;
	} else if (sorts_before(tree, at)) {
		split(tree->right, at, &tree->right, high);
		*low = mend(tree);
	} else {
		split(tree->left, at, low, &tree->left);
		*high = mend(tree);
	}
}

void ranges_add(struct ranges *set, struct range *range)
{
	struct range *low, *high;

	split(set->root, range, &low, &high);
	range->left = range->right = NULL;
	set->root = join(join(low, mend(range)), high);
}

void ranges_remove(struct ranges *set, struct range *range)
{
	struct range *low, *high;

	split(set->root, range, &low, &high);
	set->root = join(low, high);
}

static struct range *find(struct range *tree, uintptr_t start, uintptr_t end,
			  const struct range *after)
{
	for (; tree && tree->reach > start; tree = tree->right) {
		if (after && !sorts_before(after, tree))
			continue;

		struct range *found = find(tree->left, start, end, after);

		if (found || tree->start >= end)
			return found;
		if (tree->end > start)
			return tree;
	}
	return NULL;
}

struct range *ranges_find(const struct ranges *set, uintptr_t start, uintptr_t end,
			  const struct range *after)
{
	return find(set->root, start, end, after);
}
